"""Products of sparse matrices with dense rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from s3lightning.ops import buffers
from s3lightning.ops.csr import CSR
from s3lightning.ops.jit import kernel
from s3lightning.ops.threads import array, compiled, over_rows

_DEVICES_WITH_CSR = ("cpu", "cuda")  # Apple's MPS, for one, has no such tensors.
_ELEMENTS_AT_ONCE = 1 << 24


def sparse_product(*terms: tuple[CSR, Tensor]) -> Tensor:
    """The sum of ``matrix @ rows`` over the terms, differentiable in the dense rows.

    It is computed in the matrices' type whatever autocast says, since sums over many neighbours
    lose too much in half precision.
    """
    matrices = [matrix for matrix, _ in terms]
    dense = [rows.to(matrix.values.dtype) for matrix, rows in terms]
    if torch.is_grad_enabled() and any(rows.requires_grad for rows in dense):
        return _SparseProduct.apply(matrices, *dense)
    return _multiply(matrices, dense)


def row_totals(matrix: CSR) -> Tensor:
    """``[rows, 1]``: the sum of each row's entries, at a cost that ignores the matrix's width."""
    values = matrix.values
    entries = torch.arange(matrix.nnz, dtype=matrix.indptr.dtype, device=values.device)
    apart = CSR(matrix.indptr, entries, values, matrix.nnz)
    return sparse_product((apart, values.new_ones(matrix.nnz, 1)))


class _SparseProduct(torch.autograd.Function):
    """Keeps each transpose, which torch's own backward pass would rebuild at every step."""

    @staticmethod
    def forward(ctx: Any, matrices: Sequence[CSR], *dense: Tensor) -> Tensor:
        ctx.matrices = matrices
        return _multiply(matrices, dense)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wanted = zip(ctx.matrices, ctx.needs_input_grad[1:], strict=True)
        return None, *(
            _multiply([m.transposed], [grad]) if needed else None for m, needed in wanted
        )


def _multiply(matrices: Sequence[CSR], dense: Sequence[Tensor]) -> Tensor:
    rows, width = matrices[0].num_rows, dense[0].size(1)
    out = buffers.empty(rows, width, like=dense[0])
    terms = list(zip(matrices, dense, strict=True))
    if any(matrix.num_cols != len(x) or x.size(1) != width for matrix, x in terms):
        shapes = [(matrix.shape, tuple(x.shape)) for matrix, x in terms]
        raise ValueError(f"Cannot multiply and add matrices of shapes {shapes}.")
    if compiled(out):
        arrays = tuple(tuple(map(array, (m.indptr, m.indices, m.values, x))) for m, x in terms)
        work = (sum(matrix.nnz for matrix in matrices) // 4 + rows) * width
        over_rows(_multiply_kernel, rows, work, out, arrays)
        return out
    out.zero_()
    with torch.autocast(out.device.type, enabled=False):
        for matrix, x in terms:
            if out.device.type not in _DEVICES_WITH_CSR:
                _add_by_entries(out, matrix, x)
            elif matrix.nnz:
                out.addmm_(matrix.to_torch(), x)
    return out


def _add_by_entries(out: Tensor, matrix: CSR, x: Tensor) -> None:
    """``out += matrix @ x`` without a sparse tensor, and in bounded memory."""
    count = max(_ELEMENTS_AT_ONCE // max(x.size(1), 1), 1)
    entries = matrix.entry_rows(), matrix.indices, matrix.values
    for rows, columns, values in zip(*(part.split(count) for part in entries), strict=True):
        out.index_add_(0, rows, x.index_select(0, columns).mul_(values[:, None]))


@kernel
def _multiply_kernel(start: int, stop: int, out: np.ndarray, terms: tuple) -> None:
    width = out.shape[1]
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    for row in range(np.uint64(start), np.uint64(stop)):
        for j in range(width):
            out[row, j] = 0
        for indptr, indices, values, x in terms:
            k, end = np.uint64(indptr[row]), np.uint64(indptr[row + one])
            while k + four <= end:
                a, b = np.uint64(indices[k]), np.uint64(indices[k + one])
                c, d = np.uint64(indices[k + two]), np.uint64(indices[k + three])
                wa, wb, wc, wd = values[k], values[k + one], values[k + two], values[k + three]
                for j in range(width):
                    out[row, j] += wa * x[a, j] + wb * x[b, j] + wc * x[c, j] + wd * x[d, j]
                k += four
            while k < end:
                a, wa = np.uint64(indices[k]), values[k]
                for j in range(width):
                    out[row, j] += wa * x[a, j]
                k += one
