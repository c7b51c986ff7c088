"""Time and memory on generated graphs, from the size of ogbn-arxiv to that of ogbn-products.

    python benchmarks/scale.py

Each graph is saved as an .npz and trained by `s3lightning fit`, with a re-sample after each
epoch. The epoch shown is the last, less its re-sample. Memory is the whole process's peak.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from cases import CASES
from measure import fit, in_child, print_row

# Nodes, mean degree, features, classes and the case. Batches are as large in the first two.
SIZES = {
    "arxiv": (169_343, 14, 128, 40, CASES["B"]),
    "10x": (1_693_430, 14, 128, 40, replace(CASES["B"], num_parts=640)),
    "products": (2_449_029, 53, 100, 47, CASES["D"]),
}


def save(path, *size):
    from s3lightning.datasets import generate_graph

    dataset = generate_graph(*size)
    np.savez(path, x=dataset.x, y=dataset.y, edge_index=dataset.graph.edge_index.int())
    return dataset.graph.num_edges


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--epochs", type=int, default=2)
    args, options = parser.parse_known_args()
    columns = "Edges", "Epoch (s)", "ns per edge", "Re-sample (s)", "Peak GiB", "Bytes per edge"
    print_row("Size", *columns, header=True)
    for name in args.sizes:
        *size, case = SIZES[name]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "graph.npz"
            edges = in_child(save, path, *size)
            rows, peak, _ = fit(
                path, args.epochs, [*case.options(), "--resample.every_n_epochs=1", *options]
            )
        resample = rows[-1]["partition/seconds"]
        epoch = rows[-1]["epoch_seconds"] - resample
        times = f"{epoch:.1f}", f"{epoch / edges * 1e9:.0f}", f"{resample:.2f}"
        print_row(name, f"{edges:,}", *times, f"{peak:.1f}", f"{peak * 2**30 / edges:.0f}")


if __name__ == "__main__":
    main()
