"""A graph as its user listed it: with types of nodes, relations, direction and edge features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Literal, Self

import torch
from torch import Tensor

from s3lightning.errors import InputError
from s3lightning.graph.assembly import listed
from s3lightning.graph.mirrors import digests
from s3lightning.ops.csr import CSR, select_rows
from s3lightning.ops.relations import Relations
from s3lightning.ops.threads import array

Direction = Literal["apart", "merged", "given"]
PLAIN_TYPE, PLAIN_RELATION = "node", "node.to.node"
DIRECTED_ROUTES = f"self:{PLAIN_TYPE}", f"in:{PLAIN_RELATION}", f"out:{PLAIN_RELATION}"


@dataclass(eq=False)
class Listing:
    """The listed edges, repeats included. A plain graph is the case of one type and one relation.

    A relational model names the *routes* along which it hears: ``self:TYPE`` for a node's own row,
    ``in:RELATION`` along a relation's edges, ``out:RELATION`` against them, or ``both:RELATION``.

    Attributes:
        edge_index: Sources and targets among all nodes, ``[2, num_edges]``, relation by relation.
        types: The number of nodes of each type, in the order of their ids. The first is predicted.
        relations: The number of edges of each ``source.name.target``, in the order of the list.
        weight: The edges' weights, if they have any.
        features: The edges' features, dense or sparse CSR, if they have any.
        direction: Whether a model may tell an edge's two ends apart, must not, or hears only
            along the edges.
        objection: Why the features could not be made, to be raised if a model wants them.
    """

    edge_index: Tensor
    types: dict[str, int]
    relations: dict[str, int]
    weight: Tensor | None = None
    features: Tensor | None = None
    direction: Direction = "apart"
    objection: InputError | None = field(default=None, repr=False)

    @classmethod
    def plain(
        cls,
        num_nodes: int,
        edge_index: Tensor,
        weight: Tensor | None = None,
        features: Tensor | None = None,
        direction: Direction = "apart",
    ) -> Self:
        """A graph with one type of node and one of edge."""
        counts = {PLAIN_TYPE: num_nodes}, {PLAIN_RELATION: edge_index.size(1)}
        return cls(edge_index, *counts, weight, features, direction)

    @property
    def is_typed(self) -> bool:
        """Whether there are several types of node, or several relations."""
        return len(self.types) > 1 or len(self.relations) > 1

    @property
    def num_features(self) -> int:
        """The number of features of an edge."""
        return 0 if self.features is None else self.features.size(1)

    @property
    def node_spans(self) -> dict[str, slice]:
        """The ids of each type."""
        return spans_of(self.types)

    @property
    def edge_spans(self) -> dict[str, slice]:
        """The positions of each relation's edges."""
        return spans_of(self.relations)

    @cached_property
    def routes(self) -> list[str]:
        """Every route that this graph offers. None repeats what another relation lists anyway."""
        spans = self.edge_spans.items()
        hashes = {name: digests(*array(self.edge_index[:, span])) for name, span in spans}
        routes = [f"self:{name}" for name in self.types]
        for name, (along, against) in hashes.items():
            source, _, target = ends_of(name)
            is_mirrored = any(pair[0] == against for key, pair in hashes.items() if key != name)
            is_mutual = along == against and self.features is None
            if self.direction == "given" or (is_mirrored and not is_mutual):
                routes.append(f"in:{name}")
            elif source == target and (self.direction == "merged" or is_mutual):
                routes.append(f"both:{name}")
            else:
                routes += [f"in:{name}", f"out:{name}"]
        return routes

    @property
    def has_direction(self) -> bool:
        """Whether some route runs against its edges."""
        return self.direction == "apart" and any(r.startswith("out:") for r in self.routes)

    def among(self, kept: Tensor) -> Self:
        """The subgraph of the nodes in a mask, in their order."""
        lasts = kept[self.edge_index].all(dim=0)
        ids = lasts.nonzero()[:, 0]
        return replace(
            self,
            edge_index=(kept.cumsum(0) - 1)[self.edge_index[:, ids]],
            types={name: int(kept[span].sum()) for name, span in self.node_spans.items()},
            relations={name: int(lasts[span].sum()) for name, span in self.edge_spans.items()},
            weight=None if self.weight is None else self.weight[ids],
            features=None if self.features is None else select_rows(self.features, ids),
        )

    def require_served_by(self, routes: Sequence[str], num_features: int) -> None:
        """Refuse a model that would be deaf to some nodes or edges, or lack edge features."""
        known = {route.partition(":")[2] for route in routes}
        present = (name for name, count in (self.types | self.relations).items() if count)
        if unknown := [name for name in present if name not in known]:
            raise InputError(
                f"The graph has {', '.join(unknown)}, but the model knows only {sorted(known)}. "
                "Leave those out, or train a model with routes=datamodule.routes."
            )
        if num_features and self.objection is not None:
            raise self.objection
        if num_features not in (0, self.num_features):
            raise InputError(
                f"The model reads {num_features} features of each edge, but the graph's edges have "
                f"{self.num_features}. Give it the edge features that it was trained with."
            )

    def along(self, route: str) -> tuple[Tensor, Tensor]:
        """A route's ``edge_index``, and each edge's position in the list.

        A node's edge to itself has the position after the last.
        """
        way, _, name = route.partition(":")
        span = (self.node_spans if way == "self" else self.edge_spans).get(name, slice(0, 0))
        ids = torch.arange(span.start, span.stop)
        if way == "self":
            return ids.expand(2, -1), torch.full_like(ids, self.edge_index.size(1))
        edges = self.edge_index[:, span].long()
        if way == "both" and (self.features is not None or len({*digests(*array(edges))}) > 1):
            return torch.cat([edges, edges.flip(0)], dim=1), ids.repeat(2)
        return edges.flip(0) if way == "out" else edges, ids

    def adjacency(self, routes: Sequence[str], dtype: torch.dtype) -> CSR:
        """The matrix of all the routes' edges, weighted so as to take a mean along each."""
        relations = Relations(len(routes), self.padded_features(dtype))
        edges, weights, ids = (
            torch.cat(pieces, dim=-1) for pieces in zip(*self._entries(routes, dtype), strict=True)
        )
        matrix = listed(array(edges), array(weights), sum(self.types.values()), dtype)
        return replace(matrix, ids=ids[matrix.ids], relations=relations)

    def padded_features(self, dtype: torch.dtype) -> Tensor | CSR | None:
        """The edges' features, and a row of zeros for a node's edge to itself."""
        if self.features is None:
            return None
        if not self.features.is_sparse_csr:
            return torch.nn.functional.pad(self.features.to(dtype), (0, 0, 0, 1))
        rows = CSR.from_torch(self.features)
        indptr = torch.cat([rows.indptr, rows.indptr[-1:]])
        return replace(rows, indptr=indptr, values=rows.values.to(dtype))

    def weights_of(self, ids: Tensor, dtype: torch.dtype) -> Tensor:
        """The weights at positions that :meth:`along` gave."""
        if self.weight is None:
            return torch.ones(len(ids), dtype=dtype)
        return torch.nn.functional.pad(self.weight.to(dtype), (0, 1), value=1)[ids]

    def _entries(
        self, routes: Sequence[str], dtype: torch.dtype
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each route's edges, their weights, and their ids as ``ops.relations`` reads them."""
        rows = 1 if self.features is None else self.edge_index.size(1) + 1
        kind = torch.int32 if rows * len(routes) < 2**31 else torch.int64
        for relation, (edges, numbers) in enumerate(map(self.along, routes)):
            weights = self.weights_of(numbers, dtype)
            totals = edges[1].bincount(weights).to(dtype)[edges[1]]
            ids = numbers % rows * len(routes) + relation
            yield edges.int(), weights / totals.where(totals > 0, 1), ids.to(kind)


def ends_of(relation: str) -> tuple[str, str, str]:
    """The source's type, the relation's own name and the target's type."""
    source, _, rest = relation.partition(".")
    name, _, target = rest.rpartition(".")
    return source, name, target


def spans_of(counts: Mapping[str, int]) -> dict[str, slice]:
    """The positions of named runs that follow one another."""
    stops = zip(counts.items(), accumulate(counts.values()), strict=True)
    return {name: slice(stop - count, stop) for (name, count), stop in stops}
