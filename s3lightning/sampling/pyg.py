"""Batches as PyG ``Data`` or ``HeteroData``, laid out as ``NeighborLoader`` lays them out."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from s3lightning.datasets import NodeDataset
from s3lightning.datasets.outline import is_data, is_sparse
from s3lightning.datasets.splits import SPLITS, names_split
from s3lightning.errors import InputError
from s3lightning.graph.shard import num_ranks
from s3lightning.sampling.attributes import Attributes, edge_cutters
from s3lightning.sampling.base import Sampler
from s3lightning.sampling.clusters import Clusters, Stratified
from s3lightning.sampling.edges import Cut, Form
from s3lightning.sampling.feed import Loader, Split
from s3lightning.sampling.layout import Group
from s3lightning.sampling.types import Types

if TYPE_CHECKING:
    from torch_geometric.data import Data

_PLAIN = Form()
_UNCLEAR = (
    "`{0}` may list nodes, which have other numbers in a batch. If it is a plain list of them, "
    "name it `{0}_nodes`; if it holds edges, add them to edge_index with an edge_type; if neither, "
    "make it a float tensor."
)
_SPARSE = "A batch has no `{0}` for a relation, since it is sparse. Use the relation's edge_index."
_NO_SEEDS = (
    "`batch_size` and `input_id` need to know the nodes of the split. Give the Data one "
    "train_mask, val_mask and test_mask, or set split_index; or choose rows by your own masks."
)
_WITHOUT_SEEDS = dict.fromkeys(("batch_size", "input_id"), _NO_SEEDS)


class DataBatches:
    """Cuts a ``Data`` or a ``HeteroData`` into batches that keep all its attributes.

    A batch's rows are the ``batch_size`` owned nodes of the split, the rest of the ``num_owned``,
    then the halo, which no mask or list of nodes includes. So are the rows of each type, though
    only the predicted type has a split.

    Args:
        dataset: The whole graph.
        own_split: Whether the model chooses its nodes by masks of its own.

    Attributes:
        has_split: Whether the nodes of each split are known. If not, any node may be among them.
        types: The graph's types and relations.
        stores: The attributes of each.
        values: Those of the predicted type, which in a plain graph are all.
    """

    def __init__(self, dataset: NodeDataset, own_split: bool = False):
        self.dataset, self.num_nodes = dataset, dataset.num_nodes
        self._data = dataset.original or dataset.to_data()
        stores = (*self._data.node_stores, *self._data.edge_stores)
        self.stores = {store._key: _values_in(store) for store in stores}
        self.types = types = types_of(dataset, self._data)
        self.edges, self.values = types.edges, self.stores[types.predicted]
        if has_split := bool(dataset.train_mask.any()):
            count = len(types.nodes[types.predicted])
            self.values |= {f"{s}_mask": getattr(dataset, f"{s}_mask")[:count] for s in SPLITS}
        self.has_split = has_split and not own_split
        self._cutters = {key: edge_cutters(self.stores[key]) for key in types.relations if key}
        self._refused = {
            key: {name: _SPARSE.format(name) for name, v in values.items() if is_sparse(v)}
            for key, values in self.stores.items()
        }
        for key, graph in types.graphs.items():
            attributes = Attributes(self.stores[key], graph)
            self._cutters[key] = attributes.cutters
            self._refused[key] = {name: _UNCLEAR.format(name) for name in attributes.unclear}
        if not self.has_split and (own_split or any(map(names_split, self.values))):
            self._refused[types.predicted] |= _WITHOUT_SEEDS
        self._is_lazy = False
        self._kept: WeakKeyDictionary[Group, dict[tuple[Split, Form], Cut]] = WeakKeyDictionary()

    @property
    def num_features(self) -> int:
        """How many numbers ``x`` has for each node, on average."""
        features = (self.stores[key].get("x") for key in self.types.nodes)
        return sum(x.numel() for x in features if isinstance(x, Tensor)) // self.num_nodes

    def batch(self, group: Group, split: Split, form: Form = _PLAIN) -> "Data":
        """The batch that owns a group's nodes. It is new each time, so its user may change it."""
        kept = self._kept.setdefault(group, {})
        if (split, form) not in kept:
            kept[split, form] = self.edges.cut(self.split_first(group.nodes, split), form)
        return self.filled(kept[split, form], split)

    def filled(self, cut: Cut, split: Split, seeds: bool = True) -> "Data":
        """A cut with its attributes. Unless ``seeds``, its first rows need not be the split's."""
        from s3lightning.sampling.store import empty_batch, fill  # PyG takes seconds to import.

        count = int(self.members(split)[cut.n_id[: cut.num_owned]].sum())
        batch = empty_batch(self._data, cut, count)
        for key, share in self.types.shares(cut).items():
            own, whole, refused = share.cut, self.stores[key], self._refused[key]
            cutters = self._cutters[key].items()
            makers = {name: partial(cutter, whole[name], own) for name, cutter in cutters}
            later: dict[str, Callable] = {"x": makers.pop("x")} if self._is_lazy else {}
            values = whole | {name: make() for name, make in makers.items()}
            if key in self.types.relations:
                values.setdefault("e_id", own.e_id.clone())
            if key in self.types.nodes:
                values.setdefault("n_id", own.n_id.clone())
                values |= {"num_owned": own.num_owned, "num_nodes": len(own.n_id)}
            if key == self.types.predicted:
                values.setdefault("input_id", own.n_id[:count].clone())
                values["batch_size"] = count
                refused = refused if seeds else refused | _WITHOUT_SEEDS
            fill(batch, key, share, values, refused, later)
        return batch

    def members(self, split: str) -> Tensor:
        """Which nodes belong to a split, or may. All of the predicted type are predicted."""
        if split == "predict" or not self.has_split:
            return self._predicted
        return getattr(self.dataset, f"{split}_mask")

    @cached_property
    def _predicted(self) -> Tensor:
        members = torch.zeros(self.num_nodes, dtype=torch.bool)
        members[: len(self.types.nodes[self.types.predicted])] = True
        return members

    def split_first(self, nodes: Tensor, split: Split) -> Tensor:
        """Some nodes, with those of a split in front."""
        in_split = self.members(split)[nodes]
        return torch.cat([nodes[in_split], nodes[~in_split]])

    def lazily(self) -> "DataBatches":
        """The same batches, whose ``x`` is gathered only if it is read."""
        lazy = copy.copy(self)
        lazy._is_lazy = True
        return lazy

    def among(self, nodes: Tensor) -> "DataBatches":
        """The same graph, but for the edges that do not join two of ``nodes``."""
        thinned = copy.copy(self)
        thinned.edges, thinned._kept = self.edges.among(nodes), WeakKeyDictionary()
        return thinned

    # As the feed of a module with histories of its own

    def num_batches(self, num_groups: int) -> int:
        return num_groups

    def training(self, drawn: list[list[Group]], rng: np.random.Generator) -> Iterator["Data"]:
        return (self.batch(group, "train") for group in drawn[0])

    def evaluation(self, split: Split, groups: Callable[[], Sequence[Group]]) -> Loader["Data"]:
        """The batches of those groups that have a node of the split."""
        members = self.members(split)
        used = [group for group in groups() if members[group.nodes].any()]
        return Loader(len(used), lambda: (self.batch(group, split) for group in used))


def _values_in(store: Any) -> dict[str, Any]:
    values = {k: v.cpu() if isinstance(v, Tensor) else v for k, v in store.to_dict().items()}
    values.pop("ptr", None)  # That of a Batch.
    return values


def types_of(dataset: NodeDataset, data: Any = None) -> Types:
    """The types of a graph, with the relations of its ``data`` if that is given."""
    data = dataset.original if data is None else data
    listing = dataset.graph.listing
    if is_data(data) or (data is None and not listing.is_typed):
        edges = dataset.graph.edge_index if data is None else data.edge_index.cpu()
        return Types({None: dataset.num_nodes}, {None: edges})
    stores = [] if data is None else data.edge_stores
    return Types(dict(listing.types), {store._key: store.edge_index.cpu() for store in stores})


def require_plain_training(sampler: Sampler, inductive: bool) -> None:
    """Refuse what only :class:`HistoryGNN` can do."""
    if inductive or type(sampler) not in (Clusters, Stratified):
        raise InputError(
            "Only HistoryGNN can use inductive=True or a baseline's sampler: other models are "
            "trained and evaluated on the parts of one graph."
        )


def pyg_feed(dataset: NodeDataset, sampler: Sampler, inductive: bool) -> DataBatches:
    """The feed of a module with histories of its own."""
    require_plain_training(sampler, inductive)
    if num_ranks() > 1:
        raise InputError(
            "A module with histories of its own runs on one device, since processes would not "
            "share them. Set devices=1, or use S3Callback."
        )
    return DataBatches(dataset)
