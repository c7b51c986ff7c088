"""Cutting named values, such as a ``Data``'s attributes, so that they mean the same in a batch."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from s3lightning.datasets.outline import entries_of, is_data, is_sparse
from s3lightning.datasets.splits import SPLIT_NAMES, words_of
from s3lightning.graph import Graph
from s3lightning.ops.csr import select_rows
from s3lightning.sampling.edges import Cut, Edges

Cutter = Callable[[Any, Cut], Any]
"""Gives a value's share of a batch."""

_LIST_WORDS = {"idx", "idxs", "index", "indices", "id", "ids", "mask", "set", "split", "splits"}
_NODE_WORDS = {"node", "nodes", "nid", "nids", "labeled", "labelled", "unlabeled", "unlabelled"}


class Attributes:
    """Tells by their shapes and names which values are about a graph's nodes or edges.

    Args:
        values: The values, by name. Dictionaries and ``Data`` among them are looked into.
        edges: The whole graph.
        within: The name of what holds them.

    Attributes:
        cutters: For each value that differs from batch to batch.
        splits: The names of those that choose nodes: masks, lists of nodes, and their companions.
        unclear: The names of other values that could be lists of nodes.
    """

    def __init__(self, values: Mapping[Any, Any], edges: Edges, within: str = ""):
        self.cutters: dict[Any, Cutter] = {}
        self.splits: set[Any] = set()
        self.unclear: set[Any] = set()
        self._edges = edges
        words = {name: words_of(f"{within} {name}") for name in values}
        lists = {
            name: _Listed(value, edges.num_nodes)
            for name, value in values.items()
            if self._lists_nodes(value, words[name])
        }
        for name, value in values.items():
            split = words[name] & SPLIT_NAMES
            companions = (
                n for n in lists if split & words[n] and _shape(value)[:1] == lists[n].shape
            )
            if name in lists:
                self.cutters[name] = lists[name].positions
            elif (companion := next(companions, None)) is not None:
                self.cutters[name] = lists[companion].entries
            else:
                self._classify(name, value, words[name])
                continue
            self.splits.add(name)

    def cut(self, values: Mapping[Any, Any], cut: Cut) -> dict[Any, Any]:
        """The values that differ in a batch."""
        return {name: cutter(values[name], cut) for name, cutter in self.cutters.items()}

    def _classify(self, name: Any, value: Any, words: set[str]) -> None:
        shape, edge_index = _shape(value), self._edges.edge_index
        nodes, count = self._edges.num_nodes, edge_index.size(1)
        if type(value) is dict or is_data(value):
            inner = Attributes(value if type(value) is dict else value.to_dict(), self._edges, name)
            if inner.cutters:
                self.cutters[name] = inner._cut_copy
            if inner.splits and not is_data(value):
                self.splits.add(name)
            if inner.unclear and not inner.cutters:
                self.unclear.add(name)
        elif len(shape) == 2 == shape[0] and _is_integer(value) and self._are_ids(value):
            if edge_index.equal(_as_ids(value)):
                self.cutters[name] = _renumbered
            else:
                self.unclear.add(name)
        elif shape == (nodes, nodes) and "adj" in words and is_sparse(value):
            if (adjacency := _Adjacency(value, self._edges)).fits:
                self.cutters[name] = adjacency
            else:
                self.unclear.add(name)
        elif count in shape and (nodes not in shape or words & {"edge", "e"}):
            self.cutters[name] = partial(_edge_rows, shape.index(count))
        elif nodes in shape:
            is_flags = str(getattr(value, "dtype", "")).endswith("bool")
            is_mask = words & {"mask", "masks"} or (is_flags and words & SPLIT_NAMES)
            self.cutters[name] = partial(_mask if is_mask else _rows, shape.index(nodes))
            if is_mask:
                self.splits.add(name)
        elif name == "num_nodes" and type(value) is int and value == nodes:
            self.cutters[name] = lambda value, cut: len(cut.n_id)
        elif _is_integer(value) and _as_ids(value).numel() > 1 and self._are_ids(value):
            self.unclear.add(name)

    def _cut_copy(self, values: Any, cut: Cut) -> Any:
        out = copy.copy(values)
        out.update(self.cut(values, cut))
        return out

    def _lists_nodes(self, value: Any, words: set[str]) -> bool:
        rest = words - SPLIT_NAMES
        names_split = rest != words and (not rest or rest & _LIST_WORDS)
        names_nodes = words & _NODE_WORDS and "num" not in words
        if not (names_split or names_nodes) or len(_shape(value)) != 1 or not _is_integer(value):
            return False
        is_column = len(value) == self._edges.num_nodes and not (
            names_split and _as_ids(value).max() > 1
        )
        return not is_column and self._are_ids(value)

    def _are_ids(self, value: Any) -> bool:
        ids = _as_ids(value)
        return bool(((ids >= 0) & (ids < self._edges.num_nodes)).all())


def edge_cutters(values: Mapping[str, Any]) -> dict[str, Cutter]:
    """For the values of a relation between types, none of which is about nodes."""
    count = values["edge_index"].size(1)
    shapes = {name: _shape(value) for name, value in values.items() if not is_sparse(value)}
    dims = {name: shape.index(count) for name, shape in shapes.items() if count in shape}
    cutters: dict[str, Cutter] = {name: partial(_edge_rows, dim) for name, dim in dims.items()}
    return cutters | {"edge_index": _renumbered}


class _Listed:
    """A list of nodes, of which a batch keeps those that it marks, in the list's order."""

    def __init__(self, nodes: Any, num_nodes: int):
        ids = _as_ids(nodes)
        self.shape = (len(ids),)
        self._places = Graph(num_nodes, ids.expand(2, -1)).adjacency("listed")

    def positions(self, nodes: Any, cut: Cut) -> Any:
        """Their rows in the batch."""
        return _like(nodes, self._found(cut)[1])

    def entries(self, values: Any, cut: Cut) -> Any:
        """Their entries of a list that goes with this one, as ``train_y`` with ``train_idx``."""
        return _taken(values, self._found(cut)[0], 0)

    def _found(self, cut: Cut) -> tuple[Tensor, Tensor]:
        found = self._places.select_rows(cut.n_id[: cut.num_marked])
        assert found.ids is not None
        places, order = found.ids.long().sort()
        return places, found.entry_rows()[order]


class _Adjacency:
    """A sparse matrix with a row for each target: a value for some edges, and for some nodes.

    Attributes:
        fits: Whether it has no other entries.
    """

    def __init__(self, matrix: Any, edges: Edges):
        (sources, targets), values = entries_of(matrix)
        size, is_loop = edges.num_nodes, sources == targets
        listed = edges.edge_index[0].long() * size + edges.edge_index[1]
        ordered, order = listed.sort(stable=True)
        keys = (sources * size + targets)[~is_loop]
        self.fits = bool(torch.isin(keys, listed).all())
        if not self.fits:
            return
        self._values = values
        self._of_edge, self._of_node = torch.full((len(listed),), -1), torch.full((size,), -1)
        self._of_edge[order[torch.searchsorted(ordered, keys)]] = (~is_loop).nonzero()[:, 0]
        self._of_node[sources[is_loop]] = is_loop.nonzero()[:, 0]

    def __call__(self, matrix: Any, cut: Cut) -> Any:
        size, entries = len(cut.n_id), torch.cat([self._of_edge[cut.e_id], self._of_node[cut.n_id]])
        ends = torch.cat([cut.edge_index.flip(0), torch.arange(size).expand(2, -1)], dim=1)
        ends, values = ends[:, entries >= 0], self._values[entries[entries >= 0]]
        shape = size, size, *values.shape[1:]
        out = torch.sparse_coo_tensor(ends, values, shape, check_invariants=False).coalesce()
        if isinstance(matrix, Tensor):
            return out.to_sparse(layout=matrix.layout).to(matrix.device)
        return matrix.from_torch_sparse_coo_tensor(out, matrix.has_value()).to(matrix.device())


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, Tensor | np.ndarray):
        return () if isinstance(value, Tensor) and is_lazy(value) else tuple(value.shape)
    if isinstance(value, list | tuple | range):
        return (len(value),)
    return tuple(value.sizes()) if is_sparse(value) else ()


def _is_integer(value: Any) -> bool:
    if isinstance(value, Tensor | np.ndarray):
        return not is_sparse(value) and str(value.dtype).endswith(("int32", "int64"))
    is_sequence = isinstance(value, list | tuple | range) and len(value) > 0
    return is_sequence and all(type(item) is int or isinstance(item, np.integer) for item in value)


def _as_ids(value: Any) -> Tensor:
    return torch.as_tensor(value).cpu().long()


def _like(value: Any, ids: Tensor) -> Any:
    if isinstance(value, Tensor):
        return ids.to(value.device, value.dtype, non_blocking=True)
    return ids.numpy() if isinstance(value, np.ndarray) else ids.tolist()


def _renumbered(edge_index: Any, cut: Cut) -> Any:
    return _like(edge_index, cut.edge_index.clone())


def _edge_rows(dim: int, value: Any, cut: Cut) -> Any:
    return _taken(value, cut.e_id, dim)


def _rows(dim: int, value: Any, cut: Cut) -> Any:
    return _taken(value, cut.n_id, dim)


def _mask(dim: int, value: Any, cut: Cut) -> Any:
    mask = _rows(dim, value, cut)
    if isinstance(mask, list):
        return [marked and row < cut.num_marked for row, marked in enumerate(mask)]
    mask.swapaxes(0, dim)[cut.num_marked :] = False
    return mask


def _taken(values: Any, ids: Tensor, dim: int) -> Any:
    if isinstance(values, np.ndarray):
        return values.take(ids.numpy(), axis=dim)
    if not isinstance(values, Tensor):
        return [values[i] for i in ids.tolist()]
    if values.is_sparse_csr:
        return select_rows(values.cpu(), ids).to(values.device)
    return values.index_select(dim, ids.to(values.device, non_blocking=True))
