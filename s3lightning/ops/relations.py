"""Sums that keep relations apart.

An entry of a relational matrix has the id ``edge * count + relation``. :func:`rows_into` gives such
a matrix a row for each *pair* of a relation and a target that has edges in it, so that an ordinary
sparse product sums each relation on its own, and nothing is spent on the absent ones.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from s3lightning.ops.csr import CSR
from s3lightning.ops.jit import kernel
from s3lightning.ops.sparse import sparse_product
from s3lightning.ops.threads import array


@dataclass(frozen=True, eq=False)
class Pairs:
    """What the rows of a matrix stand for.

    Attributes:
        counts: How many rows each relation has. They come relation by relation.
        owners: ``[targets, pairs]``, with a one where a row is a target's.
    """

    counts: list[int]
    owners: CSR

    def total(self, rows: Tensor) -> Tensor:
        """Add up each target's rows."""
        return sparse_product((self.owners, rows))


@dataclass(frozen=True, eq=False)
class Relations:
    """What the ids of a matrix's entries mean.

    Attributes:
        count: The number of relations.
        features: A row for each edge, on the CPU, if edges have features.
        pairs: What the matrix's rows stand for, unless they are simply targets.
    """

    count: int
    features: Tensor | CSR | None = None
    pairs: Pairs | None = None

    def to(self, device: torch.device) -> Self:
        pairs = self.pairs
        return replace(self, pairs=pairs and replace(pairs, owners=pairs.owners.to(device)))


def rows_into(adjacency: CSR, targets: Tensor) -> CSR:
    """The edges into some targets: a row for each or, if there are relations, for each pair."""
    rows = adjacency.select_rows(targets)
    if rows.relations is None:
        return rows
    relations, device, rows = rows.relations, rows.values.device, rows.to(torch.device("cpu"))
    assert rows.ids is not None
    sizes, entries = sizes_by_relation(rows), map(array, (rows.indices, rows.values, rows.ids))
    arrays = _paired(array(rows.indptr), array(sizes), *entries)
    indptr, columns, values, ids, owners, counts = map(torch.from_numpy, arrays)
    steps = torch.arange(len(owners) + 1, dtype=owners.dtype)
    spread = CSR(steps, owners, values.new_ones(len(owners)), len(targets))
    vars(spread.transposed)["_transposed"] = spread  # For the backward pass.
    relations = replace(relations, pairs=Pairs(counts.tolist(), spread.transposed))
    return CSR(indptr, columns, values, rows.num_cols, False, ids, relations).to(device)


def sizes_by_relation(rows: CSR) -> Tensor:
    """``[rows, relations]``: how many entries each row of a matrix on the CPU has in each."""
    assert rows.relations is not None and rows.ids is not None
    return torch.from_numpy(_sizes(array(rows.indptr), array(rows.ids), rows.relations.count))


@kernel
def _sizes(indptr: np.ndarray, ids: np.ndarray, count: int) -> np.ndarray:
    sizes = np.zeros((len(indptr) - 1, count), np.int32)
    for row in range(len(sizes)):
        for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            sizes[row, ids[k] if ids[k] < count else ids[k] % count] += 1
    return sizes


@kernel
def _paired(
    indptr: np.ndarray, sizes: np.ndarray, columns: np.ndarray, values: np.ndarray, ids: np.ndarray
) -> tuple:
    """Move each run of a row's entries, which are in the order of their relations, to its pair."""
    starts = np.zeros(np.count_nonzero(sizes) + 1, indptr.dtype)
    owners, counts = np.empty_like(starts[1:]), np.zeros(sizes.shape[1], np.int64)
    out = np.empty_like(columns), np.empty_like(values), np.empty_like(ids)
    cursors, pair = indptr[:-1].copy(), 0
    for relation in range(sizes.shape[1]):
        for row in range(len(sizes)):
            size = sizes[row, relation]
            if size:
                source, target = np.uint64(cursors[row]), np.uint64(starts[pair])
                for k in range(np.uint64(size)):
                    out[0][target + k], out[1][target + k] = columns[source + k], values[source + k]
                    out[2][target + k] = ids[source + k]
                owners[pair], starts[pair + 1] = row, starts[pair] + size
                cursors[row] += size
                counts[relation] += 1
                pair += 1
    return starts, out[0], out[1], out[2], owners, counts
