"""The split in a table of nodes: a column of words, or a 0/1 column for each part."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from s3lightning.datasets.splits import SPLITS
from s3lightning.datasets.tables.column import TableColumn
from s3lightning.datasets.tables.numbers import MISSING
from s3lightning.datasets.tables.table import Table
from s3lightning.errors import InputError
from s3lightning.features.texts import natural_order, spelling_key

# One column of words, under the key ``None``, or the 0/1 column of each part.
Split = Mapping[str | None, str]

_PARTS = {
    **dict.fromkeys(("train", "training", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "va"), "val"),
    **dict.fromkeys(("test", "testing", "te"), "test"),
}
_NO_PART = MISSING | {"unlabelled", "unlabeled", "unused"}
_MASK_NAME = re.compile(
    rf"(?P<before>(is|in|mask|split|idx)\W?_?)?(?P<part>{'|'.join(_PARTS)})"
    r"(?P<after>\W?_?(masks?|set|split|idx|flag|nodes?))?\W?_?(?P<number>\d*)"
)
_SPLIT_NAME = re.compile(r"(\w+[_ ])?split(_?\d+|[_ ]id)?|(cv_?|k)?fold|(sub|data)?set|partition")
_MOST_TEXTS = 12
_OR_NONE = "or to [] if the table has no split"


def find_splits(nodes: Table, columns: Mapping[str, TableColumn]) -> list[Split]:
    """The splits that the user names, or else all that are among ``columns``."""
    named = nodes.options.split
    if isinstance(named, str):
        return [{None: nodes.key(named, "split")}]
    if named is not None:
        keys = [nodes.key(name, "split") for name in named]
        own = [_PARTS[m["part"]] if (m := _MASK_NAME.fullmatch(key)) else None for key in keys]
        by_name = None not in own and len(set(own)) == len(own)
        return [dict(zip(own if by_name else SPLITS, keys, strict=False))] if keys else []
    worded = [key for key, column in columns.items() if key == "split" or _has_split_words(column)]
    worded = sorted(natural_order(worded), key=lambda key: key != "split")
    splits: list[Split] = [{None: key} for key in worded]
    splits += _masks(columns)
    if not splits:
        _refuse_unread(nodes, columns)
    return splits


def read_split(nodes: Table, split: Split) -> dict[str, np.ndarray]:
    """A mask of the nodes in each of ``train``, ``val`` and ``test``."""
    masks = {part: np.zeros(len(nodes), bool) for part in SPLITS}
    for part, key in split.items():
        if part is None:
            codes, texts = TableColumn(nodes, key).texts()
            words = [spelling_key(text) for text in texts.to_pylist()]
            nodes.refuse(
                np.array([word not in _PARTS and word not in _NO_PART for word in words])[codes],
                key,
                "is not a split. Use train, val or test, or leave it empty. Or set "
                f"--data.tables.split to another column, {_OR_NONE}.",
            )
            return {part: np.array([_PARTS.get(w) == part for w in words])[codes] for part in masks}
        fix = "A split's column holds 1 or true for its nodes, and 0 or false for the others."
        values = np.nan_to_num(TableColumn(nodes, key, fix=fix).numbers())
        nodes.refuse((values != 0) & (values != 1), key, f"is not possible. {fix}")
        taken = np.any(list(masks.values()), axis=0) & (values == 1)
        nodes.refuse(taken, key, "puts the node in a second split. Put it in one at most.")
        masks[part] = values == 1
    return masks


def _has_split_words(column: TableColumn) -> bool:
    if column.kind != "texts" or len(column.texts()[1]) > _MOST_TEXTS:
        return False
    words = {spelling_key(text) for text in column.texts()[1].to_pylist()} - _NO_PART
    parts = {_PARTS[word] for word in words if word in _PARTS}
    if words <= _PARTS.keys() and _SPLIT_NAME.fullmatch(column.key):
        return bool(parts)
    return "train" in parts and len(parts) > 1  # Alone, a train may be a means of transport.


def _masks(columns: Mapping[str, TableColumn]) -> list[Split]:
    by_number: dict[str, dict[str | None, str]] = defaultdict(dict)
    for key, column in columns.items():
        if (name := _MASK_NAME.fullmatch(key)) and _is_binary(column):
            by_number[name["number"]].setdefault(_PARTS[name["part"]], key)
    splits = [by_number[number] for number in natural_order(by_number)]
    return [split for split in splits if "train" in split and len(split) > 1]


def _is_binary(column: TableColumn) -> bool:
    return column.kind == "numbers" and {*np.unique(np.nan_to_num(column.numbers()))} <= {0, 1}


def _refuse_unread(nodes: Table, columns: Mapping[str, TableColumn]) -> None:
    """A split must not be drawn while a column could be the user's own."""
    for key, column in columns.items():
        mask = _MASK_NAME.fullmatch(key)
        is_mask = (
            mask and (mask["after"] or mask["part"] in ("train", "test")) and _is_binary(column)
        )
        is_coded = _SPLIT_NAME.fullmatch(key) and column.kind == "numbers"
        if is_mask or (is_coded and len(column.texts()[1]) <= _MOST_TEXTS):
            raise InputError(
                f"{nodes.name}, column {key!r} may hold a split, but does not say which nodes are "
                "for train, val and test. Write those words in a column called split, or set "
                f"--data.tables.split to a list of 0/1 columns in that order, {_OR_NONE}."
            )
