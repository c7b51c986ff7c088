"""The labels and the split in a table of nodes."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from s3lightning.datasets.limits import MAX_CLASSES, require_memory
from s3lightning.datasets.tables.options import TableOptions
from s3lightning.datasets.tables.table import Table, natural_order
from s3lightning.errors import InputError

_SPLIT_WORDS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
_MISSING_WORDS = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "-1")


def read_labels(
    nodes: Table, columns: list[str], options: TableOptions
) -> tuple[np.ndarray, list[str]]:
    """Read the label ``columns``.

    Returns:
        Classes, ``[num_nodes]``, or 0/1 rows, ``[num_nodes, num_classes]``, with -1 for unlabelled
        nodes in either; and the name of each class.
    """
    if isinstance(options.label, list):
        return _indicators(nodes, columns), options.label
    labels = _one_label_per_entry(nodes, columns[0], options)
    names = natural_order(labels.unique())
    multilabel = options.label_separator is not None or nodes.holds_lists(columns[0])
    if len(names) > MAX_CLASSES:
        raise InputError(
            f"{nodes.path.name} has {len(names):,} different labels, but at most {MAX_CLASSES:,} "
            "are supported. Check that --data.tables.label names the right column."
        )
    for suspects, complaint in _doubts(names, multilabel, options):
        rows = labels.index[labels.isin(suspects)]
        nodes.refuse(np.bincount(rows, minlength=len(nodes.frame)), columns[0], complaint)
    by_row = labels.set_axis(nodes.frame.index[labels.index])
    nodes.refuse_look_alikes(columns[0], by_row, "rename one if they are two classes")
    codes = pd.Index(names, dtype="string").get_indexer(labels)
    if not multilabel or not names:
        classes = np.full(len(nodes.frame), -1)
        classes[labels.index] = codes
        return classes, names
    require_memory(8 * len(nodes.frame) * len(names), f"{len(names):,} labels for each node")
    y = np.full((len(nodes.frame), len(names)), -1, dtype=np.int8)
    y[labels.index] = 0
    y[labels.index, codes] = 1
    return y, names


def read_splits(
    nodes: Table, column: str, y: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Masks of each split's labelled nodes, if it has any; and of all validation and test nodes."""
    labelled = y.reshape(len(y), -1).max(axis=1) >= 0
    words = nodes.text(column).str.lower()
    masks = {split: words.isin(known).to_numpy(bool) for split, known in _SPLIT_WORDS.items()}
    unknown = (words != "").to_numpy(bool) & ~np.any(list(masks.values()), axis=0)
    nodes.refuse(unknown, column, "is not a split. Use train, val or test, or leave it empty.")
    if labelled.any() and not (masks["train"] & labelled).any():
        raise InputError(
            f"{nodes.path.name} has no labelled node with train in column {column!r}. Add some, "
            "or remove the column to get a random split."
        )
    splits = {split: mask & labelled for split, mask in masks.items() if (mask & labelled).any()}
    return splits, masks["val"] | masks["test"]


def _one_label_per_entry(nodes: Table, column: str, options: TableOptions) -> pd.Series:
    """Every label that is given, indexed by its node's position."""
    if nodes.holds_lists(column):
        cells = nodes.frame[column]
    elif options.label_separator is not None:
        cells = nodes.text(column).str.split(options.label_separator, regex=False)
    else:
        cells = nodes.text(column)
    labels = cells.reset_index(drop=True).explode().astype("string").fillna("").str.strip()
    # Whole numbers get saved as 1.0 when some are missing.
    labels = labels.str.replace(r"^(-?\d+)[.,]0{1,2}$", r"\1", regex=True)
    return labels[~labels.isin(["", *map(str, options.unlabelled or ())])]


def _doubts(
    names: list[str], multilabel: bool, options: TableOptions
) -> Iterator[tuple[list[str], str]]:
    """Names that are unlikely to be meant as classes, and what to say about them."""
    known = set(names)
    if options.unlabelled is None and known not in ({"-1", "1"}, {"-1", "+1"}):
        missing = [name for name in names if name.lower() in _MISSING_WORDS]
        yield (
            missing,
            f"may be a class or a missing label. Set --data.tables.unlabelled to {missing} if it "
            "means unlabelled, or to [] if it is a class.",
        )
    if multilabel:
        return
    if all(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", name) for name in names):
        yield (
            [name for name in names if not name.lstrip("+-").isdigit()],
            "is not a whole number or a name. Regression is not supported: group the values into "
            "classes. If a cell lists several labels, set --data.tables.label_separator.",
        )
    parts = {name: {*map(str.strip, re.split("[|;,]", name))} for name in names}
    yield (
        [name for name in names if len(parts[name]) > 1 and parts[name] <= known],
        "looks like several labels. Set --data.tables.label_separator, or rename the class.",
    )


def _indicators(nodes: Table, columns: list[str]) -> np.ndarray:
    fix = "Label columns hold 0 or 1, and are all empty for an unlabelled node."
    y = np.column_stack([nodes.numbers(column, fix, allow_empty=True) for column in columns])
    labelled = ~np.isnan(y).all(axis=1)
    for column, values in zip(columns, y.T, strict=True):
        nodes.refuse(labelled & (values != 0) & (values != 1), column, f"is not possible. {fix}")
    return np.nan_to_num(y, nan=-1)
