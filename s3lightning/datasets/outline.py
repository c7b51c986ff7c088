"""What is needed of a ``Data`` whose features, labels and split only its own model has to read."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from s3lightning.datasets.dataset import NodeDataset
from s3lightning.datasets.load import load_dataset
from s3lightning.datasets.splits import has_several, names_split
from s3lightning.errors import InputError


def outline_of(source: Any, objection: InputError, options: dict[str, Any]) -> NodeDataset:
    """Load the edges of a ``Data`` that was refused, with its split and labels if they will do.

    Args:
        source: What was refused.
        objection: Why. It stands for anything but PyG's graphs, and where options would change one.
        options: What ``load_dataset`` was given.
    """
    is_graph = is_data(source) or hasattr(type(source), "edge_items")
    if not is_graph or options.get("normalize") not in (None, "raw") or options.get("undirected"):
        raise objection
    data = copy.copy(source)
    bare, nodes, size = (_bare_plain if is_data(data) else _bare_typed)(data, objection)
    labels = nodes.get("y") if isinstance(nodes.get("y"), Tensor) else None
    splits = list(filter(names_split, nodes))
    if labels is not None and size not in labels.shape:
        raise InputError(
            f"y has shape {list(labels.shape)}, but there are {size:,} nodes. Give exactly one row "
            "for each node: histories do not serve labels of whole graphs or of links."
        )
    nodes.x, nodes.num_nodes = torch.zeros(size, 1), size
    attempts = [labels, None, torch.zeros(size, dtype=torch.long)]  # A split needs labels.
    if options.get("split_index") is None and any(has_several(nodes[key]) for key in splits):
        attempts = [None]
        for key in splits:
            del nodes[key]
    plain = {name: value for name, value in options.items() if name != "task"}
    for nodes.y in attempts:
        try:
            dataset = load_dataset(bare, **plain)
        except InputError as error:
            refusal = error
        else:
            return replace(dataset, original=data, objection=objection)
    raise refusal


def _bare_plain(data: Any, objection: InputError) -> tuple[Any, Any, int]:
    """A copy without weights, the store of its nodes, and their number. ``data`` gets edges."""
    adjacency = data.get("adj_t", data.get("adj"))
    if data.edge_index is None and is_sparse(adjacency):
        data.edge_index, size = entries_of(adjacency)[0], adjacency.size(0)
    elif data.edge_index is None:
        raise objection
    else:
        size = data.num_nodes
    bare = copy.copy(data)
    bare.edge_weight = None
    return bare, bare.node_stores[0], size


def _bare_typed(data: Any, objection: InputError) -> tuple[Any, Any, int]:
    """The same for a ``HeteroData``. Its predicted type is the one with a split, or with labels."""
    from torch_geometric.data import HeteroData

    bare, types = HeteroData(), dict(data.node_items())
    predicted = [name for name, store in types.items() if any(map(names_split, store))]
    predicted = predicted or [name for name, store in types.items() if "y" in store]
    is_whole = all("edge_index" in store for store in data.edge_stores)
    if len(predicted) != 1 or not is_whole or any(s.num_nodes is None for s in types.values()):
        raise objection
    nodes, own = bare[predicted[0]], types[predicted[0]]
    nodes.update({key: value for key, value in own.items() if key == "y" or names_split(key)})
    for name, store in types.items():
        bare[name].num_nodes = store.num_nodes
    for ends, store in data.edge_items():
        bare[ends].edge_index = store.edge_index
    return bare, nodes, own.num_nodes


def is_data(value: Any) -> bool:
    """Whether this is a PyG ``Data``, without importing PyG to find out."""
    return hasattr(type(value), "is_node_attr") and hasattr(type(value), "edge_stores")


def is_sparse(value: Any) -> bool:
    """Whether this is a sparse matrix of torch or of torch-sparse."""
    if isinstance(value, Tensor):
        return value.layout != torch.strided
    return hasattr(type(value), "to_torch_sparse_coo_tensor")


def entries_of(adj_t: Any) -> tuple[Tensor, Tensor]:
    """The ``edge_index`` and the values of a matrix with a row for each target."""
    matrix = adj_t if isinstance(adj_t, Tensor) else adj_t.to_torch_sparse_coo_tensor()
    matrix = matrix.detach().cpu().to_sparse_coo().coalesce()
    return matrix.indices().flip(0), matrix.values()
