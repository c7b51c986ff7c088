"""Drift fit without a halo: the default scheme on large graphs."""

from functools import partial

from torch import Tensor

from s3lightning.backbones import Backbone
from s3lightning.errors import require_at_least
from s3lightning.graph import Block, Rows
from s3lightning.history.drift_fit import DriftFit, with_copy
from s3lightning.history.drift_map import DEFAULT_RANK, SumDrift
from s3lightning.history.scheme import Scheme
from s3lightning.history.step import Step
from s3lightning.history.storage import Storage
from s3lightning.ops.sparse import row_totals
from s3lightning.sampling import Source

_MOST_STANDING_IN = 8  # Beyond this, one neighbour would mostly add noise.


class DriftSum(DriftFit):
    """:class:`DriftFit` for layers that sum their neighbours, at a cost that follows the labels.

    The fitted drift is linear, so it can be added to a node's sum over its stored neighbours in
    place of each of them. No halo is gathered, which makes small batches cheap. Since steps write
    no table, they also skip every row that does not reach one of the batch's labels. On graphs
    that are stored in partition order, an encoder's output is treated as one more table.

    Stored neighbours take no gradient, which would leave lower layers learning mostly from each
    node's own row. So a node's neighbours in the batch stand in for the others, as a sample does:
    their gradient is scaled up to the weight of all its edges.

    Args:
        rank: The number of coordinates from which a row's drift is predicted.
        min_steps: The fewest steps between two sweeps. An epoch repeats its batches to reach them.
        averages: Whether the model holds a running average of its weights between epochs.

    Example:
        >>> from s3lightning import HistoryGNN
        >>> from s3lightning.backbones import GCN
        >>> model = HistoryGNN(GCN(32, 8), scheme=DriftSum(min_steps=48))
    """

    edges = "labelled"

    def __init__(self, rank: int = DEFAULT_RANK, min_steps: int = 24, averages: bool = True):
        super().__init__(rank)
        require_at_least(1, min_steps=min_steps)
        self.min_steps, self.averages = min_steps, averages
        self._drifts: list[SumDrift] = []
        self._input_drift: SumDrift | None = None
        self._from_outside: Tensor | None = None

    def bind(self, backbone: Backbone) -> None:
        self.require_sums(backbone)

    def derived_widths(self, backbone: Backbone) -> list[int]:
        return []

    def allocate(self, backbone: Backbone, source: Source, storage: Storage) -> None:
        Scheme.allocate(self, backbone, source, storage)
        self._drifts = [SumDrift(table, self.rank, storage) for table in self.tables]

    def release(self) -> None:
        super().release()
        self._drifts, self._input_drift = [], None

    def observe(self) -> None:
        self._input_drift = None
        for drift in self._drifts:
            drift.observe()

    def encode(self, step: Step) -> Rows:
        sweep, self._from_outside = step.sweep, None
        sweep.read_soon(step.batch.blocks[0].targets, self.tables)
        x = step.first_input()
        if sweep.encoded is not None:
            if self._input_drift is None:
                self._input_drift = SumDrift(sweep.encoded, self.rank, sweep.storage)
                self._input_drift.observe()
            self._hear(step, 0, self._input_drift, step.batch.blocks[0].targets, step.initial.own)
        return x

    def convolve(self, step: Step, index: int, x: Rows) -> Tensor:
        if self._from_outside is None:
            return step.convolve(index, x)
        block = step.batch.blocks[index]
        sums = block.aggregate(x)
        if sums.requires_grad:
            sums.register_hook(_standing_in(block).mul)
        return step.transform(index, sums.add_(self._from_outside), x)

    def advance(self, step: Step, index: int, x: Rows, z: Tensor) -> Rows:
        if index == len(self.tables):
            return super().advance(step, index, x, z)
        h, fresh = with_copy(partial(step.activate, index, z, x), z)
        self._hear(step, index + 1, self._drifts[index], step.batch.blocks[index].targets, fresh)
        return step.hand_on(index, h)

    def _hear(self, step: Step, index: int, drift: SumDrift, known: Tensor, fresh: Tensor) -> None:
        """Work out what layer ``index`` gets from other groups."""
        block = step.batch.blocks[index]
        assert block.outside is not None
        sums = step.sweep.sum_outside(block, drift.table)
        self._from_outside = drift.predict_sums(sums, block.outside, known, fresh)


def _standing_in(block: Block) -> Tensor:
    """``[rows, 1]``: the weight of all a row's edges, over that of the ones inside the group."""
    assert block.outside is not None
    inner, outer, outside = map(row_totals, (*block.pieces, block.outside))
    return (1 + outside / (inner + outer)).nan_to_num_(1).clamp_(max=_MOST_STANDING_IN)
