"""Running serial kernels on several cores.

The work runs on the OpenMP threads that torch already has. A pool of our own would compete with
them, since they keep spinning for some milliseconds after each operation.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

_COMPILED_TYPES = (torch.float32, torch.float64, torch.int32, torch.int64)
_plain = ContextVar("plain", default=False)
_WORK_PER_SPAN = 1 << 18
_MOST_SPANS = 128
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def compiled(tensor: Tensor) -> bool:
    """Whether the compiled kernels serve ``tensor``. Plain torch serves all others."""
    return tensor.is_cpu and tensor.dtype in _COMPILED_TYPES and not _plain.get()


@contextmanager
def plain_torch() -> Iterator[None]:
    """Use no compiled kernel for a while, so that torch can trace or differentiate everything."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def array(tensor: Tensor) -> np.ndarray:
    """The memory of a CPU tensor as a contiguous array."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def over_rows(kernel: Callable[..., Any], rows: int, work: int, *arguments: Any) -> list[Any]:
    """Call ``kernel(start, stop, *arguments)`` on spans that cover ``rows``.

    Args:
        kernel: A compiled function that releases the GIL. Tensors reach it as arrays.
        rows: The number of rows.
        work: About how many elements the whole job touches.
        arguments: Passed to every call.

    Returns:
        The calls' results in row order. Spans do not depend on the number of threads, so neither
        does a sum of these.
    """
    arguments = tuple(array(a) if isinstance(a, Tensor) else a for a in arguments)
    count = min(work // _WORK_PER_SPAN, _MOST_SPANS, rows)
    if count <= 1:
        return [kernel(0, rows, *arguments)]
    results: list[Any] = [None] * count
    errors: list[BaseException] = []
    pending = iter(range(count))

    def drain(_: object) -> None:
        try:
            for i in pending:
                results[i] = kernel(rows * i // count, rows * (i + 1) // count, *arguments)
        except BaseException as error:  # It cannot cross the C frame.
            errors.append(error)

    threads = min(torch.get_num_threads(), count)
    pid, parallel = _openmp()
    if threads > 1 and parallel is not None and pid == os.getpid():  # No thread survives a fork.
        parallel(_Task(drain), None, threads, 0)
    drain(None)
    if errors:
        raise errors[0]
    return results


@cache
def _openmp() -> tuple[int, Any]:
    """This process's id, and the entry point of torch's OpenMP runtime if it has one."""
    return os.getpid(), getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
