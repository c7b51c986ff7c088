"""A typed ``NodeDataset`` as a PyG ``HeteroData``."""

import copy
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from s3lightning.datasets.features import from_tensor, to_tensor
from s3lightning.features.groups import GroupEncoder
from s3lightning.graph.listing import spans_of

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def to_hetero(dataset: Any, y: Tensor) -> "HeteroData":
    """The user's own ``HeteroData``, or else one with these labels; either has the masks."""
    data = _built(dataset, y) if dataset.original is None else copy.copy(dataset.original)
    for key in ("train_mask", "val_mask", "test_mask"):
        data[dataset.predicted_type][key] = getattr(dataset, key)[: dataset.num_predicted]
    return data


def block_of(x: Tensor, encoder: GroupEncoder, group: str, rows: slice) -> Tensor:
    """The features that belong to one type or relation, which has these ``rows`` of ``x``."""
    return to_tensor(from_tensor(x)[rows, spans_of(encoder.widths)[group]])


def _built(dataset: Any, y: Tensor) -> "HeteroData":
    """Stock layers need an ``x`` for every type, and a relation for each way that messages go."""
    from torch_geometric.data import HeteroData

    data, listing, encoder = HeteroData(), dataset.graph.listing, dataset.encoder
    nodes = listing.node_spans
    for name, rows in nodes.items():
        if not isinstance(encoder, GroupEncoder):
            data[name].x = dataset.x[rows]
        elif name in encoder.widths:
            data[name].x = block_of(dataset.x, encoder, name, rows).to_dense().contiguous()
        else:
            data[name].x = torch.ones(listing.types[name], 1, dtype=dataset.x.dtype)
    data[dataset.predicted_type].y = y[: dataset.num_predicted]
    for name, rows in listing.edge_spans.items():
        source, _, target = ends = tuple(name.split("."))
        starts = torch.tensor([[nodes[source].start], [nodes[target].start]])
        data[ends].edge_index = listing.edge_index[:, rows] - starts
        if listing.weight is not None:
            data[ends].edge_weight = listing.weight[rows]
        if listing.features is not None and (own := dataset.edge_encoder) and name in own.widths:
            data[ends].edge_attr = block_of(listing.features, own, name, rows).to_dense()
    given = dict(data.edge_items()) if listing.direction != "given" else {}
    for (source, relation, target), store in given.items():
        flipped = store.edge_index.flip(0)
        back = [own.edge_index for ends, own in given.items() if ends[::2] == (target, source)]
        if not any(_are_same_edges(flipped, edges) for edges in back):
            reverse = data[target, f"rev_{relation}", source]
            reverse.update(store.to_dict() | {"edge_index": flipped})
    return data


def _are_same_edges(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.equal(
        *((edges[0] << 32 | edges[1]).sort().values for edges in (first, second))
    )
