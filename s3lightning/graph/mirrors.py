"""Telling in one pass whether edges are each other's reverses, by hashes that ignore order."""

import numpy as np

from s3lightning.ops.jit import kernel


@kernel
def digests(sources: np.ndarray, targets: np.ndarray) -> tuple[int, int]:
    """Hashes of some edges, and of their reverses."""
    along = against = np.uint64(0)
    for source, target in zip(sources, targets):  # noqa: B905
        along += _hashed(source, target)
        against += _hashed(target, source)
    return int(along), int(against)


def is_symmetric(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray) -> bool:
    """Whether a square matrix without repeated entries equals its transpose."""
    return not _imbalance(indptr, indices, values.view(f"u{values.itemsize}"))


@kernel
def _imbalance(indptr: np.ndarray, indices: np.ndarray, bits: np.ndarray) -> np.uint64:
    total = np.uint64(0)
    for row in range(len(indptr) - 1):
        for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total += _stirred(_hashed(row, indices[k]) + np.uint64(bits[k]))
            total -= _stirred(_hashed(indices[k], row) + np.uint64(bits[k]))
    return total


@kernel
def _hashed(first: int, second: int) -> np.uint64:
    return _stirred((np.uint64(first) << np.uint64(32) | np.uint64(second)) + np.uint64(1))


@kernel
def _stirred(bits: np.uint64) -> np.uint64:
    for _ in range(2):
        bits *= np.uint64(0x5851F42D4C957F2D)
        bits ^= bits >> np.uint64(29)
    return bits
