"""A graph's types of nodes and its relations, of which a plain graph has one each."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from s3lightning.graph.listing import spans_of
from s3lightning.sampling.edges import Cut, Edges

Key = Any
"""What PyG calls a type or a relation: a name, three names, or None in a plain graph."""


class Share(NamedTuple):
    """What a batch has of one type or relation. A relation's nodes are those of its target type.

    Attributes:
        cut: Its nodes and edges, numbered within their types.
        nodes: The same nodes, numbered as in the whole graph.
    """

    cut: Cut
    nodes: Tensor


class Types:
    """Types and relations as consecutive ranges of the graph's nodes and edges.

    Args:
        nodes: The size of each type, the predicted one first.
        relations: The edges of each relation, numbered within their types.

    Attributes:
        nodes: The ids of each type's nodes.
        relations: The ids of each relation's edges.
        edges: The edges of all relations.
        graphs: Each type as a graph of its own, without edges unless it is the only one.
    """

    def __init__(self, nodes: dict[Key, int], relations: dict[Key, Tensor]):
        self.nodes = _ranges(nodes)
        self.relations = _ranges({key: ends.size(1) for key, ends in relations.items()})
        self.is_plain = None in nodes
        self._shares: WeakKeyDictionary[Cut, dict[Key, Share]] = WeakKeyDictionary()
        if self.is_plain:
            self.edges = Edges(relations[None].long(), nodes[None])
            self.graphs: dict[Key, Edges] = {None: self.edges}
            return
        none = torch.empty(2, 0, dtype=torch.long)
        shifted = [
            ends + torch.tensor([[self.nodes[source].start], [self.nodes[target].start]])
            for (source, _, target), ends in relations.items()
        ]
        self.edges = Edges(torch.cat([none, *shifted], dim=1), sum(nodes.values()))
        self.graphs = {key: Edges(none, count) for key, count in nodes.items()}

    @property
    def predicted(self) -> Key:
        """The type that has the split."""
        return next(iter(self.nodes))

    def include(self, keys: tuple[Key, ...], nodes: Tensor) -> Tensor:
        """Which of some nodes have one of these types."""
        is_wanted = torch.tensor([key in keys for key in self.nodes])
        return is_wanted[_range_of(nodes, self.nodes)]

    def shares(self, cut: Cut) -> dict[Key, Share]:
        """A batch by type and by relation. Rows and edges keep their order."""
        if self.is_plain:
            return {None: Share(cut, cut.n_id)}
        if cut not in self._shares:
            self._shares[cut] = self._split(cut)
        return self._shares[cut]

    def _split(self, cut: Cut) -> dict[Key, Share]:
        size, none = len(cut.n_id) - cut.num_spare, cut.edge_index[:, :0]
        shares: dict[Key, Share] = {}
        # A row's place within its type. Every type has all the spare rows, counted from its end.
        places = torch.arange(len(cut.n_id)) - len(cut.n_id)
        for key, rows in _grouped(cut.n_id[:size], self.nodes).items():
            places[rows] = torch.arange(len(rows))
            nodes, spare = cut.n_id[rows], cut.n_id[size:][: cut.num_spare * len(self.nodes[key])]
            n_id = torch.cat([nodes - self.nodes[key].start, torch.zeros_like(spare)])
            owned, marked = (int((rows < end).sum()) for end in (cut.num_owned, cut.num_marked))
            own = Cut(n_id, none[0], none, owned, 0, marked, len(spare))
            shares[key] = Share(own, torch.cat([nodes, spare]))
        for key, edges in _grouped(cut.e_id, self.relations).items():
            source, (target, nodes) = shares[key[0]].cut, shares[key[2]]
            sizes = torch.tensor([[len(source.n_id)], [len(target.n_id)]])
            own = Cut(
                target.n_id,
                cut.e_id[edges] - self.relations[key].start,
                places[cut.edge_index[:, edges]] % sizes,
                target.num_owned,
                int((edges < cut.num_inner).sum()),
                target.num_marked,
                target.num_spare,
            )
            shares[key] = Share(own, nodes)
        return shares


def _ranges(sizes: dict[Key, int]) -> dict[Key, range]:
    return {key: range(span.start, span.stop) for key, span in spans_of(sizes).items()}


def _range_of(ids: Tensor, ranges: dict[Key, range]) -> Tensor:
    ends = torch.tensor([span.stop for span in ranges.values()], dtype=torch.long)
    return torch.bucketize(ids.contiguous(), ends, right=True)


def _grouped(ids: Tensor, ranges: dict[Key, range]) -> dict[Key, Tensor]:
    """The positions of the ids in each range, in order."""
    numbers = _range_of(ids, ranges)
    groups = numbers.argsort(stable=True).split(numbers.bincount(minlength=len(ranges)).tolist())
    return dict(zip(ranges, groups, strict=False))
