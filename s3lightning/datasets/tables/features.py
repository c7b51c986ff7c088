"""The features in a table of nodes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from s3lightning.datasets.arrays import reading
from s3lightning.datasets.limits import MAX_FEATURES
from s3lightning.datasets.raw import Matrix
from s3lightning.datasets.tables.options import TableOptions
from s3lightning.datasets.tables.table import Table, natural_order
from s3lightning.errors import InputError

_MAX_DENSE_CATEGORIES = 256
_MAX_GUESSED_CATEGORIES = 1000

_Block = tuple[Matrix, list[str]]  # features and their names


def read_features(
    nodes: Table, ids: pd.Index, reserved: set[str | None], options: TableOptions
) -> tuple[Matrix | None, list[str]]:
    """Read the columns that are not ``reserved``, ``[num_nodes, num_features]``, with names."""
    named = _column_blocks(nodes, options, reserved)
    if options.feature_lists is not None:
        lists = _feature_lists(nodes.path.parent / options.feature_lists, ids)
        named.append((lists, ["feature_lists"]))
    blocks, names = [block for block, _ in named], [name for _, own in named for name in own]
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr"), names
    return np.hstack(blocks) if blocks else None, names


def _column_blocks(nodes: Table, options: TableOptions, reserved: set[str | None]) -> list[_Block]:
    """One block of features per column, in an order that does not depend on the file's."""
    categorical = {nodes.column(name, "categorical") for name in options.categorical}
    ignored = {nodes.column(name, "ignore") for name in options.ignore}
    if options.features is None:
        filled = {column for column in nodes.frame if nodes.frame[column].notna().any()}
        columns = natural_order(filled - reserved)
    else:
        columns = [nodes.column(name, "features") for name in options.features]
    blocks = []
    for column in columns:
        if column in reserved:
            raise InputError(
                f"column {column!r} holds ids, labels or the split, so it cannot be a feature. "
                "Take it out of --data.tables.features."
            )
        if column not in ignored:
            blocks.append(_feature_block(nodes, column, column in categorical))
    return blocks


def _feature_block(nodes: Table, column: str, categorical: bool) -> _Block:
    if nodes.holds_lists(column):
        lengths = nodes.frame[column].map(np.size, na_action="ignore").fillna(0)
        nodes.refuse(lengths != lengths.max(), column, f"must be {lengths.max():.0f} numbers long.")
        with reading(nodes.path, f"The lists in column {column!r} must hold numbers."):
            return np.stack(nodes.frame[column].tolist()).astype(np.float32), [column]
    if not categorical and not nodes.holds_words(column):
        fix = "Correct it, or list the column in --data.tables.categorical or --data.tables.ignore."
        return nodes.numbers(column, fix)[:, None], [column]
    cells = nodes.text(column)
    categories = natural_order(set(cells.unique()) - {""})
    if not categorical and len(categories) > min(_MAX_GUESSED_CATEGORIES, max(20, len(cells) / 2)):
        raise InputError(
            f"{nodes.path.name}, column {column!r} has {len(categories):,} different texts, like "
            "names rather than categories. List it in --data.tables.ignore, or in "
            "--data.tables.categorical to give each text a feature."
        )
    if not categorical:
        fix = "list the column in --data.tables.categorical to keep both"
        nodes.refuse_look_alikes(column, cells, fix)
    codes = pd.Index(categories, dtype="string").get_indexer(cells)
    rows = np.flatnonzero(codes >= 0)
    block = _binary_matrix(rows, codes[rows], (len(cells), len(categories)))
    names = [f"{column} = {category}" for category in categories]
    return block.toarray() if len(categories) <= _MAX_DENSE_CATEGORIES else block, names


def _feature_lists(path: Path, ids: pd.Index) -> sparse.csr_array:
    fix = f"It must map node ids to lists of whole numbers from 0 to {MAX_FEATURES - 1:,}."
    with reading(path, fix):
        lists = json.loads(path.read_bytes())
        rows = ids.get_indexer(list(lists))
        for row, (node, features) in zip(rows, lists.items(), strict=True):
            if row < 0:
                raise InputError(f"{path.name} lists {node!r}, which is not a node's id. {fix}")
            if not all(
                type(feature) is int and 0 <= feature < MAX_FEATURES for feature in features
            ):
                raise InputError(f"{path.name} has a bad list for node {node!r}. {fix}")
        columns = np.array([feature for features in lists.values() for feature in features])
        rows = np.repeat(rows, list(map(len, lists.values())))
        return _binary_matrix(rows, columns, (len(ids), columns.max() + 1))


def _binary_matrix(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape).astype(np.float32)
