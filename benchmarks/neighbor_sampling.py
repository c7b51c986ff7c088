"""The rival: GraphSAGE with DGL GraphBolt's neighbour sampling, on the CPU.

`time_to_accuracy.py` runs this in DGL's own environment, on an .npz that lists every edge which is
to be used. It prints a line of JSON for each epoch.

The settings are those of DGL's GraphSAGE example for OGB. In the rival's favour, it gets LABOR,
the faster of GraphBolt's samplers; PyG's initialisation, since DGL's starts at thrice the loss; and
an exact inference that multiplies slices of the adjacency, with no loader.
"""

import argparse
import json
import math
import time
from itertools import pairwise

import dgl
import dgl.graphbolt as gb
import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from dgl.nn import SAGEConv

FAN_OUTS = [5, 10, 15]  # From the outermost hop.
HIDDEN, DROPOUT, RATE, BATCH_SIZE = 256, 0.5, 0.003, 1024
ROWS_AT_ONCE = 16384
PATIENCE_IN_STEPS = 30  # With few labels, a few epochs would end the run before it had begun.


def load(path):
    with np.load(path) as arrays:
        x, y, (sources, targets) = arrays["x"], arrays["y"], arrays["edge_index"]
        splits = [np.flatnonzero(arrays[f"{name}_mask"]) for name in ("train", "val", "test")]
    edges = scipy.sparse.csr_matrix((np.ones(len(sources)), (targets, sources)), (len(x), len(x)))
    indptr, indices = edges.indptr.astype(np.int64), edges.indices.astype(np.int64)
    return map(torch.from_numpy, (indptr, indices, x, y, *splits))


def make_loader(indptr, indices, x, y, train):
    graph = gb.fused_csc_sampling_graph(indptr, indices.int())
    items = gb.ItemSet((train.int(), y[train]), names=("seeds", "labels"))
    store = gb.BasicFeatureStore({("node", None, "x"): gb.TorchBasedFeature(x)})
    seeds = gb.ItemSampler(items, batch_size=BATCH_SIZE, shuffle=True)
    return gb.DataLoader(seeds.sample_layer_neighbor(graph, FAN_OUTS).fetch_feature(store, ["x"]))


def train_epoch(convs, loader, optimizer):
    for batch in loader:
        h, labels = batch.node_features["x"], batch.labels
        for conv, block in zip(convs, batch.blocks, strict=True):
            h = conv(block, h)
            h = h if conv is convs[-1] else F.dropout(h.relu_(), DROPOUT)
        loss = F.cross_entropy if labels.dim() == 1 else F.binary_cross_entropy_with_logits
        optimizer.zero_grad()
        loss(h, labels).backward()
        optimizer.step()


@torch.no_grad()
def infer(convs, indptr, indices, h):
    """Every node's exact logits, a layer at a time."""
    for conv in convs:
        weight, out = conv.fc_neigh.weight, torch.empty(len(h), conv.fc_neigh.out_features)
        narrows = weight.size(0) < weight.size(1)
        source = F.linear(h, weight) if narrows else h
        for start in range(0, len(h), ROWS_AT_ONCE):
            stop = min(start + ROWS_AT_ONCE, len(h))
            starts, columns = indptr[start : stop + 1], indices[indptr[start] : indptr[stop]]
            shape, ones = (stop - start, len(h)), torch.ones(len(columns))
            edges = torch.sparse_csr_tensor(starts - starts[0], columns, ones, shape)
            mean, rows = torch.sparse.mm(edges, source, "mean"), out[start:stop]
            torch.addmm(conv.fc_self.bias, h[start:stop], conv.fc_self.weight.T, out=rows)
            rows.add_(mean) if narrows else rows.addmm_(mean, weight.T)
        h = out if conv is convs[-1] else out.relu_()
    return h


def score(logits, labels):
    """Accuracy, or micro-F1 for several labels."""
    if labels.dim() == 1:
        return float((logits.argmax(dim=1) == labels).float().mean())
    return float(2 * labels[logits > 0].sum() / (labels.sum() + (logits > 0).sum()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("npz")
    parser.add_argument("patience", type=int, help="stop after so many epochs without a new best")
    parser.add_argument("seed", type=int)
    args = parser.parse_args()
    for seed in torch.manual_seed, dgl.seed, gb.seed:
        seed(args.seed)
    dgl.utils.set_num_threads(torch.get_num_threads())

    start = time.perf_counter()
    indptr, indices, x, y, train, val, test = load(args.npz)
    loader = make_loader(indptr, indices, x, y, train)
    widths = x.size(1), HIDDEN, HIDDEN, int(y.max()) + 1 if y.dim() == 1 else y.size(1)
    convs = torch.nn.ModuleList(SAGEConv(i, o, "mean") for i, o in pairwise(widths))
    for part in convs.modules():
        if isinstance(part, torch.nn.Linear):
            part.reset_parameters()
    optimizer = torch.optim.Adam(convs.parameters(), RATE)
    start_up, scores = time.perf_counter() - start, [-1]
    patience = max(args.patience, PATIENCE_IN_STEPS / math.ceil(len(train) / BATCH_SIZE))
    while len(scores) - np.argmax(scores) <= patience:
        start = time.perf_counter()
        train_epoch(convs, loader, optimizer)
        logits = infer(convs, indptr, indices, x)
        row = {"val": score(logits[val], y[val]), "test": score(logits[test], y[test])}
        row["seconds"] = time.perf_counter() - start
        scores.append(row["val"])
        print(json.dumps(row | {"start_up": start_up}), flush=True)


if __name__ == "__main__":
    main()
