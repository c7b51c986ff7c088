"""Sparing a layer the halo rows of its output, which are replaced or ignored anyway."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from torch_geometric.data import Data
from torch_geometric.nn import GINConv, GraphConv, MessagePassing, SAGEConv

from s3lightning.plugin.degrees import edges_into, is_dense


def hook_bipartite(stack: ExitStack, layer: MessagePassing, batch: Data) -> None:
    """Until ``stack`` closes, have a layer compute only the owned rows, if that is known to work.

    A halo is often several times as large as its batch, so this saves most of the dense work.
    """
    is_known = type(layer) in (SAGEConv, GINConv, GraphConv) and not vars(layer).get("project")
    if is_known and not layer._forward_hooks and batch.num_owned > 1:  # BatchNorm needs two rows.
        hook = partial(_narrow, batch.num_owned)
        stack.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))


def _narrow(num_owned: int, layer: Any, args: tuple, kwargs: dict[str, Any]) -> tuple | None:
    if kwargs or len(args) != 2:
        return None
    x, edges = args
    if not (is_dense(x) and is_dense(edges) and x.dim() == 2):
        return None
    return ((x, x[:num_owned]), edges[:, edges_into(edges, num_owned)]), kwargs
