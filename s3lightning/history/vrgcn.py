"""VR-GCN (Chen et al., 2018)."""

import torch
from torch import Tensor

from s3lightning.backbones import Backbone
from s3lightning.graph import Rows
from s3lightning.history.gas import GAS
from s3lightning.history.step import Step
from s3lightning.ops.rows import sum_rows, take_rows
from s3lightning.sampling.control_variates import ControlBatch


class VRGCN(GAS):
    """Estimates ``Â h`` as ``Â h̄`` over all neighbours, plus a sample of ``Â (h − h̄)``.

    It has the tables h̄ of GAS, and goes with the sampler ``ControlVariates``.
    """

    edges = "control"

    def bind(self, backbone: Backbone) -> None:
        self.require_sums(backbone)

    def advance(self, step: Step, index: int, x: Rows, z: Tensor) -> Rows:
        tap = None
        if index < len(self.tables):
            # The table is read before this layer writes to it, or the estimate would be biased.
            self._control = _control(step, index + 1, self.tables[index])
            tap = self.tap(index, step.batch.blocks[index].targets)
        return step.hand_on(index, step.activate(index, z, x, tap))

    def convolve(self, step: Step, index: int, x: Rows) -> Tensor:
        if index == 0:
            return step.convolve(index, x)
        return step.transform(index, step.batch.blocks[index].aggregate(x).add_(self._control), x)


@torch.no_grad()
def _control(step: Step, index: int, table: Tensor) -> Tensor:
    """What the sample of layer ``index`` misses of the sum of the stored rows."""
    assert isinstance(step.batch, ControlBatch)
    block = step.batch.blocks[index]
    sampled = block.aggregate(Rows(take_rows(table, block.targets), take_rows(table, block.halo)))
    return sum_rows(step.batch.whole_rows[index - 1], table).sub_(sampled)
