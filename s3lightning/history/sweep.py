"""The exact pass over the whole graph, a layer at a time and a chunk of nodes at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from s3lightning import store
from s3lightning.backbones import Backbone, Layer, SplitLayer
from s3lightning.graph import Block, Rows
from s3lightning.graph.passes import row_ranges, rows_in
from s3lightning.graph.shard import num_ranks
from s3lightning.history.features import cheapest_form
from s3lightning.history.storage import Storage
from s3lightning.ops.csr import CSR
from s3lightning.ops.relations import Pairs, rows_into
from s3lightning.ops.rows import put_rows, sum_rows, swap_rows, take, take_rows
from s3lightning.ops.sparse import sparse_product
from s3lightning.ops.streamed import streamed_product
from s3lightning.sampling import Source

T = TypeVar("T")
Stage = Literal["linear", "output"]
"""What a table holds: a layer's output before its activation, or after it."""

# Elements per chunk: small enough to stay in a CPU's cache, large enough to keep a GPU busy.
_CPU_CHUNK, _DEVICE_CHUNK = 1 << 22, 1 << 26
_EDGES_PER_ROW = 16  # This many edges count as one more row.


class Swept(NamedTuple):
    """The result of a sweep. With several ranks, only owned nodes' entries mean anything.

    Attributes:
        logits: ``[rows, classes]``.
        embeddings: What the last layer, or the decoder if there is one, was given. A sweep that
            refreshes tables does not keep the decoder's input.
        staleness: ``[tables, rows]``, how far each stored row was from the one that replaced it.
    """

    logits: Tensor
    embeddings: Tensor | CSR | None
    staleness: Tensor


class Sweep:
    """Computes what a full batch would, within the memory of one chunk.

    Args:
        backbone: The network.
        x: The whole graph's features, dense or sparse CSR.
        source: The edges, and the nodes that this process holds.
        storage: Where to keep intermediate layers.

    Attributes:
        encoded: The encoder's output when tables were last refreshed, if steps read that.
    """

    def __init__(self, backbone: Backbone, x: Tensor, source: Source, storage: Storage):
        shard, adjacency = source.shard, source.placed_adjacency
        self.backbone = backbone
        self.source, self.shard, self.storage = source, shard, storage
        self.dtype = source.needs.dtype
        features = backbone.precompute(cheapest_form(x), source.whole_adjacency)
        self.features = storage.keep(features, self.dtype, shard.nodes)
        widths = [*backbone.site_widths, backbone.encoder_channels, backbone.out_channels]
        elements = _CPU_CHUNK if storage.device.type == "cpu" else _DEVICE_CHUNK
        row_per_edge = storage.place != "device" or any(x.edge_channels for x in backbone.layers)
        if storage.device.type != "cpu" and row_per_edge:  # Gathered or computed, they must fit.
            elements //= _EDGES_PER_ROW // 2
            widths += [self.features.size(1)] if isinstance(self.features, Tensor) else []
        self._chunk_rows = max(elements // max(widths), 1)
        owned = shard.owned.to(storage.home)
        cost = (adjacency.row_sizes[owned].long() + _EDGES_PER_ROW).cumsum(0)
        sizes = (cost // (self._chunk_rows * _EDGES_PER_ROW)).unique_consecutive(return_counts=True)
        is_ordered = shard.nodes is not None
        self._chunks = [
            _Chunk(adjacency, nodes, storage, is_ordered)
            for nodes in owned.split(sizes[1].tolist())
        ]
        self.encoded: Tensor | None = None
        # Entries with ids are not sorted, and so cannot follow a table as it streams by.
        self._streams = storage.place == "disk" and adjacency.ids is None
        self._kept_sums: dict[Tensor, Tensor | None] = {}  # By table; None until they are taken.

    @cached_property
    def aggregated_features(self) -> Tensor | None:
        """Â X, where the first layer can start from it: it never changes."""
        backbone = self.backbone
        if backbone.encoder is not None or isinstance(self.features, CSR):
            return None
        if not isinstance(backbone.layers[0], SplitLayer) or self.source.adjacency.relations:
            return None
        out = self._sums_of(self.features)
        self.shard.exchange(out)
        return out

    @torch.no_grad()
    def sum_outside(self, block: Block, table: Tensor) -> Tensor:
        """``block.outside @ table``, for a table as the last sweep left it.

        On disk it is what the block's own edges leave of that sweep's sums, so that a step reads
        no other group's rows.
        """
        assert block.outside is not None
        if table not in self._kept_sums or not block.complete:
            return sum_rows(block.outside, table)
        inside = block.aggregate(Rows(block.targets, block.halo).map(partial(take_rows, table)))
        return take_rows(self._sums_of(table), block.targets).sub_(inside)

    def read_soon(self, nodes: Tensor, tables: Sequence[Tensor]) -> None:
        """On disk, start reading all that a step without a halo will want for these nodes."""
        if self.shard.nodes is not None:
            first = self.features, vars(self).get("aggregated_features"), self.encoded
            wanted = *first, *tables, *self._kept_sums.values()
            self.storage.read_soon([matrix for matrix in wanted if torch.is_tensor(matrix)], nodes)

    @torch.no_grad()
    def run(self, tables: Sequence[Tensor | None] = (), stage: Stage = "output") -> Swept:
        """Evaluate the network, and refresh ``tables``.

        Args:
            tables: One for each of the first layers, or None for a layer that has none.
            stage: What they hold.
        """
        backbone, staleness = self.backbone, []
        self.shard.share(backbone.buffers())
        needs, decoder = self.source.needs, backbone.decoder
        with evaluating(backbone):
            initial, embeddings = None, None
            h = self.features
            stores_encoded = bool(tables) and needs.stores_encoded
            if backbone.encoder is not None:
                into = self.encoded if stores_encoded else None
                h = initial = self._map_rows(backbone.encoder, h, backbone.takes_sparse, into)
            self.encoded = initial if stores_encoded else self.encoded
            if tables and self._streams and needs.edges == "labelled":
                self._kept_sums = {t: None for t in (*tables, self.encoded) if t is not None}
            for index, layer in enumerate(backbone.layers):
                table = tables[index] if index < len(tables) else None
                embeddings, then = h, None
                if (
                    tables
                    and decoder is not None
                    and len(tables) <= index == len(backbone.layers) - 1
                ):
                    embeddings, then, decoder = None, decoder, None
                h, distances = self._run_layer(layer, h, initial, table, stage, then)
                if table is not None:
                    staleness.append(distances)
                    self.shard.exchange(table)
                if h is not table and index + 1 < len(backbone.layers):
                    self.shard.exchange(h)
                self.storage.settle()
            if decoder is not None:
                embeddings, h = h, self._map_rows(decoder, h)
        assert isinstance(h, Tensor)
        none = torch.zeros(0, self.shard.num_rows, device=self.storage.home)
        return Swept(h, embeddings, torch.stack(staleness) if staleness else none)

    def _run_layer(
        self,
        layer: Layer,
        source: Tensor | CSR,
        initial: Tensor | None,
        table: Tensor | None,
        stage: Stage,
        decoder: nn.Module | None,
    ) -> tuple[Tensor, Tensor]:
        # A narrower table would make the layers above it inexact, so it is not read back.
        in_place = table is not None and stage == "output" and table.dtype == self.dtype
        width = layer.out_channels if decoder is None else self.backbone.out_channels
        out = table if table is not None and in_place else self._scratch(width)
        distances = torch.zeros(self.shard.num_rows, device=self.storage.home)
        convolve = self._convolution(layer, source)
        for chunk in self._chunks:
            nodes = chunk.nodes
            root = take(source, nodes, sparse=layer.takes_sparse) if layer.needs_root else None
            z = convolve(chunk, root, None if initial is None else take_rows(initial, nodes))
            h = layer.activation(z, root)
            if table is not None:
                moved = swap_rows(table, nodes, z if stage == "linear" else h).to(distances)
                distances.index_copy_(0, nodes.to(distances.device), moved)
            if not in_place:
                put_rows(out, nodes, h if decoder is None else decoder(h))
        return out, distances

    def _convolution(
        self, layer: Layer, source: Tensor | CSR
    ) -> Callable[["_Chunk", Any, Tensor | None], Tensor]:
        """The cheapest way to get a chunk's output before activation."""
        sums = self.aggregated_features if source is self.features else None

        def whole(chunk: _Chunk, root: Any, initial: Tensor | None) -> Tensor:
            block = chunk.block
            x = Rows(root, take(source, block.halo, sparse=layer.takes_sparse))
            if root is None:
                x = x._replace(own=take(source, chunk.nodes, sparse=layer.takes_sparse))
            return layer.convolve(block, x, initial)

        if not isinstance(layer, SplitLayer) or (
            isinstance(source, CSR) and not layer.takes_sparse
        ):
            return whole
        has_sums = sums is not None or source in self._kept_sums
        projects = not has_sums and layer.projects_first(source, 1, extra_rows=0)
        summed = self._map_rows(layer.project, source) if projects else source
        assert isinstance(summed, Tensor)
        if sums is None and self._streams:
            sums = self._sums_of(summed)

        def staged(chunk: _Chunk, root: Any, initial: Tensor | None) -> Tensor:
            aggregate = chunk.aggregate(summed) if sums is None else take_rows(sums, chunk.nodes)
            if projects:
                return layer.transform_projected(aggregate, root, initial)
            return layer.transform(aggregate, root, initial, chunk.pairs)

        return staged

    def _sums_of(self, matrix: Tensor) -> Tensor:
        """The owned rows of ``Â @ matrix``. On disk, the matrix is only ever read in order."""
        if (out := self._kept_sums.get(matrix)) is not None:
            return out
        out = self._scratch(matrix.size(1))
        if not self._streams:
            for chunk in self._chunks:
                put_rows(out, chunk.nodes, chunk.aggregate(matrix))
            return out
        edges, count = self.source.adjacency, len(self.shard.owned)
        entry_bytes = edges.indices.element_size() + edges.values.element_size()
        costs = edges.indptr[: count + 1].long().numpy() * entry_bytes
        costs += np.arange(count + 1) * out[0].nbytes
        for rows in row_ranges(costs, 2 * store.working_bytes() // num_ranks()):
            window = torch.from_numpy(np.empty_like(out[rows].numpy()))  # NumPy's has huge pages.
            streamed_product(edges, rows, matrix, window)
            out[rows] = window
            del window
        if matrix in self._kept_sums:
            self._kept_sums[matrix] = out
        return out

    def _map_rows(
        self,
        function: Callable[[Any], Tensor],
        source: Tensor | CSR,
        sparse: bool = True,
        out: Tensor | None = None,
    ) -> Tensor:
        """Apply a row-wise function to every held node."""
        device = self.storage.device
        for start in range(0, self.shard.num_rows, self._chunk_rows):
            stop = min(start + self._chunk_rows, self.shard.num_rows)
            if isinstance(source, CSR):
                rows = function(take(source, torch.arange(start, stop, device=device), 0, sparse))
            else:
                # Features mapped from an .npz can start at any byte, which BLAS does not expect.
                unaligned = source.data_ptr() % source.element_size() > 0
                rows = function(source[start:stop].to(device, copy=unaligned))
            out = self._scratch(rows.size(1)) if out is None else out
            out[start:stop] = rows
        assert out is not None
        return out

    def _scratch(self, width: int) -> Tensor:
        return self.storage.empty(self.shard.num_rows, width, self.dtype)


class _Chunk:
    """Some nodes and the edges into them, kept beside the adjacency and moved when used."""

    def __init__(self, adjacency: CSR, nodes: Tensor, storage: Storage, is_run: bool):
        self._adjacency, self._nodes, self._device = adjacency, nodes, storage.device
        self._is_run, self._keeps = is_run and not adjacency.relations, storage.place != "disk"
        self._kept: dict[Callable, Any] = {}

    @property
    def nodes(self) -> Tensor:
        return self._nodes.to(self._device)

    @property
    def _rows(self) -> CSR:
        return self._cut(_run_of if self._is_run else rows_into)

    @property
    def block(self) -> Block:
        return self._cut(Block.of).to(self._device)

    @property
    def pairs(self) -> Pairs | None:
        relations = self._adjacency.relations and self._rows.relations
        return relations and relations.to(self._device).pairs

    def _cut(self, how: Callable[[CSR, Tensor], T]) -> T:
        """Cut the edges in some way: once, unless they may not fit in memory."""
        cut = self._kept.get(how) or how(self._adjacency, self._nodes)
        if self._keeps:
            self._kept[how] = cut
        return cut

    def aggregate(self, table: Tensor) -> Tensor:
        """The nodes' rows of ``Â @ table``. Nothing is gathered if the table is on the device."""
        if table.device == self._device:
            return sparse_product((self._rows, table))
        block = self.block
        return block.aggregate(Rows(block.targets, block.halo).map(lambda n: take_rows(table, n)))


def _run_of(adjacency: CSR, nodes: Tensor) -> CSR:
    return rows_in(adjacency, slice(int(nodes[0]), int(nodes[-1]) + 1))


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put a module in evaluation mode for a while."""
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True
