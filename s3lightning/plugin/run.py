"""The histories of one Trainer call, and when they are exact."""

import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from s3lightning.checksum import checksum
from s3lightning.datamodule import S3DataModule
from s3lightning.errors import DivergenceError
from s3lightning.history import Drift
from s3lightning.history.drift_map import DEFAULT_RANK
from s3lightning.history.staleness import Ledger
from s3lightning.history.storage import Estimate, Place, Storage
from s3lightning.plugin.check import checked_sites
from s3lightning.plugin.histories import Histories, dtype_of
from s3lightning.plugin.steps import Step

# About how many rows a training step keeps for each row of a site's result, and for each edge.
_COPIES_PER_NODE, _COPIES_PER_EDGE = 6, 2


class Run:
    """Checks a model, gives it exact tables, and is the source of their staleness.

    Args:
        step: The step that sweeps take.
        data: The graph and its batches.
        trains: Whether the model is being fitted.
        place: Where tables live.
        table_dtype: Their type, if not the model's.
        drift_fit: Whether training corrects halo rows by a :class:`DriftMap`.

    Attributes:
        ledger: What the sweeps have measured.
    """

    def __init__(
        self,
        step: Step,
        data: S3DataModule,
        trains: bool,
        place: Place,
        table_dtype: torch.dtype | None,
        drift_fit: bool,
    ):
        self._step, self._data, self._place, self._table_dtype = step, data, place, table_dtype
        self._drift_fit = drift_fit and trains
        self._sites = checked_sites(step, data.data_batches, trains)
        self._estimate = self._estimated()
        storage = self._storage()
        rank_zero_info(
            f"Memory estimate: {self._estimate}; storage: {storage.place} ({storage.device})."
        )
        self.histories = self._allocated(storage, self._drift_fit)
        self._sweep(self.histories)
        self._exact_for: Tensor | None = checksum(step.module)
        self.ledger = Ledger(Drift())

    def begin_step(self) -> None:
        """Note that training is about to write to the tables."""
        self._exact_for = None

    def end_epoch(self) -> None:
        """Refresh the tables and measure them, if training has written to them."""
        if self._exact_for is not None:
            return
        self.ledger.record(self._tables, self._sweep(self.histories))
        self._exact_for = checksum(self._step.module)
        if not self.ledger.as_read.sum().isfinite():
            raise DivergenceError(
                "Training diverged: the embeddings are no longer finite. Lower the learning rate, "
                "or set the Trainer's gradient_clip_val."
            )

    def exact_histories(self) -> Histories:
        """Tables for evaluation: training's own if they are exact, so that those never change.

        They are not in the middle of an epoch, or when averaged weights have been swapped in.
        """
        if self._exact_for is not None and self._exact_for.equal(checksum(self._step.module)):
            return self.histories
        histories = self._allocated(self._storage())
        self._sweep(histories)
        return histories

    def staleness_scores(self) -> Tensor:
        """How far each stored row was from the truth at the last sweep, ``[tables, nodes]``."""
        self.end_epoch()
        return self.ledger.as_read

    def prepare_resample(self) -> None:
        """Have the sweep that ends this epoch measure drift too."""
        self.ledger.give_notice(self._tables)

    def resample_scores(self) -> Tensor:
        """What that sweep measured; without notice, :meth:`staleness_scores`."""
        self.end_epoch()
        return self.ledger.take_for_resample()

    @property
    def _tables(self) -> list[Tensor]:
        return list(self.histories.tables.values())

    def _sweep(self, histories: Histories) -> Tensor:
        with self._step.module.trainer.precision_plugin.forward_context():
            return histories.sweep(self._step, self._data.evaluation_groups)

    def _storage(self) -> Storage:
        device = self._step.module.device
        return Storage.choose(self._estimate, device, self._place, self._table_dtype)

    def _allocated(self, storage: Storage, drift_fit: bool = False) -> Histories:
        return Histories(
            self._step.module, self._sites, self._data.data_batches, storage, drift_fit
        )

    def _estimated(self) -> Estimate:
        module = self._step.module
        shape, dtype = self._data.shape(True, module.device), dtype_of(module)
        stored = [site.width for site in self._sites if site.stored]
        widths = [self._data.num_features, *stored, self._sites[-1].width]
        step = _COPIES_PER_NODE * (shape.batch_nodes + shape.batch_halo) * sum(widths)
        step += _COPIES_PER_EDGE * shape.batch_edges * max(widths)
        derived = 1 + Drift().width + DEFAULT_RANK * self._drift_fit
        return Estimate(
            tables=shape.rows * sum(stored) * (self._table_dtype or dtype).itemsize,
            per_node=shape.rows * len(stored) * derived * torch.float32.itemsize,
            step=step * dtype.itemsize,
        )
