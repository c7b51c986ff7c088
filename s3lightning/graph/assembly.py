"""From a list of edges to weighted adjacency matrices, in bounded memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse
import torch

from s3lightning import store
from s3lightning.graph.mirrors import is_symmetric
from s3lightning.graph.passes import contents, in_ranges, row_ranges, stacked, starts_of
from s3lightning.ops.csr import CSR
from s3lightning.ops.jit import kernel

_WORKING_BYTES_PER_EDGE = 32


def listed(
    edges: np.ndarray, weights: np.ndarray | None, num_nodes: int, dtype: torch.dtype
) -> CSR:
    """Each target's edges in the order of the list, with their positions in it as ids."""

    def blocks() -> Iterator[CSR]:
        return _by_target(edges, weights, num_nodes, dtype)

    return stacked("listed", [num_nodes, edges, weights, dtype], num_nodes, edges.shape[1], blocks)


def merged(
    edges: np.ndarray, weights: np.ndarray | None, num_nodes: int, dtype: torch.dtype
) -> CSR:
    """The matrix in which repeated edges are added up. Each row is sorted."""

    def blocks() -> Iterator[CSR]:
        for block in _by_target(edges, weights, num_nodes, dtype):
            matrix = block.to_scipy()
            matrix.sum_duplicates()
            yield CSR.from_scipy(matrix)

    matrix = stacked("sum", [num_nodes, edges, weights, dtype], num_nodes, edges.shape[1], blocks)
    return replace(matrix, symmetric=is_symmetric(*contents(matrix)))


def with_loops(matrix: CSR, loops: np.ndarray) -> CSR:
    """A square matrix with another diagonal."""

    def blocks() -> Iterator[CSR]:
        for rows, block in in_ranges(matrix):
            edges = block.to_scipy()
            change = loops[rows] - edges.diagonal(rows.start)
            added = scipy.sparse.diags_array(
                change, offsets=rows.start, shape=edges.shape, format="csr"
            )
            yield CSR.from_scipy(edges + added)

    size, inputs = matrix.num_rows, [*contents(matrix), loops]
    looped = stacked("loops", inputs, size, matrix.nnz + size, blocks)
    return replace(looped, symmetric=matrix.symmetric)


def scaled(matrix: CSR, both_ends: bool, lasting: bool) -> CSR:
    """Divide by row sums: each row by its own, or each entry by the roots of both its ends'.

    With ``lasting``, a big result is kept for later runs.
    """

    def pieces() -> store.Pieces:
        blocks = [(rows, block.to_scipy()) for rows, block in in_ranges(matrix)]
        degrees = np.concatenate([block.sum(axis=1) for _, block in blocks])
        scale = np.zeros_like(degrees)
        np.power(degrees, -0.5 if both_ends else -1, out=scale, where=degrees > 0)
        for rows, block in blocks:
            factors = np.repeat(scale[rows], np.diff(block.indptr))
            if both_ends:
                factors *= scale[block.indices]
            factors *= block.data
            yield "values", factors

    inputs = [*contents(matrix), both_ends] if lasting else None
    values = store.prepared("scaled", inputs, matrix.values.nbytes, pieces)["values"]
    return replace(matrix, values=store.as_tensor(values), symmetric=matrix.symmetric and both_ends)


def _by_target(
    edges: np.ndarray, weights: np.ndarray | None, num_nodes: int, dtype: torch.dtype
) -> Iterator[CSR]:
    """Ranges of :func:`listed`'s rows. Each takes one pass over the list."""
    starts = starts_of(edges[1:], num_nodes)
    kind = np.int32 if edges.shape[1] < 2**31 else np.int64
    for rows in row_ranges(starts, store.working_bytes() // _WORKING_BYTES_PER_EDGE):
        indptr = (starts[rows.start : rows.stop + 1] - starts[rows.start]).astype(kind)
        ids, sources = np.empty((2, indptr[-1]), kind)
        values = torch.ones(len(ids), dtype=dtype)
        _deal(edges[0], edges[1], weights, rows.start, indptr, sources, values.numpy(), ids)
        starts_here, columns, names = map(torch.from_numpy, (indptr, sources, ids))
        yield CSR(starts_here, columns, values, num_nodes, ids=names)


@kernel
def _deal(
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    first: int,
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    ids: np.ndarray,
) -> None:
    cursors = indptr[:-1].copy()
    for edge in range(len(targets)):
        row = targets[edge] - first
        if 0 <= row < len(cursors):
            place = cursors[row]
            columns[place], ids[place] = sources[edge], edge
            if weights is not None:
                values[place] = weights[edge]
            cursors[row] += 1
