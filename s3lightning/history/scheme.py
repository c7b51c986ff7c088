"""The walk through the layers that every scheme shares."""

from typing import ClassVar

from torch import Tensor, nn

from s3lightning.backbones import Backbone, SplitLayer
from s3lightning.described import Described
from s3lightning.errors import InputError
from s3lightning.graph import Rows
from s3lightning.history.loss import TrainingLoss
from s3lightning.history.step import Step
from s3lightning.history.storage import Storage
from s3lightning.history.sweep import Stage
from s3lightning.sampling import Edges, Source


def only_sums(backbone: Backbone) -> bool:
    """Whether every layer sees its neighbours only through their weighted sum."""
    return all(isinstance(layer, SplitLayer) for layer in backbone.layers)


class Scheme(nn.Module, Described):
    """Says what halo rows are, forward and backward.

    This base keeps no history, and serves samplers whose batches hold all that they read. A scheme
    declares its tables in :meth:`table_widths` and overrides :meth:`advance`.

    Attributes:
        edges: The edges that it needs in a batch.
        stage: What its tables hold.
        min_steps: The fewest steps between two sweeps. An epoch repeats its batches to reach them.
        averages: Whether the model holds a running average of its weights between epochs.
        tables: One for each of the first layers, indexed by node. They are not buffers, which DDP
            would overwrite with another rank's.
        extra_tables: Those that a sweep cannot rebuild.
    """

    edges: ClassVar[Edges] = "incoming"
    stage: ClassVar[Stage] = "output"
    min_steps = 1
    averages = False

    def __init__(self) -> None:
        super().__init__()
        self.tables: list[Tensor] = []
        self.extra_tables: list[Tensor] = []

    @property
    def has_halo(self) -> bool:
        """Whether steps gather other groups' rows one by one, and do not read only their sums."""
        return self.edges != "labelled"

    @property
    def serves_relations(self) -> bool:
        """Whether it needs no edges but those into a batch, in which relations are kept apart."""
        return self.edges in ("incoming", "labelled")

    def bind(self, backbone: Backbone) -> None:
        """Refuse a backbone that the scheme cannot serve, and create any parameters of its own."""

    def require_sums(self, backbone: Backbone) -> None:
        """Refuse a backbone that needs more of its neighbours than their weighted sum."""
        if not only_sums(backbone):
            raise InputError(
                f"{type(self).__name__} cannot train {type(backbone).__name__}: it estimates a "
                "weighted sum of neighbours, and these layers need more than that. Use "
                "--model.scheme DriftFit or GAS."
            )

    def table_widths(self, backbone: Backbone) -> list[int]:
        """The width of each table that the sweep refreshes."""
        return []

    def extra_widths(self, backbone: Backbone) -> list[int]:
        """The width of each table that only training writes. Checkpoints keep these."""
        return []

    def derived_widths(self, backbone: Backbone) -> list[int]:
        """The width of anything else that it keeps for each node, for the memory estimate."""
        return []

    def allocate(self, backbone: Backbone, source: Source, storage: Storage) -> None:
        """Make the tables, filled with zeros."""
        self.tables, self.extra_tables = (
            [storage.table(source.shard.num_rows, width, source.needs.dtype) for width in widths]
            for widths in (self.table_widths(backbone), self.extra_widths(backbone))
        )

    def release(self) -> None:
        """Free what :meth:`allocate` made, so that evaluation after training has the room."""
        self.tables, self.extra_tables = [], []

    def observe(self) -> None:
        """See the tables, which a sweep has just made exact."""

    def forward(self, step: Step) -> Rows:
        """The logits of the batch's nodes, and of its halo if the scheme computes those."""
        x = self.encode(step)
        for index in range(len(step.layers)):
            x = self.advance(step, index, x, self.convolve(step, index, x))
        return self.decode(step, x)

    def encode(self, step: Step) -> Rows:
        """The first layer's input."""
        return step.first_input()

    def convolve(self, step: Step, index: int, x: Rows) -> Tensor:
        """The targets' output of layer ``index`` before activation, from its input ``x``."""
        return step.convolve(index, x)

    def advance(self, step: Step, index: int, x: Rows, z: Tensor) -> Rows:
        """What follows layer ``index`` reads, given that layer's input ``x`` and output ``z``."""
        return step.hand_on(index, step.activate(index, z, x))

    def decode(self, step: Step, x: Rows) -> Rows:
        """Logits from the last layer's output."""
        return Rows(step.decode(x.own), None)

    def objective(
        self, step: Step, logits: Rows, loss: Tensor, task: TrainingLoss
    ) -> Tensor | None:
        """What to differentiate, or None if the batch has nothing to teach.

        Args:
            step: The batch.
            logits: What :meth:`forward` gave.
            loss: The summed loss of the batch's own training nodes.
            task: The loss of other nodes, should the scheme need it.
        """
        return loss / step.batch.divisor if step.batch.divisor else None
