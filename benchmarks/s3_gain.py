"""What weighing edges and re-sampling add to the default method, by the share of labelled nodes.

    python benchmarks/s3_gain.py GRAPH:0.01 GRAPH:0.04 GRAPH

A GraphSAGE 3x64 trains for 10 epochs. Variants that re-sample do so after epochs 2, 4 and 6. Cells
are the test accuracy of the best validation epoch, in percent: the mean and deviation over seeds.
The last variant is S3 with further sweeps, whenever a step finds its rows too stale.
"""

import argparse
import logging
import math
import tempfile
from pathlib import Path
from statistics import mean, stdev

import torch
from lightning.pytorch import Callback, Trainer
from measure import print_row
from time_to_accuracy import save

from s3lightning import HistoryGNN, ResampleCallback, S3DataModule
from s3lightning.backbones import GraphSAGE
from s3lightning.history import DriftSum

# The first partition, the options of re-sampling, and the staleness that calls for a sweep.
VARIANTS = {
    "METIS": ("metis", {"every_n_epochs": None}),
    "Weighted": ("auto", {"every_n_epochs": None}),
    "S3": ("auto", {}),
    "Shuffled": ("auto", {"control": "shuffled"}),
    "Unweighted": ("auto", {"control": "unweighted"}),
    "Random": ("auto", {"control": "random"}),
    "S3 and sweeps": ("auto", {}, 0.2),
}
QUIET = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"


class Measuring(DriftSum):
    """Notes the relative drift of the first table's rows, among those that reach a label."""

    def advance(self, step, index, x, z):
        if index == 0:
            stored = self.tables[0][step.batch.blocks[0].targets]
            self.moved = float((z.detach().relu() - stored).norm() / stored.norm())
        return super().advance(step, index, x, z)


class Scores(Callback):
    def __init__(self, too_stale):
        self.rows, self.sweeps, self.too_stale = [], 0, too_stale

    def on_train_batch_start(self, trainer, model, batch, index):
        if index and model.scheme.moved > self.too_stale:
            model.engine.refresh()
            self.sweeps += 1

    def on_train_epoch_end(self, trainer, model):
        dataset = trainer.datamodule.dataset
        right = (model.engine.shard.collect(model.engine.exact()).argmax(1) == dataset.y).float()
        self.rows.append([float(right[m].mean()) for m in (dataset.val_mask, dataset.test_mask)])


def accuracy(seed, data, partition, resampling, too_stale=math.inf):
    """The test accuracy, and the number of sweeps in mid-epoch."""
    torch.manual_seed(seed)
    model = HistoryGNN(GraphSAGE(data.num_features, data.num_classes, 64, 3), Measuring())
    scores = Scores(too_stale)
    callback = ResampleCallback(**{"every_n_epochs": 2, "max_times": 3} | resampling)
    trainer = Trainer(max_epochs=10, callbacks=[callback, scores], **dict.fromkeys(QUIET, False))
    trainer.fit(model, datamodule=data.with_recipe(partition=partition))
    return 100 * max(scores.rows, key=lambda row: row[0])[1], scores.sweeps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print_row("Case", *VARIANTS, "Further sweeps", header=True)
    for case in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            save(case, path := Path(folder) / "graph.npz")
            data = S3DataModule(path)
            runs = [[accuracy(s, data, *v) for s in range(args.seeds)] for v in VARIANTS.values()]
        scores = [[score for score, _ in run] for run in runs]
        cells = (f"{mean(each):.1f} ± {stdev(each):.1f}" for each in scores)
        print_row(Path(case).name, *cells, f"{mean(sweeps for _, sweeps in runs[-1]):.0f}")


if __name__ == "__main__":
    main()
