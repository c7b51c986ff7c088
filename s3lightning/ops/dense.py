"""Dense products and sums whose large CPU results go into reused memory.

Under autocast only the products themselves are narrow. Their results keep the type of the rows, so
that the compiled kernels serve everything between them.
"""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from llvmlite.binding import get_host_cpu_features
from torch import Tensor

from s3lightning.ops import buffers
from s3lightning.ops.csr import CSR
from s3lightning.ops.sparse import sparse_product
from s3lightning.ops.threads import compiled

_LARGE = 1 << 18
_MANY_PRODUCTS = 1 << 23
_ROWS_PER_THREAD = 2048
_ROUND = 64  # oneDNN compiles a kernel for each shape, so it gets only multiples of this many rows.
_FEWEST_CHANNELS = 32  # With fewer, its start-up outweighs the arithmetic.


def linear(x: Tensor | CSR, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ weight.T + bias``, for dense or sparse rows ``x``."""
    if isinstance(x, CSR):
        out = sparse_product((x, weight.t().contiguous()))
        return out if bias is None else out.add_(bias)
    is_costly = compiled(x) and len(x) * weight.numel() >= _MANY_PRODUCTS
    if x.dim() != 2 or not (is_costly or _is_large(x, max(weight.shape))):
        return F.linear(x, weight, bias)
    return _apply(x, weight, bias, [len(x)])


def grouped_linear(x: Tensor, weight: Tensor, counts: list[int]) -> Tensor:
    """:func:`linear` with another weight for each run of ``counts`` rows. They are stacked."""
    if compiled(x):
        return _apply(x, weight, None, counts)
    return torch.cat([*map(F.linear, x.split(counts), weight.chunk(len(counts)))]).to(x.dtype)


def _apply(x: Tensor, weight: Tensor, bias: Tensor | None, counts: list[int]) -> Tensor:
    narrows = torch.is_autocast_enabled("cpu") and x.dtype == torch.float32
    dtype = torch.get_autocast_dtype("cpu") if narrows else x.dtype
    with torch.autocast("cpu", enabled=False):
        return _Linear.apply(x, weight, bias, dtype, counts)


def add_scaled_(x: Tensor, other: Tensor, scale: float) -> Tensor:
    """Add ``scale * other`` to ``x`` in place."""
    if _is_large(x, x.size(1)):
        return _AddScaled.apply(x, other, scale)
    return x.add_(other, alpha=scale)


def _is_large(x: Tensor, width: int) -> bool:
    return compiled(x) and len(x) * width >= _LARGE


def _tiles(counts: list[int], width: int) -> Iterator[tuple[slice, slice]]:
    """Runs of rows that stay in the cache, each with its group's rows of the weight.

    All but a group's last hold a round number.
    """
    for group, (first, last) in enumerate(pairwise(accumulate(counts, initial=0))):
        rounds = (last - first) // _ROUND
        count = max(-(-rounds * _ROUND // (_ROWS_PER_THREAD * torch.get_num_threads())), 1)
        ends = [first + rounds * i // count * _ROUND for i in range(count + 1)]
        for start, stop in pairwise([*ends, last]):
            if start < stop:
                yield slice(start, stop), slice(group * width, (group + 1) * width)


@cache
def _blas_is_slow() -> bool:
    """Whether this is an AMD CPU with AVX-512, which MKL leaves unused there and oneDNN does not.

    Features decide, and not a timing, so that runs repeat. Only AMD has SSE4a.
    """
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return is_wide and has_both and get_host_cpu_features()["sse4a"]


def _suits_onednn(rows: Tensor, weight: Tensor) -> bool:
    fits = len(rows) % _ROUND == 0 and min(weight.shape) >= _FEWEST_CHANNELS
    return fits and rows.dtype == torch.float32 and _blas_is_slow()


def _onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # The operator that torch.compile emits for a linear layer. No public call reaches it.
    if not (weight.is_contiguous() or weight.t().is_contiguous()):  # It would crawl.
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _multiply(out: Tensor, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> None:
    """Set ``out`` to ``rows @ weight.T + bias``. It may be of a wider type than they are."""
    if _suits_onednn(rows, weight):
        out.copy_(_onednn_linear(rows, weight, bias))
    elif rows.dtype != out.dtype:
        out.copy_(F.linear(rows, weight, bias))
    elif bias is None:
        torch.mm(rows, weight.t(), out=out)
    else:
        torch.addmm(bias, rows, weight.t(), out=out)


def _add_outer(total: Tensor, left: Tensor, right: Tensor) -> None:
    """Add ``left.T @ right`` to ``total``, which may be of a wider type."""
    if _suits_onednn(left, total):
        total += _onednn_linear(left.t(), right.t())
    elif left.dtype != total.dtype:
        total += left.t() @ right
    else:
        total.addmm_(left.t(), right)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dtype: Any, counts: list[int]
    ) -> Tensor:
        out = buffers.empty(len(x), len(weight) // len(counts), like=x)
        ctx.tiles = list(_tiles(counts, out.size(1)))
        weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype).contiguous()
        narrow = x if x.dtype == dtype else buffers.empty(*x.shape, like=weight)
        for rows, own in ctx.tiles:
            tile = x[rows] if narrow is x else narrow[rows].copy_(x[rows])
            _multiply(out[rows], tile, weight[own], bias)
        ctx.save_for_backward(narrow, weight)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wanted = ctx.needs_input_grad
        for_x = buffers.empty(*x.shape, like=grad) if wanted[0] else None
        for_weight = grad.new_zeros(weight.shape) if wanted[1] else None
        for_bias = grad.new_zeros(len(weight)) if wanted[2] else None
        for rows, own in ctx.tiles:
            tile = grad[rows].to(x.dtype)
            if for_x is not None:
                _multiply(for_x[rows], tile, weight[own].t())
            if for_weight is not None:
                _add_outer(for_weight[own], tile, x[rows])
            if for_bias is not None:
                for_bias += grad[rows].sum(0)
        return for_x, for_weight, for_bias, None, None


class _AddScaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, other: Tensor, scale: float) -> Tensor:
        ctx.scale = scale
        ctx.mark_dirty(x)
        return x.add_(other, alpha=scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not ctx.needs_input_grad[1]:
            return grad, None, None
        return grad, torch.mul(grad, ctx.scale, out=buffers.empty(*grad.shape, like=grad)), None
