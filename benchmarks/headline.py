"""The headline tables: speed against PyGAS on the CPU and on a GPU, and start-up.

    python benchmarks/headline.py ogbn-arxiv

If PyGAS cannot be imported, plain PyG stands in for it. Case D runs on a generated graph of
ogbn-products' size. "Products" is the time inside our dense and sparse products, by torch's
profiler: an epoch that did nothing else would take that long.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path
from unittest import mock

import torch
from cases import CASES
from measure import in_child, print_row, run_child
from overheads import Training
from scale import SIZES, save
from speed import HAS_PYGAS, ours, theirs

from s3lightning.datasets import load_dataset
from s3lightning.history import GAS
from s3lightning.ops import sparse

HERE = Path(__file__).parent
PEER, *ON_DEVICE = ["pygas", "pygas-device"] if HAS_PYGAS else ["pyg"]
DENSE = "aten::mm", "aten::addmm", "aten::addmm_", "mkldnn::_linear_pointwise"


def product_seconds(case, graph):
    run = Training(load_dataset(graph), GAS(), CASES[case])
    run.epoch()
    marked = torch.profiler.record_function("sparse")(sparse._multiply)
    with mock.patch.object(sparse, "_multiply", marked), torch.profiler.profile() as profile:
        run.epoch()
    kinds = (kind for kind in profile.key_averages() if kind.key in (*DENSE, "sparse"))
    return sum(kind.self_cpu_time_total for kind in kinds) / 1e6


def beside(own, other, memory):
    peaks = ", ".join(f"{getattr(result, memory):.1f}" for result in (own, other))
    return f"{own.seconds:.3f}", f"{other.seconds:.3f}", f"{other.seconds / own.seconds:.1f}", peaks


def cpu_rows(graph, epochs):
    for case in "ABC":
        own, other = ours(case, graph, epochs, "cpu"), theirs(PEER, case, graph, epochs, "cpu")
        floor = in_child(product_seconds, case, graph)
        limit = f"{floor:.2f}", f"{other.seconds / floor:.1f}"
        print_row("CPU", case, *beside(own, other, "host_gib"), *limit)


def gpu_rows(graph, epochs, folder):
    rows = [("device", case) for case in "ABCD"] + [("host", "D")]
    graphs = dict.fromkeys("ABC", graph) | {"D": folder / "products.npz"}
    if has_gpu := torch.cuda.is_available():
        in_child(save, graphs["D"], *SIZES["products"][:-1])
    for place, case in rows:
        cells = ["not measured", *[""] * 3]
        if has_gpu:
            job = case, graphs[case], epochs, "cuda"
            modes = [PEER, *ON_DEVICE] if place == "device" else [PEER]
            fastest = min(theirs(mode, *job) for mode in modes)
            cells = beside(ours(*job, [f"--model.storage={place}"]), fastest, "gpu_gib")
        print_row(f"GPU, {place} storage", case, *cells, "", "")


def start_up_row(name, options, folder):
    with mock.patch.dict(os.environ, S3LIGHTNING_CACHE=tempfile.mkdtemp(dir=folder)):
        printed = [run_child([HERE / "startup.py", *options])[0] for _ in range(2)]
    print_row(name, *(re.search(r"after (\S+) s", text)[1] for text in printed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", help="ogbn-arxiv, or a file that holds it")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--root", default="data", help="where Cora is kept")
    args = parser.parse_args()
    columns = "s3lightning", PEER, "Ratio", "Peak GiB", "Products", "Limit of the ratio"
    print_row("Where", "Case", *columns, header=True)
    cpu_rows(args.graph, args.epochs)
    with tempfile.TemporaryDirectory() as folder:
        gpu_rows(args.graph, args.epochs, Path(folder))
        print()
        print_row("Seconds to the first step", "With METIS", "Partition cached", header=True)
        cora = [f"--config={HERE.parent}/configs/cora/gcn.yaml", f"--data.root={args.root}"]
        start_up_row("Cora", cora, folder)
        start_up_row("arxiv", [*CASES["A"].options(), f"--data.dataset={args.graph}"], folder)


if __name__ == "__main__":
    main()
