"""One batch on its way through a backbone."""

from typing import Any

from torch import Tensor

from s3lightning.backbones import SplitLayer
from s3lightning.graph import Rows
from s3lightning.history.sweep import Sweep
from s3lightning.ops.dropout import dropout
from s3lightning.ops.rows import Tap, sum_rows, take, take_rows
from s3lightning.sampling import Batch


class Step:
    """The operations that every scheme composes, for one batch.

    Attributes:
        training: Whether dropout applies.
        initial: The encoder's output before dropout, once :meth:`encode` has run.
    """

    def __init__(self, sweep: Sweep, batch: Batch):
        self.sweep, self.backbone, self.batch = sweep, sweep.backbone, batch
        self.layers, self.features = sweep.backbone.layers, sweep.features
        self.training = sweep.backbone.training
        self.initial: Rows[Any] = Rows(None, None)
        self._input_dropout = self.backbone.input_dropout * self.training
        exact = batch.blocks[0].complete and not self._input_dropout
        self.aggregated_features = sweep.aggregated_features if exact else None

    def dropout_before(self, index: int) -> float:
        """The dropout rate on the hidden input of layer ``index``, or of the decoder."""
        is_read = index < len(self.layers) or self.backbone.decoder is not None
        return self.backbone.dropout * (self.training and is_read)

    def encode(self, nodes: Tensor) -> tuple[Any, Tensor | None]:
        """Some nodes' input to the first layer, and the encoder's output for them."""
        x = take(self.features, nodes, self._input_dropout, self.backbone.takes_sparse)
        if self.backbone.encoder is None:
            return x, None
        initial = self.backbone.encoder(x)
        return dropout(initial, self.dropout_before(0)), initial

    def first_input(self) -> Rows:
        """The first layer's input. A piece that Â X makes unnecessary is None."""
        block = self.batch.blocks[0]
        wanted = self.aggregated_features is None or self.batch.reverse is not None
        own: tuple[Any, Any] = (None, None)
        halo = own
        if wanted or self.layers[0].needs_root:
            own = self.encode(block.targets)
        if wanted and self.layers:
            halo = self.encode(block.halo)
        self.initial = Rows(own[1], halo[1])
        return Rows(own[0], halo[0])

    def initial_of(self, index: int) -> Tensor | None:
        """The encoder's output for the targets of layer ``index``."""
        initial, rows = self.initial.own, len(self.batch.blocks[index].targets)
        return initial if initial is None or len(initial) == rows else initial[:rows]

    def convolve(self, index: int, x: Rows) -> Tensor:
        """The targets' output of layer ``index``, before activation."""
        block = self.batch.blocks[index]
        if index == 0 and self.aggregated_features is not None:
            return self.transform(index, take_rows(self.aggregated_features, block.targets), x)
        if block.outside is not None:  # All the first layer's edges, as Needs allowed.
            assert isinstance(self.features, Tensor)
            return self.transform(index, sum_rows(block.outside, self.features), x)
        return self.layers[index].convolve(block, x, self.initial_of(index))

    def transform(self, index: int, sums: Tensor, x: Rows) -> Tensor:
        """The same, given the sums over the targets' neighbours."""
        layer, block = self.layers[index], self.batch.blocks[index]
        assert isinstance(layer, SplitLayer)
        return layer.transform(sums, x.own, self.initial_of(index), block.pairs)

    def convolve_halo(self, index: int, x: Rows) -> Tensor:
        """The same for the halo, from as many of its edges as the batch holds."""
        assert self.batch.reverse is not None
        return self.layers[index].convolve(
            self.batch.reverse, Rows(x.halo, x.own), self.initial.halo
        )

    def activate(self, index: int, z: Tensor, x: Rows, tap: Tap | None = None) -> Tensor:
        """The targets' input to what follows. ``tap`` gets a copy of it before dropout."""
        return self.layers[index].activation(z, x.own, self.dropout_before(index + 1), tap)

    def hand_on(self, index: int, h: Tensor) -> Rows:
        """Split the output of layer ``index`` into the targets and the halo of the next block."""
        if index + 1 == len(self.layers) or not len(halo := self.batch.blocks[index + 1].halo):
            return Rows(h, h.detach()[:0])
        return Rows(*h.split([len(h) - len(halo), len(halo)]))

    def decode(self, h: Tensor) -> Tensor:
        """Logits from the last layer's output."""
        return h if self.backbone.decoder is None else self.backbone.decoder(h)
