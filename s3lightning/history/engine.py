"""The one engine behind ``HistoryGNN`` and the plug-in."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor, nn

from s3lightning import store
from s3lightning.datasets import NodeDataset
from s3lightning.errors import DivergenceError, InputError
from s3lightning.graph.shard import (
    OrderedShard,
    RankShard,
    Shard,
    is_worth_ordering,
    num_ranks,
    rank,
)
from s3lightning.history.average import Average
from s3lightning.history.estimate import Footprint, estimate_memory
from s3lightning.history.scheme import Scheme
from s3lightning.history.staleness import Ledger, Score
from s3lightning.history.storage import Estimate, Place, Storage
from s3lightning.history.sweep import Stage
from s3lightning.sampling import GroupSampler, Needs, Sampler, Source
from s3lightning.sampling.partitioning import Partitioning


class Model(Protocol):
    """What computes rows: a backbone that a scheme walks, or somebody's module under hooks.

    Attributes:
        module: What holds the weights.
        network: What a scheme declares its tables for. Its ``site_widths`` are those of the
            *sites*, the places at which nodes have just heard from their neighbours.
        needs: What its batches must hold.
    """

    module: nn.Module
    network: Any
    needs: Needs

    def footprint(self, scheme: Scheme, narrow_tables: bool) -> Footprint:
        """How many numbers it keeps."""

    def place(self, source: Source, storage: Storage) -> None:
        """Get ready to compute the rows of the source's shard."""

    def sweep(self, tables: Sequence[Tensor], stage: Stage) -> tuple[Any, Tensor]:
        """Compute every site exactly, and overwrite the tables, of which there may be none.

        Returns:
            What evaluation reads, and how far each stored row moved, ``[tables, rows]``.
        """


@dataclass(frozen=True)
class Placement:
    """Where a model computes, and what the user said about memory."""

    device: torch.device
    place: Place = "auto"
    table_dtype: torch.dtype | None = None
    overlap_transfers: bool = False


@dataclass(frozen=True)
class Training:
    """What an engine needs if it is to train, and not only to evaluate."""

    scheme: Scheme
    score: Score
    sampler: Sampler


M = TypeVar("M", bound=Model)


class Engine(Generic[M]):
    """Owns the shard, the memory plan, the tables, their staleness and whether they are fresh.

    A front end says when: :meth:`start` once; then in each epoch :meth:`begin_epoch`,
    :meth:`begin_step` before every step, and :meth:`end_epoch`. It needs no Trainer.

    Args:
        model: What computes rows.
        dataset: The graph.
        partitioning: Its partition, which may be re-sampled between epochs.
        placement: The device, and where tables may live.
        training: None if the model is only evaluated, which needs no tables.
        precision: The context in which to sweep.

    Attributes:
        scheme: The given scheme, or the plain one if the sampler's batches need no history.
        ledger: What the sweeps have measured.
    """

    storage: Storage
    source: Source

    def __init__(
        self,
        model: M,
        dataset: NodeDataset,
        partitioning: Partitioning,
        placement: Placement,
        training: Training | None = None,
        precision: Callable[[], AbstractContextManager] = nullcontext,
    ):
        self.model: M = model
        self.dataset, self.partitioning = dataset, partitioning
        self.placement, self._training, self._precision = placement, training, precision
        self.scheme = Scheme() if training is None else _usable_scheme(training, model.needs)
        self.ledger = Ledger(None if training is None else training.score)
        self._owner = partitioning.layout.owner
        self.shard = self._shard()
        self._exact: tuple[Any, Tensor] | None = None  # With a checksum of its weights.
        self._has_stepped = False
        self._average = Average(model.module) if self.scheme.averages else None

    # The memory plan

    def estimate(self) -> Estimate:
        """What this rank will need. Nothing large is allocated to find out."""
        model, scheme, edges = self.model, self.scheme, self.dataset.graph.adjacency("sum")
        network, dtype, narrow = model.network, model.needs.dtype, self.placement.table_dtype
        widths = scheme.table_widths(network) + scheme.extra_widths(network)
        table_bytes = sum(widths) * (narrow or dtype).itemsize
        step = None
        if self._training is not None:
            groups = self.partitioning.draw(0)[0][rank()]
            step = self._training.sampler.step_size(edges, groups, model.needs.num_layers)
            if not scheme.has_halo and (model.needs.sums_features or self._stores_encoded):
                step = step._replace(halo=0)
        estimate = estimate_memory(
            model.module,
            model.footprint(scheme, narrow is not None),
            table_bytes + sum(scheme.derived_widths(network)) * dtype.itemsize,
            self.shard.num_rows,
            int(self.shard.select(edges.row_sizes).sum()),
            step,
            self.placement.device,
            dtype,
            self.shard.nodes is not None and isinstance(model.needs.normalization, str),
        )
        summed = max(widths, default=0)  # One layer's at a time, unless steps read them.
        if not scheme.has_halo:
            summed = sum(widths) + self._stores_encoded * network.encoder_channels
        return replace(estimate, sums=self.shard.num_rows * summed * dtype.itemsize)

    def plan(self, estimate: Estimate) -> Storage:
        """Where things will live, or an :class:`InputError` if they do not fit."""
        where = self.placement
        return Storage.choose(
            estimate, where.device, where.place, where.table_dtype, where.overlap_transfers
        )

    # When

    def start(self, state: dict[str, Any] | None = None, say: Callable = lambda line: None) -> None:
        """``say`` the memory plan, take up a :meth:`state_dict`, and fill the tables."""
        self.storage = self.plan(estimate := self.estimate())
        say(f"Memory estimate: {estimate}; storage: {self.storage.place} ({self.storage.device}).")
        state = state or {}
        self.ledger.for_resample = state.get("resample_scores")
        if self._average is not None and state.get("average"):
            self._average.load_state_dict(state["average"])
        self._place(state.get("extra_tables"))

    def begin_epoch(self) -> None:
        """Move to this rank's new nodes, if a re-sample has changed them."""
        if not torch.equal(owner := self.partitioning.layout.owner, self._owner):
            kept = self.collect_extra_tables()
            self._owner = owner
            self.shard = self._shard()
            self._place(kept)

    def begin_step(self) -> None:
        """Note that the weights, and perhaps the tables, are about to change."""
        if not self._has_stepped:
            self.ledger.begin_epoch(self.scheme.tables)
        if self._average is not None:
            self._average.begin_step()
        self._exact, self._has_stepped = None, True

    def end_epoch(self, epoch: int, loss: float = 0.0) -> None:
        """Make the tables exact and measure them, unless no step has been taken since they were.

        Raises:
            DivergenceError: The epoch's ``loss`` or the tables are no longer finite.
        """
        if not self._has_stepped:
            return
        self._has_stepped = False
        if self._average is not None:
            self._average.end_epoch()
        self.ledger.record(self.scheme.tables, self.refresh()[1], self.shard)
        if not math.isfinite(loss + float(self.ledger.as_read.sum())):
            advice = "Lower the learning rate (--model.lr), or set gradient_clip_val."
            if self.placement.table_dtype == torch.float16:
                advice = f"A table may have overflowed. {_WIDER_TABLES} Failing that: {advice}"
            raise DivergenceError(
                f"Training diverged in epoch {epoch}: the loss or the embeddings are no longer "
                f"finite. {advice}"
            )

    def refresh(self) -> tuple[Any, Tensor]:
        """Sweep, making the tables exact. Returns what :meth:`Model.sweep` does."""
        for table in self.scheme.extra_tables:
            self.shard.exchange(table)
        with self._precision():
            exact, staleness = self.model.sweep(self.scheme.tables, self.scheme.stage)
            _refuse_overflow(self.scheme.tables)
            self.scheme.observe()
        self._exact = exact, checksum(self.model.module)
        return exact, staleness

    def exact(self) -> Any:
        """What evaluation reads: the last sweep's, or a new one's that changes no table.

        The last is out of date in mid-epoch, or when a callback has swapped in averaged weights.
        """
        if self._exact is not None and self._exact[1].equal(checksum(self.model.module)):
            return self._exact[0]
        with self._precision():
            return self.model.sweep((), self.scheme.stage)[0]

    # Checkpoints

    def state_dict(self, resumable: bool = True) -> dict[str, Any]:
        """What a sweep cannot rebuild, for any number of ranks. Every rank must call this."""
        return {
            "extra_tables": self.collect_extra_tables() if resumable else [],
            "resample_scores": self.ledger.for_resample,
            "average": self._average.state_dict() if self._average and resumable else None,
        }

    def collect_extra_tables(self) -> list[Tensor]:
        """The tables that only training writes, for the whole graph."""
        self.storage.settle()
        return [self.shard.collect(table).cpu() for table in self.scheme.extra_tables]

    def _shard(self) -> Shard:
        edges, order = self.dataset.graph.adjacency("sum"), self.partitioning.order
        if num_ranks() > 1:
            return RankShard(order, self._owner, edges, self.placement.device)
        sampler = self._training and self._training.sampler
        follows_parts = not sampler or (isinstance(sampler, GroupSampler) and sampler.reads_history)
        # The place has no say, since the order decides which rows a dropout mask meets.
        if follows_parts and is_worth_ordering(edges):
            return OrderedShard(order, len(order), len(order))
        return Shard(order)

    @property
    def _stores_encoded(self) -> bool:
        """Whether steps leave out even the encoder's halo, whose features are read at random."""
        if self.scheme.has_halo or self.model.network.encoder is None:
            return False
        has_tables = bool(self.scheme.table_widths(self.model.network))
        return has_tables and is_worth_ordering(self.dataset.graph.adjacency("sum"))

    def _place(self, extra_tables: list[Tensor] | None) -> None:
        dataset, model = self.dataset, self.model
        needs = replace(model.needs, edges=self.scheme.edges, device=self.storage.home)
        needs, seed = replace(needs, stores_encoded=self._stores_encoded), self.partitioning.seed
        self.source = Source(dataset.graph, dataset.train_mask, self.shard, needs, seed)
        self._exact = None
        store.set_aside()  # Most of what loading, partitioning and placing read is not read again.
        model.place(self.source, self.storage)
        store.set_aside()
        if self._training is None:
            return
        self._training.sampler.setup(self.source)
        self.scheme.allocate(model.network, self.source, self.storage)
        for table, kept in zip(self.scheme.extra_tables, extra_tables or (), strict=False):
            table.copy_(self.shard.select(kept))
        self.refresh()


@torch.no_grad()
def checksum(module: nn.Module) -> Tensor:
    """Two numbers for each parameter and buffer, which change when it does."""
    tensors = filter(_is_plain, (*module.parameters(), *module.buffers()))
    numbers = [number for tensor in tensors for number in (tensor.sum(), tensor.norm())]
    return torch.stack(numbers) if numbers else torch.empty(0)


def _is_plain(tensor: Tensor) -> bool:
    is_dense = not nn.parameter.is_lazy(tensor) and tensor.layout == torch.strided
    return is_dense and tensor.is_floating_point()


def _usable_scheme(training: Training, needs: Needs) -> Scheme:
    scheme, sampler = training.scheme, training.sampler
    is_plain = scheme.serves_relations and sampler.serves_relations
    if isinstance(needs.normalization, tuple) and not is_plain:
        raise InputError(
            f"{type(scheme if sampler.serves_relations else sampler).__name__} cannot keep "
            "relations apart. Use the scheme DriftFit, DriftSum or GAS, with the sampler "
            "Stratified, Clusters or FullBatch; or choose another backbone, such as ResGNN."
        )
    if scheme.edges not in sampler.edges:
        raise InputError(
            f"The sampler {type(sampler).__name__} does not make the batches that the scheme "
            f"{type(scheme).__name__} needs. History schemes go with --data.sampler Stratified "
            "or Clusters; for a baseline, use its file in configs/overlays."
        )
    return scheme if sampler.reads_history else Scheme()


_WIDER_TABLES = "Set table_dtype (--model.table_dtype) to bfloat16 or float32."


def _refuse_overflow(tables: Sequence[Tensor]) -> None:
    for table in tables:
        if table.dtype == torch.float16 and any(end.isinf() for end in table.aminmax()):
            raise InputError(f"The embeddings are too large for a float16 table. {_WIDER_TABLES}")
