"""A sparse matrix in compressed rows."""

import warnings
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from s3lightning.ops.jit import kernel, prefetch_row
from s3lightning.ops.threads import array, compiled
from s3lightning.ops.transfers import send

_LOOKAHEAD = 8


@dataclass(eq=False)
class CSR:
    """A sparse matrix as three plain tensors, which (unlike torch's) can be copied and pinned.

    Attributes:
        indptr: Where each row's entries start, ``[rows + 1]``.
        indices: The entries' columns, of the same integer type.
        values: The entries.
        num_cols: The number of columns.
        symmetric: Whether the matrix is known to equal its transpose.
        ids: Optional names of the entries, which stay with them when some are selected.
        relations: The ``Relations`` that say what the ids mean, if entries belong to several.
    """

    indptr: Tensor
    indices: Tensor
    values: Tensor
    num_cols: int
    symmetric: bool = False
    ids: Tensor | None = None
    relations: Any = None

    @classmethod
    def from_scipy(cls, matrix: Any, symmetric: bool = False) -> Self:
        """Share the memory of a SciPy CSR matrix, narrowing its indices if they allow it."""
        kind = np.int32 if max(matrix.nnz, *matrix.shape) < 2**31 else np.int64
        indptr, indices = (a.astype(kind, copy=False) for a in (matrix.indptr, matrix.indices))
        starts, columns, values = map(torch.from_numpy, (indptr, indices, matrix.data))
        return cls(starts, columns, values, matrix.shape[1], symmetric)

    @classmethod
    def from_torch(cls, matrix: Tensor) -> Self:
        """Convert a CPU tensor, dense or sparse CSR."""
        _hush_beta_warning()
        matrix = matrix if matrix.is_sparse_csr else matrix.to_sparse_csr()
        parts = matrix.values(), matrix.col_indices(), matrix.crow_indices()
        return cls.from_scipy(scipy.sparse.csr_array(tuple(map(array, parts)), tuple(matrix.shape)))

    @property
    def num_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.num_rows, self.num_cols

    @property
    def nnz(self) -> int:
        return len(self.indices)

    @property
    def row_sizes(self) -> Tensor:
        """The number of entries in each row."""
        return self.indptr.diff()

    def entry_rows(self) -> Tensor:
        """The row of each entry, as int64."""
        return torch.repeat_interleave(self.row_sizes.long(), output_size=self.nnz)

    def to_scipy(self) -> Any:
        parts = self.values, self.indices, self.indptr
        return scipy.sparse.csr_array(tuple(map(array, parts)), self.shape)

    def to_torch(self) -> Tensor:
        _hush_beta_warning()
        return torch.sparse_csr_tensor(
            self.indptr, self.indices, self.values, self.shape, check_invariants=False
        )

    def to(self, device: torch.device) -> Self:
        if self.values.device == device:
            return self
        moved: Any = {k: send(v, device) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **moved, relations=self.relations and self.relations.to(device))

    def empty(self, rows: int, columns: int) -> "CSR":
        """A matrix without entries, with the same types and device."""
        ids = None if self.ids is None else self.ids[:0]
        matrix = self._like(self.indptr.new_zeros(rows + 1), self.indices[:0], self.values[:0], ids)
        return replace(matrix, num_cols=columns)

    def with_values(self, values: Tensor) -> Self:
        """The same pattern with other entries."""
        return replace(self, values=values, symmetric=False)

    @property
    def transposed(self) -> "CSR":
        """The transpose, which backward passes need. It is built once."""
        return self if self.symmetric else self._transposed

    @cached_property
    def _transposed(self) -> "CSR":
        if compiled(self.values):
            arrays = _transpose(
                *map(array, (self.indptr, self.indices, self.values)), self.num_cols
            )
            indptr, indices, values = map(torch.from_numpy, arrays)
            return CSR(indptr, indices, values, self.num_rows)
        columns, order = self.indices.sort(stable=True)
        steps = torch.arange(self.num_cols + 1, dtype=columns.dtype, device=columns.device)
        indptr = torch.searchsorted(columns, steps).to(columns.dtype)
        rows = self.entry_rows().to(columns.dtype)
        return CSR(indptr, rows[order], self.values[order], self.num_rows)

    def select_rows(self, rows: Tensor) -> "CSR":
        """The given rows, in the given order."""
        ids = None
        if self.ids is not None:
            ids = replace(self, values=self.ids, ids=None).select_rows(rows).values
        if compiled(self.values):
            arrays = _select_rows(*map(array, (self.indptr, self.indices, self.values, rows)))
            indptr, indices, values = map(torch.from_numpy, arrays)
            return self._like(indptr, indices, values, ids)
        starts = self.indptr[rows]
        sizes = self.indptr[rows + 1] - starts
        indptr = _offsets(sizes)
        entries = (starts - indptr[:-1]).repeat_interleave(sizes)
        entries += torch.arange(len(entries), dtype=entries.dtype, device=entries.device)
        return self._like(indptr, self.indices[entries], self.values[entries], ids)

    def select_entries(self, keep: Tensor) -> "CSR":
        """The matrix without the entries for which ``keep`` is false."""
        indptr = _offsets(keep.to(self.indptr.dtype)).index_select(0, self.indptr)
        kept = keep.nonzero().squeeze(1)
        indices, values = self.indices.index_select(0, kept), self.values.index_select(0, kept)
        ids = None if self.ids is None else self.ids.index_select(0, kept)
        return self._like(indptr, indices, values, ids)

    def drop_entries(self, p: float, rescale: bool) -> "CSR":
        """Remove each entry with probability ``p``; with ``rescale``, sums keep their mean."""
        kept = self.select_entries(torch.rand_like(self.values) >= p)
        return kept.with_values(kept.values / (1 - p)) if rescale else kept

    def _like(self, indptr: Tensor, indices: Tensor, values: Tensor, ids: Tensor | None) -> "CSR":
        return CSR(indptr, indices, values, self.num_cols, False, ids, self.relations)


Pieces = tuple[CSR, CSR]
"""The edges into some targets: those from the targets themselves, and those from other sources."""


def edge_list(edges: Pieces) -> tuple[Tensor, Tensor]:
    """A bipartite ``edge_index`` and its weights. Other sources are numbered after the targets."""
    inner, outer = edges
    sources = torch.cat([inner.indices, outer.indices + inner.num_cols]).long()
    targets = torch.cat([inner.entry_rows(), outer.entry_rows()])
    return torch.stack([sources, targets]), torch.cat([inner.values, outer.values])


def select_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    """``matrix[rows]`` on the CPU, which torch cannot take of a sparse CSR tensor."""
    if matrix.is_sparse_csr:
        return CSR.from_torch(matrix).select_rows(rows).to_torch()
    return matrix[rows]


@cache
def _hush_beta_warning() -> None:
    """torch warns once in a process that CSR tensors are in beta, which no user can act on."""
    with warnings.catch_warnings(action="ignore"):
        torch.ones(1, 1).to_sparse_csr()


def _offsets(sizes: Tensor) -> Tensor:
    return torch.cat([sizes.new_zeros(1), sizes.cumsum(0, dtype=sizes.dtype)])


@kernel
def _transpose(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, num_cols: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # Entry c + 1 is column c's cursor, and ends where column c + 1 starts.
    cursors = np.zeros(num_cols + 2, indptr.dtype)
    for column in indices:
        cursors[column + 2] += 1
    for column in range(2, num_cols + 2):
        cursors[column] += cursors[column - 1]
    new_indices, new_values = np.empty_like(indices), np.empty_like(values)
    for row in range(len(indptr) - 1):
        for k in range(indptr[row], indptr[row + 1]):
            place = cursors[indices[k] + 1]
            new_indices[place], new_values[place] = row, values[k]
            cursors[indices[k] + 1] = place + 1
    return cursors[:-1], new_indices, new_values


@kernel
def _select_rows(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    new_indptr = np.zeros(len(rows) + 1, indptr.dtype)
    for i, row in enumerate(rows):
        new_indptr[i + 1] = new_indptr[i] + indptr[row + 1] - indptr[row]
    new_indices = np.empty(new_indptr[-1], indices.dtype)
    new_values = np.empty(new_indptr[-1], values.dtype)
    for i, row in enumerate(rows):
        ahead = indptr[rows[min(i + _LOOKAHEAD, len(rows) - 1)]]
        prefetch_row(indices, ahead)
        prefetch_row(values, ahead)
        source, target = np.uint64(indptr[row]), np.uint64(new_indptr[i])
        for k in range(np.uint64(indptr[row + 1] - indptr[row])):
            new_indices[target + k] = indices[source + k]
            new_values[target + k] = values[source + k]
    return new_indptr, new_indices, new_values
