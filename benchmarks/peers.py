"""One case trained by another implementation of GAS. `speed.py` runs this in a child process.

- `pyg`: GAS as anyone would write it with stock PyG layers. It is the stated baseline.
- `pygas`: rusty1s/pyg_autoscale, its own models and loaders, with its tables in host memory.
- `pygas-device`: the same with its tables on the GPU.

Both get our partition, so all sides train on batches of the same parts. The last line printed is
JSON: the seconds of each epoch, training plus the layer-wise sweep.
"""

import argparse
import json
import sys
import time
from functools import partial
from unittest import mock

import torch
import torch.nn.functional as F
from cases import CASES
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCN2Conv, GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from s3lightning.datasets import load_dataset
from s3lightning.partition import Partitioner


class PlainGAS(nn.Module):
    """GCN or GCNII with history tables. A batch's rows are its own nodes, then its halo."""

    def __init__(self, case, dataset):
        super().__init__()
        self.case, self.deep = case, case.backbone == "GCNII"
        width, depth = case.hidden_channels, case.num_layers
        if self.deep:
            self.encoder = nn.Linear(dataset.num_features, width)
            self.decoder = nn.Linear(width, dataset.num_classes)
            conv = partial(GCN2Conv, width, case.alpha, 0.5, shared_weights=case.shared_weights)
            convs = [conv(layer=i + 1, normalize=False) for i in range(depth)]
        else:
            widths = [dataset.num_features, *[width] * (depth - 1), dataset.num_classes]
            convs = [GCNConv(*widths[i : i + 2], normalize=False) for i in range(depth)]
        self.convs = nn.ModuleList(convs)
        norm = nn.BatchNorm1d if case.batch_norm else nn.Identity
        self.norms = nn.ModuleList(norm(width) for _ in convs)
        self.register_buffer("tables", torch.zeros(depth - 1, dataset.num_nodes, width))

    def drop(self, x):
        return F.dropout(x, self.case.dropout, self.training)

    def layer(self, i, x, initial, adjacency):
        if self.deep:
            return self.norms[i](self.convs[i](self.drop(x), initial, adjacency)).relu()
        z = self.convs[i](self.drop(x) if i else x, adjacency)
        return self.norms[i](z).relu() if i < len(self.tables) else z

    def forward(self, x, adjacency, nodes):
        size = adjacency.size(0)
        x = initial = self.encoder(x).relu() if self.deep else x
        for i in range(len(self.convs)):
            x = self.layer(i, x, initial, adjacency)
            if i < len(self.tables):
                self.tables[i, nodes[:size]] = x.detach()
                x = torch.cat([x, self.tables[i, nodes[size:]]])
        return self.decoder(self.drop(x)) if self.deep else x


def plain_pyg(case, dataset, parts, device):
    n, graph = dataset.num_nodes, dataset.graph
    (source, target), weight = gcn_norm(graph.edge_index.to(device), graph.edge_weight, n)
    target, order = target.sort(stable=True)
    source, weight = source[order], weight[order]
    x, parts = dataset.x.to_dense().to(device), parts.to(device)
    y, train_mask = dataset.y.to(device), dataset.train_mask.to(device)
    model = PlainGAS(case, dataset).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def batch_of(group):
        owned = torch.isin(parts, group.to(device))
        edges, read = owned[target], torch.zeros_like(owned)
        read[source[edges]] = True
        own = owned.nonzero()[:, 0]
        nodes = torch.cat([own, (read & ~owned).nonzero()[:, 0]])
        place = torch.empty(n, dtype=torch.long, device=device)
        place[nodes] = torch.arange(len(nodes), device=device)
        index = torch.stack([place[target[edges]], place[source[edges]]])
        adjacency = torch.sparse_coo_tensor(index, weight[edges], (len(own), len(nodes)))
        return adjacency.to_sparse_csr(), nodes, own

    fixed = [batch_of(g) for g in torch.arange(case.num_parts).split(case.parts_per_batch)]

    def epoch():
        model.train()
        for group in torch.randperm(case.num_parts).split(case.parts_per_batch):
            adjacency, nodes, own = fixed[group] if case.parts_per_batch == 1 else batch_of(group)
            step(optimizer, model(x[nodes], adjacency, nodes), y[own], train_mask[own])
        model.eval()
        with torch.no_grad():
            h = initial = model.encoder(x).relu() if model.deep else x
            for i, conv in enumerate(model.convs):
                last = i == len(model.tables)
                width = case.hidden_channels if model.deep else conv.out_channels
                out = x.new_empty(n, width) if last else model.tables[i]
                for adjacency, nodes, own in fixed:
                    root = initial[own] if model.deep else None
                    out[own] = model.layer(i, h[nodes], root, adjacency)
                h = out
            return model.decoder(h) if model.deep else h

    return epoch


class DirectPool:
    """Stands in for PyGAS's pool of CUDA transfers where nothing is transferred."""

    def __init__(self):
        self.waiting = []

    def async_pull(self, table, offset, count, index):
        self.waiting.append((table, int(offset), int(count), index))

    def synchronize_pull(self):
        table, offset, count, index = self.waiting.pop(0)
        return torch.cat([table[offset : offset + count], table[index.to(table.device)]])

    def async_push(self, rows, offset, count, table):
        table[int(offset) : int(offset) + int(count)] = rows

    def synchronize_push(self):
        pass

    free_pull = synchronize_push


def pygas(case, dataset, parts, device, tables_on_device=False):
    import torch_geometric_autoscale as gas
    from torch_sparse import SparseTensor

    n = dataset.num_nodes
    adjacency = SparseTensor.from_edge_index(dataset.graph.edge_index.flip(0), None, (n, n))
    data = Data(x=dataset.x.to_dense(), y=dataset.y, train_mask=dataset.train_mask, adj_t=adjacency)
    data = gas.permute(data, parts.argsort(stable=True), log=False)
    data.adj_t = data.adj_t.set_diag()
    if case.backbone != "GAT":
        data.adj_t = gcn_norm(data.adj_t, add_self_loops=False)
    starts = F.pad(parts.bincount().cumsum(0), (1, 0))
    training = gas.SubgraphLoader(data, starts, case.parts_per_batch, log=False, shuffle=True)
    sweeping = gas.EvalSubgraphLoader(data, starts, case.parts_per_batch, log=False)

    sizes = dataset.num_features, case.hidden_channels, dataset.num_classes
    options = {"drop_input": case.input_dropout, "batch_norm": case.batch_norm}
    if case.backbone == "GCNII":
        options |= {"alpha": case.alpha, "theta": 0.5, "shared_weights": case.shared_weights}
    if case.backbone == "GAT":
        sizes, options = (sizes[0], sizes[1] // 8, 8, sizes[2], 1), {}
        torch.Tensor.elu = F.elu  # Its sweep calls this method, which torch lacks.
    build = getattr(gas.models, case.backbone.replace("II", "2"))
    empty = torch.empty

    def unpinned(*size, pin_memory=False, **rest):
        return empty(*size, pin_memory=pin_memory and device.type == "cuda", **rest)

    with mock.patch("torch.empty", unpinned):
        model = build(
            *(n, *sizes, case.num_layers),
            dropout=case.dropout,
            **options,
            pool_size=2,
            buffer_size=max(len(batch.n_id) for batch in sweeping),
            device=device if tables_on_device else None,
        ).to(device)
        model._out  # noqa: B018 - allocated on first use
    transfers = model.pool
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def epoch():
        model.train()
        model.pool = transfers
        for batch, size, nodes, *spans in training:
            batch = batch.clone().to(device) if device.type == "cuda" else batch
            nodes = nodes.to(device) if tables_on_device else nodes
            logits = model(batch.x, batch.adj_t, size, nodes, *spans)
            step(optimizer, logits, batch.y[:size], batch.train_mask[:size])
        model.eval()
        model.pool = transfers or DirectPool()
        return model(loader=sweeping)

    return epoch


def step(optimizer, logits, y, mask):
    if mask.any():
        optimizer.zero_grad()
        F.cross_entropy(logits[mask], y[mask]).backward()
        optimizer.step()


PEERS = {"pyg": plain_pyg, "pygas": pygas, "pygas-device": partial(pygas, tables_on_device=True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("graph")
    parser.add_argument("epochs", type=int)
    parser.add_argument("device", type=torch.device)
    args = parser.parse_args()
    torch.manual_seed(0)
    case, dataset = CASES[args.case], load_dataset(args.graph)
    parts = Partitioner(dataset.graph).partition(case.num_parts, cache=True)
    epoch, seconds = PEERS[args.peer](case, dataset, parts, args.device), []
    for _ in range(args.epochs):
        start = time.perf_counter()
        predicted = epoch().argmax(dim=1).cpu()
        seconds.append(time.perf_counter() - start)
    if args.peer != "pyg":
        predicted = predicted[parts.argsort(stable=True).argsort()]
    accuracy = float(predicted.eq(dataset.y)[dataset.val_mask].float().mean())
    on_gpu = torch.cuda.max_memory_allocated() if args.device.type == "cuda" else 0
    json.dump({"seconds": seconds, "val": accuracy, "gpu_bytes": on_gpu}, sys.stdout)


if __name__ == "__main__":
    main()
