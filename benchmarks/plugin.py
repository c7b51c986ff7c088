"""An epoch of stock PyG models under S3Callback, against HistoryGNN's for the same network.

    python benchmarks/plugin.py [GRAPH.npz]

Both get the same batches, and their own default scheme. An epoch is the steps, the sweep and the
validation. Times are medians over the epochs after the first, which compiles the kernels.
"""

import argparse
import statistics
import time
from itertools import pairwise
from typing import Any

import lightning
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch_geometric.data import Data
from torch_geometric.nn import models
from torch_geometric.utils import to_undirected

from s3lightning import HistoryGNN, S3Callback, S3DataModule, backbones

MODELS = {"GCN": {}, "GraphSAGE": {}, "GAT": {"heads": 4}}
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


class Classifier(lightning.LightningModule):
    def __init__(self, gnn: torch.nn.Module):
        super().__init__()
        self.gnn = gnn

    def training_step(self, batch: Any) -> torch.Tensor:
        logits, mask = self.gnn(batch.x, batch.edge_index), batch.train_mask
        return cross_entropy(logits[mask], batch.y[mask])

    def validation_step(self, batch: Any) -> None:
        correct = (self.gnn(batch.x, batch.edge_index).argmax(dim=1) == batch.y)[batch.val_mask]
        self.log("val/acc", correct.float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.003)


class Stopwatch(lightning.Callback):
    """Notes when each epoch starts, and when the last ends."""

    def __init__(self, clock: str):
        self.starts: list[float] = []
        self._clock = CLOCKS[clock]

    def on_train_epoch_start(self, *_: Any) -> None:
        self.starts.append(self._clock())

    on_train_end = on_train_epoch_start


def generated(size: int) -> Data:
    """ogbn-arxiv's degree and widths. Four edges in five stay near their node."""
    torch.manual_seed(0)
    targets = torch.randint(size, (7 * size,))
    reach = torch.where(torch.rand(len(targets)) < 0.8, 100, size)
    sources = (targets + 1 + (torch.rand(len(targets)) * reach).long()) % size
    y = torch.arange(size) // 200 % 40
    x = torch.randn(size, 128) + one_hot(y, 128)
    return Data(x=x, y=y, edge_index=to_undirected(torch.stack([sources, targets])))


def measure(name: str, plugged: bool, data: S3DataModule, args: argparse.Namespace) -> float:
    """The seconds of an epoch."""
    lightning.seed_everything(0, verbose=False)
    options = MODELS[name] | {
        "in_channels": data.num_features,
        "out_channels": data.num_classes,
        "hidden_channels": args.hidden,
        "num_layers": args.layers,
        "dropout": 0.5,
    }
    callbacks: list[Any] = [watch := Stopwatch(args.clock)]
    model: lightning.LightningModule
    if plugged:
        model = Classifier(getattr(models, name)(**options))
        callbacks.append(S3Callback(every_n_epochs=None))
    else:  # PyG's GAT has all its heads in the last layer too.
        options |= {"output_heads": options["heads"]} if "heads" in options else {}
        model = HistoryGNN(getattr(backbones, name)(**options))
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=args.epochs, callbacks=callbacks, barebones=True
    )
    trainer.fit(model, datamodule=data)
    return statistics.median(end - start for start, end in pairwise(watch.starts[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graph", nargs="?", help="by default a generated one")
    parser.add_argument("--nodes", type=int, default=50_000, help="of the generated graph")
    parser.add_argument("--parts", type=int, default=24, help="HistoryGNN may repeat fewer")
    parser.add_argument("--hidden", type=int, default=256)
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=3, help="at least 2")
    parser.add_argument("--clock", choices=CLOCKS, default="wall")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()

    data = S3DataModule(args.graph or generated(args.nodes), num_parts=args.parts, seed=0)
    print("| Model | HistoryGNN (s) | Plug-in (s) | Ratio |\n|---|---|---|---|")
    for name in args.models:
        ours, plugged = (measure(name, way, data, args) for way in (False, True))
        print(f"| {name} | {ours:.2f} | {plugged:.2f} | {plugged / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
