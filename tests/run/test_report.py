"""What fit ends with, checked against scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from torch_geometric.data import Data

from s3lightning import S3DataModule, cli
from s3lightning.history.sweep import Sweep
from s3lightning.run import baselines
from s3lightning.run.baselines import baseline_scores
from tests.run.offline_wandb import read_run
from tests.run.support import (
    NUM_NODES,
    assert_same,
    fit,
    fit_args,
    load,
    read_metrics,
    read_summary,
    reuse,
    write_graph,
)

ON = "--report=true"


def task_on(x, y):
    """Of every five nodes, three train, one validates and one tests."""
    role = torch.arange(len(y)) % 5
    masks = {"train_mask": role < 3, "val_mask": role == 3, "test_mask": role == 4}
    return S3DataModule(Data(x=x, y=y, edge_index=torch.tensor([[0], [1]]), **masks)).task


def scores_of(task, metric="acc"):
    return baseline_scores(task, metric, task.dataset.test_mask)


def test_fit_writes_the_predictions_that_it_scored_and_trains_as_without(tmp_path, capsys):
    run = fit(tmp_path, ON, "--trainer.max_epochs=6")

    printed, summary = capsys.readouterr().out, read_summary(run)
    table = pd.read_csv(run / "predictions.csv")
    train, test = (table[table.split == split] for split in ("train", "test"))
    assert table.label.tolist() == np.load(tmp_path / "tiny.npz")["y"].tolist()
    assert metrics.accuracy_score(test.label, test.prediction) == pytest.approx(summary["test"])
    commonest = test.label.eq(train.label.mode()[0]).mean()
    assert summary["baselines"]["constant"] == pytest.approx(commonest)
    assert all(f"{score:.4f}" in printed for score in summary["baselines"].values())
    assert printed.startswith((run / "notes.txt").read_text(encoding="utf-8"))
    assert table.equals(pd.read_csv(reuse("predict", run, "best") / "predictions.csv"))
    plain = fit(tmp_path, "--trainer.max_epochs=6")
    assert_same(load(plain, "last")["state_dict"], load(run, "last")["state_dict"])


def test_one_sweep_serves_the_test_and_the_report(tmp_path, monkeypatch):
    sweeps, run = [], Sweep.run
    monkeypatch.setattr(Sweep, "run", lambda *args: sweeps.append(args) or run(*args))
    fit(tmp_path, ON, "--model.backbone=GCN", "--trainer.max_epochs=2")
    assert len(sweeps) == 1 + 2 + 1  # Before training, after each epoch, and at the end.


@pytest.mark.parametrize(("rate", "warned"), [(0, True), (0.05, False)])
def test_a_model_that_is_no_better_than_the_baselines_is_called_that(
    tmp_path, capsys, rate, warned
):
    fit(tmp_path, ON, f"--model.lr={rate}", "--trainer.max_epochs=10")

    assert ("does NOT beat a model that ignores the graph" in capsys.readouterr().out) == warned


def test_predict_leaves_out_a_split_that_would_call_training_nodes_held_out(tmp_path):
    run = fit(tmp_path)
    graph = np.load(tmp_path / "tiny.npz")
    swapped = {"train_mask": graph["test_mask"], "test_mask": graph["train_mask"]}
    write_graph(tmp_path / "tiny.npz", **swapped)

    assert "split" not in pd.read_csv(reuse("predict", run, "best") / "predictions.csv")


@pytest.mark.parametrize(("targets", "metric"), [(1, "r2"), (1, "mae"), (2, "r2"), (2, "mae")])
def test_regression_is_reported_in_the_labels_units(tmp_path, targets, metric):
    noise = np.random.default_rng(0).normal(size=(NUM_NODES, targets))
    y = ((np.arange(NUM_NODES) % 3)[:, None] + 0.1 * noise) * [500, 0.01][:targets] + 7
    write_graph(tmp_path / "tiny.npz", y=y.squeeze())
    options = [f"--model.metric={metric}", "--trainer.max_epochs=8", "--model.lr=0.1"]

    run = fit(tmp_path, ON, "--trainer.logger=true", *options)

    oracle = {"r2": metrics.r2_score, "mae": metrics.mean_absolute_error}[metric]
    summary, table = read_summary(run), pd.read_parquet(run / "predictions.parquet")
    predicted, test = table.filter(like="prediction").to_numpy(), table.split == "test"
    np.testing.assert_allclose(table.filter(like="label"), y, rtol=1e-6)
    assert summary["test"] == pytest.approx(oracle(y[test], predicted[test]), rel=1e-3)
    mean = np.broadcast_to(y[table.split == "train"].mean(axis=0), y[test].shape)
    assert summary["baselines"]["constant"] == pytest.approx(oracle(y[test], mean), rel=1e-2)
    best = {"r2": max, "mae": min}[metric](row[f"val/{metric}"] for row in read_metrics(run))
    logged = read_run(run).summary
    assert summary["val"] == best == pytest.approx(logged[f"best/val/{metric}"])
    assert logged[f"baselines/constant/test/{metric}"] == summary["baselines"]["constant"]
    again = pd.read_parquet(reuse("predict", run, "last", ON) / "predictions.parquet")
    assert list(again) == list(table)


def test_the_figure_and_the_predictions_go_to_wandb(tmp_path):
    run = cli.run_command(fit_args(tmp_path, ON, "--trainer.logger=true"))

    files = read_run(run).folder / "files" / "media"
    (image,), (table,) = files.glob("images/evaluation*"), files.glob("table/predictions*")
    assert image.read_bytes() == (run / "evaluation.png").read_bytes()
    logged, written = json.loads(table.read_text()), pd.read_csv(run / "predictions.csv")
    assert logged["columns"] == list(written)
    assert [row[0] for row in logged["data"]] == written.node[written.split == "test"].tolist()


def test_an_undefined_test_score_is_never_a_number(tmp_path, capsys):
    graph = np.load(write_graph(tmp_path / "tiny.npz"))
    write_graph(tmp_path / "tiny.npz", y=np.where(graph["test_mask"], 0, graph["y"] % 2))

    summary = read_summary(fit(tmp_path, ON, "--model.metric=auroc"))

    assert summary["test"] is summary["baselines"]["constant"] is None
    printed = capsys.readouterr().out
    assert "test/auroc undefined" in printed and "NOT beat" not in printed


@pytest.mark.parametrize("kind", ["unscaled", "sparse"])
def test_the_model_without_a_graph_is_as_good_as_logistic_regression(kind, monkeypatch):
    monkeypatch.setattr(baselines, "_MOST_SPARSE_COLUMNS", 100)
    monkeypatch.setattr(baselines, "_MOST_NODES", 300)  # so that it samples, and scores in chunks
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=2000)
    x = (rng.random((2000, 40)) < np.where(np.arange(40) % 4 == y[:, None], 0.3, 0.05)) * 1.0
    rare = np.eye(2000)[:, :500] if kind == "sparse" else np.empty((2000, 0))
    given = torch.tensor(np.hstack([rare, x]) * 1e4).float()
    task = task_on(given.to_sparse_csr() if kind == "sparse" else given, torch.tensor(y))
    state = torch.get_rng_state()

    score = scores_of(task)["features_only"]

    train, test = task.dataset.train_mask.numpy(), task.dataset.test_mask.numpy()
    assert score > LogisticRegression().fit(x[train], y[train]).score(x[test], y[test]) - 0.06
    assert torch.get_rng_state().equal(state)


def test_with_few_labels_and_weighted_words_it_is_as_good_too():
    rng = np.random.default_rng(0)
    y, telling = np.arange(3000) % 3, np.arange(500) < 60
    chances = np.where(telling & (np.arange(500) % 3 == y[:, None]), 0.16, 0.06)
    x = (rng.random((3000, 500)) < chances) * np.where(telling, 1, rng.uniform(0.1, 0.5, 500))
    role = np.digitize(np.arange(3000), [60, 560])
    masks = {f"{n}_mask": torch.tensor(role == i) for i, n in enumerate(("train", "val", "test"))}
    given = torch.tensor(x).float().to_sparse_csr()
    data = Data(given, torch.tensor([[0], [1]]), y=torch.tensor(y), **masks)

    score = scores_of(S3DataModule(data).task)["features_only"]

    oracle = LogisticRegression().fit(x[role == 0], y[role == 0])
    assert score > oracle.score(x[role == 2], y[role == 2]) - 0.01


def test_no_test_label_shapes_a_baseline():
    x = torch.randn(300, 4, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] + x[:, 1].sin() > 0.3).long()
    flipped = y.where(torch.arange(300) % 5 != 4, 1 - y)

    scores, opposite = scores_of(task_on(x, y)), scores_of(task_on(x, flipped))

    assert opposite == pytest.approx({name: 1 - score for name, score in scores.items()})


def test_features_that_were_made_from_the_edges_give_no_model_without_a_graph(tmp_path):
    task = S3DataModule(write_graph(tmp_path / "tiny.npz", x=None)).task

    assert list(scores_of(task)) == ["constant"]


def drawn(y, predicted):
    task_on(torch.eye(len(y), 2), y).draw(figure := Figure(), predicted, y)
    return figure.axes


def test_the_panels_for_two_classes_show_recall_confusion_and_both_curves():
    generator = torch.Generator().manual_seed(0)
    y = torch.randint(2, [200], generator=generator)
    chances = (torch.randn(200, 2, generator=generator) + torch.eye(2)[y]).softmax(dim=1)

    recall, confusion, roc, precision = drawn(y, chances)

    guesses = chances.argmax(dim=1)
    expected = metrics.recall_score(y, guesses, average=None)
    assert [bar.get_width() for bar in recall.patches] == pytest.approx(expected)
    counts = metrics.confusion_matrix(y, guesses)
    assert {t.get_position(): int(t.get_text()) for t in confusion.texts} == {
        (column, row): count for (row, column), count in np.ndenumerate(counts)
    }
    area = metrics.auc(*roc.lines[0].get_data())
    assert area == pytest.approx(metrics.roc_auc_score(y, chances[:, 1]))
    right, found, _ = metrics.precision_recall_curve(y, chances[:, 1])
    np.testing.assert_allclose(precision.lines[0].get_data(), [found[:-1], right[:-1]], rtol=1e-6)


def test_of_many_classes_the_commonest_are_drawn():
    y = torch.arange(600) % 60 % 36

    recall, confusion = drawn(y, torch.eye(36)[y.where(y != 0, 35)])

    assert [bar.get_width() for bar in recall.patches] == [0] + [1] * 23
    assert confusion.images[0].get_array()[0].tolist() == [0] * 24 + [1]


def test_several_labels_and_several_targets_have_their_panels():
    y = torch.rand(50, 3, generator=torch.Generator().manual_seed(0))

    recall, _, _ = drawn(y.round(), y.flip(0))
    *_, last = drawn(y, 2 * y)

    expected = metrics.recall_score(y.round(), y.flip(0).round(), average=None)
    assert [bar.get_width() for bar in recall.patches] == pytest.approx(expected)
    assert np.array_equal(last.collections[0].get_offsets(), y[:, 2:] * torch.tensor([1, 2]))
