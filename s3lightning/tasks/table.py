"""Predictions as a table that joins with the user's own."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from s3lightning.datasets import NodeDataset
from s3lightning.datasets.splits import SPLITS
from s3lightning.tasks.base import Task


def prediction_table(task: Task, predicted: Tensor) -> pd.DataFrame:
    """A row for each node, in the user's order. Of a typed graph, for each of the predicted type.

    The columns are ``node``, those of the task's predictions and, unless the graph has no labels,
    ``split`` and the task's labels.

    Args:
        task: What was predicted.
        predicted: The result of ``task.predict`` for those nodes, or for all.
    """
    dataset, count = task.dataset, task.dataset.num_predicted
    values = predicted[:count].to("cpu", torch.promote_types(predicted.dtype, torch.float32))
    columns = {"node": _ids(dataset), **task.columns(values.detach().numpy())}
    codes = np.full(count, -1, np.int8)
    for code, split in enumerate(SPLITS):
        codes[getattr(dataset, f"{split}_mask")[:count].numpy()] = code
    if (codes >= 0).any():
        labels = {name: column[:count] for name, column in task.label_columns().items()}
        columns |= {"split": pd.Categorical.from_codes(codes, SPLITS), **labels}
    return pd.DataFrame(columns, copy=False)


def _ids(dataset: NodeDataset) -> Any:
    if dataset.given_ids is not None:
        return dataset.given_ids
    ids = dataset.node_ids
    return np.arange(dataset.num_predicted) if ids is None else _as_integers_if_exact(ids)


def _as_integers_if_exact(texts: Sequence[str]) -> Any:
    """As a reader of CSV would have them, except that 007 stays text."""
    column = pd.array(texts, "string[pyarrow]")
    with suppress(ValueError, OverflowError):
        numbers = column.astype("int64[pyarrow]")
        if (numbers.astype(column.dtype) == column).all():
            return numbers.to_numpy(np.int64)
    return np.array(texts, object)
