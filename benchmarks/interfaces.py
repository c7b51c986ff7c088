"""Every feature through the command line, Python and the plug-in, on one graph.

    python benchmarks/interfaces.py 5000        # a generated graph of so many nodes
    python benchmarks/interfaces.py GRAPH

Each cell is the seconds of a fit's last epoch and, in brackets, of all that is not an epoch:
loading, choosing a model, set-up, testing and writing files. Imports are left out, and METIS runs
only once for each number of parts. Python is `Trainer.fit` and `Trainer.test` with Lightning's
own logger and checkpoints.
"""

import argparse
import io
import logging
import tempfile
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from time import perf_counter

import lightning
import numpy as np
import pandas as pd
from measure import print_row, read_metrics
from plugin import Classifier, Stopwatch
from torch_geometric.nn import models

from s3lightning import S3Callback
from s3lightning.cli import run_command
from s3lightning.datasets import generate_graph, load_dataset
from s3lightning.run.options import Options

OVERLAYS = Path(__file__).parent.parent / "configs" / "overlays"
WIDTH, DEPTH = 64, 3
STOCK = ["GCN", "GraphSAGE", "GAT", "GIN"]
BASELINES = ["cluster_gcn", "graphsage", "fastgcn", "vrgcn", "graphsaint_walk", "sign"]
# Options of `fit`; and, where the plug-in has the feature, a PyG model and S3Callback's options.
FEATURES = {
    **{name: ([f"--model.backbone={name}"], (name, {})) for name in STOCK},
    **{name: ([f"--model.backbone={name}"], None) for name in ("GCNII", "APPNP", "PNA")},
    "GAS": (["--model.scheme=GAS"], ("GCN", {"drift_fit": False})),
    **{name: ([f"--model.scheme={name}"], None) for name in ("GraphFM", "LMC")},
    "Re-sampling": (["--resample.every_n_epochs=1"], ("GCN", {"every_n_epochs": 1})),
    "Disk storage": (["--model.storage=disk"], ("GCN", {"storage": "disk"})),
    "float16 tables": (["--model.table_dtype=float16"], ("GCN", {"table_dtype": "float16"})),
    "Edge dropout": (["--model.edge_dropout=0.3"], None),
    "Inductive": (["--data.inductive=true"], None),
    "ROC AUC": (["--model.metric=auroc", "--model.class_weights=balanced"], None),
    **{name: ([f"--config={OVERLAYS / name}.yaml"], None) for name in BASELINES},
}


def timed(call, *arguments):
    with redirect_stdout(io.StringIO()):
        start = perf_counter()
        result = call(*arguments)
        return perf_counter() - start, result


def by_command(options):
    return [row["epoch_seconds"] for row in read_metrics(run_command(["fit", *options]))]


def by_python(options, plugged=None):
    parsed = Options("fit", "", options)
    model, data, resample = parsed.model, parsed.datamodule, parsed.config_init.resample
    if plugged:
        name, settings = plugged
        gnn = getattr(models, name)(data.num_features, WIDTH, DEPTH, data.num_classes, 0.5)
        model, resample = Classifier(gnn), S3Callback(**settings)
    watch, given = Stopwatch("wall"), parsed.config.trainer
    trainer = lightning.Trainer(
        max_epochs=given.max_epochs,
        default_root_dir=given.default_root_dir,
        callbacks=[watch, resample],
        enable_progress_bar=False,
    )
    trainer.fit(model, data)
    (trainer.validate if plugged else trainer.test)(model, data)
    return np.diff(watch.starts)


def cell(fit, *arguments):
    total, epochs = timed(fit, *arguments)
    return f"{epochs[-1]:.2f} ({total - sum(epochs):.1f})"


def write_files(nodes, folder):
    """A generated graph in each format. Returns the paths."""
    dataset = generate_graph(nodes, avg_degree=20, num_features=48, num_classes=12, seed=1)
    ids = pd.Series(range(nodes)).map("n{:07}".format).to_numpy()
    source, target = dataset.graph.edge_index.numpy()
    columns = pd.DataFrame(dataset.x.numpy()).add_prefix("f")
    tables = {
        "nodes": columns.assign(id=ids, label=dataset.y.numpy()),
        "edges": pd.DataFrame({"source": ids[source], "target": ids[target]})[source < target],
    }
    for kind in "csv", "parquet":
        (folder / kind).mkdir()
        for name, table in tables.items():
            getattr(table, f"to_{kind}")(folder / kind / f"{name}.{kind}", index=False)
    np.savez(folder / "graph.npz", x=dataset.x, y=dataset.y, edge_index=dataset.graph.edge_index)
    return [folder / "graph.npz", folder / "csv", folder / "parquet"]


def time_commands(paths, options, epochs):
    print_row("Step", "Seconds", header=True)
    for path in paths:
        print_row(f"Loading {Path(path).name}", f"{timed(load_dataset, path)[0]:.2f}")
    _, run = timed(run_command, ["fit", *options])
    trained = [f"--config={run}/config.yaml", f"--ckpt_path={run}/checkpoints/last.ckpt"]
    for name, command in {
        "`inspect`": ["inspect", *options],
        "`test`": ["test", *trained],
        "`predict`, with embeddings": ["predict", *trained, "--embeddings=true"],
        "Resuming for an epoch": ["fit", *trained, f"--trainer.max_epochs={epochs + 1}"],
    }.items():
        print_row(name, f"{timed(run_command, command)[0]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", help="a number of nodes, or anything that --data.dataset takes")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--features", nargs="*", choices=FEATURES, default=list(FEATURES))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as folder:
        paths = write_files(int(args.graph), Path(folder)) if args.graph.isdigit() else [args.graph]
        common = [f"--data.dataset={paths[0]}", f"--trainer.default_root_dir={folder}"]
        common += [f"--trainer.max_epochs={args.epochs}", "--trainer.enable_progress_bar=false"]
        common += [f"--model.backbone.hidden_channels={WIDTH}"]
        common += [f"--model.backbone.num_layers={DEPTH}"]
        time_commands(paths, common, args.epochs)
        print()
        print_row("Feature", "Command line", "Python", "Plug-in", header=True)
        for name in args.features:
            own, plugged = FEATURES[name]
            options = own + common
            unchosen = ["--model.backbone=GCN", *common]  # The plug-in's user brings a model.
            plug_in = cell(by_python, unchosen, plugged) if plugged else ""
            print_row(name, cell(by_command, options), cell(by_python, options), plug_in)


if __name__ == "__main__":
    main()
