"""Predicting how some stored rows have drifted from how others did."""

import torch
from torch import Tensor

from s3lightning.history.storage import Storage
from s3lightning.ops.csr import CSR
from s3lightning.ops.rows import put_rows, take_rows
from s3lightning.ops.sparse import row_totals

DEFAULT_RANK = 32
_SAMPLE = 2048  # At most this many rows decide the directions, or one fit.
_ROWS_AT_ONCE = 1 << 14
_RIDGE = 0.01  # Per row, against coordinates of unit variance.


class SumDrift:
    """Brings sums of a table's rows up to date, given the fresh rows of a few nodes.

    Every row went stale for the same reason, a change of weights, so nodes with similar stored rows
    have drifted alike. A row is described by its coordinates along the table's principal
    directions, and a ridge regression from those to the drift carries over from node to node.
    Coordinates are affine in the row, so those of a sum follow from the sum, and none is stored.

    Args:
        table: The stored rows, ``[nodes, width]``. Only a sweep may write to it.
        rank: The number of coordinates, a constant one included.
        storage: Where the table is.
    """

    def __init__(self, table: Tensor, rank: int, storage: Storage):
        self.table, self._storage, self._device = table, storage, storage.device
        self._count = num_coordinates(table.size(1), rank)

    @torch.no_grad()
    def observe(self) -> None:
        """Find the table's directions. Call this after every sweep."""
        with torch.autocast(self._device.type, enabled=False):
            nodes = _spread(torch.arange(len(self.table), device=self._device))
            self._storage.read_soon([self.table], nodes)
            sample = take_rows(self.table, nodes)
            mean = sample.mean(dim=0)
            basis = _whitening_basis(sample - mean, self._count - 1)
            self._basis = torch.nn.functional.pad(basis, (0, 1))
            self._offset = -mean @ self._basis
            self._offset[-1] = 1

    @torch.no_grad()
    def predict_sums(self, sums: Tensor, edges: CSR, known: Tensor, fresh: Tensor) -> Tensor:
        """Correct ``sums = edges @ table`` in place, given ``fresh`` rows of ``known``."""
        with torch.autocast(self._device.type, enabled=False):
            coordinates = (row_totals(edges) * self._offset).addmm_(sums, self._basis.to(sums))
            return sums.addmm_(coordinates, self._fit(known, fresh).to(sums), alpha=-1)

    def _fit(self, known: Tensor, fresh: Tensor) -> Tensor:
        """The map from a row's coordinates to how far it lags, ``[coordinates, width]``."""
        known = _spread(known)
        stored = take_rows(self.table, known)
        coordinates = self._coordinates_of(known, stored)
        gram = coordinates.t() @ coordinates
        gram.diagonal().add_(_RIDGE * len(known) + 1)
        # The variant without checks, which would make a GPU wait.
        inverse = torch.linalg.inv_ex(gram).inverse
        return inverse @ (coordinates.t() @ stored.sub_(_spread(fresh)))

    def _coordinates_of(self, nodes: Tensor, stored: Tensor) -> Tensor:
        return torch.addmm(self._offset, stored, self._basis)


class DriftMap(SumDrift):
    """The same for single rows. These are many in a halo, so their coordinates are stored."""

    def __init__(self, table: Tensor, rank: int, storage: Storage):
        super().__init__(table, rank, storage)
        dtype = torch.promote_types(table.dtype, torch.float32)
        self.coordinates = storage.empty(len(table), self._count, dtype)

    @torch.no_grad()
    def observe(self) -> None:
        super().observe()
        with torch.autocast(self._device.type, enabled=False):
            for chunk in torch.arange(len(self.table), device=self._device).split(_ROWS_AT_ONCE):
                rows = super()._coordinates_of(chunk, take_rows(self.table, chunk))
                put_rows(self.coordinates, chunk, rows)

    @torch.no_grad()
    def predict(self, nodes: Tensor, known: Tensor, fresh: Tensor) -> Tensor:
        """The current rows of ``nodes``, given that those of ``known`` are ``fresh``."""
        with torch.autocast(self._device.type, enabled=False):
            weights, coordinates = self._fit(known, fresh), take_rows(self.coordinates, nodes)
            return take_rows(self.table, nodes).addmm_(coordinates, weights, alpha=-1)

    def _coordinates_of(self, nodes: Tensor, stored: Tensor) -> Tensor:
        return take_rows(self.coordinates, nodes)


def num_coordinates(width: int, rank: int) -> int:
    """How many coordinates a table of this width gets."""
    return min(rank, width + 1)


def _spread(rows: Tensor) -> Tensor:
    """Evenly spaced rows, since a batch lists its nodes part by part."""
    return rows[:: len(rows) // _SAMPLE + 1]


def _whitening_basis(centred: Tensor, count: int) -> Tensor:
    """``[width, count]``: about the leading principal directions, scaled to unit variance."""
    # On the CPU, since the matrix is small and not every device has float64.
    covariance = (centred.t() @ centred).cpu().double() / len(centred)
    generator = torch.Generator().manual_seed(0)
    basis = torch.randn(len(covariance), count, generator=generator).to(covariance)
    for _ in range(2):
        basis = torch.linalg.qr(covariance @ basis).Q
    spread = basis.t() @ covariance @ basis
    # Directions in which rows hardly differ must not be magnified.
    spread.diagonal().add_(1e-5 * spread.trace() + 1e-30)
    factor = torch.linalg.cholesky_ex(spread).L
    return torch.linalg.solve_triangular(factor.t(), basis, upper=True, left=False).to(centred)
