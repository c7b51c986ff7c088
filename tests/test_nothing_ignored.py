"""Through Python, what the user sets takes effect or is refused, and looking changes nothing."""

import subprocess
import sys

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from torch.testing import assert_close
from torch_geometric.data import Data

from s3lightning import HistoryGNN, S3DataModule
from s3lightning.backbones import GAT, GCN
from s3lightning.errors import DivergenceError, InputError
from s3lightning.history import GAS, LMC, DriftFit
from tests.fitting import fit
from tests.graphs import quiet_trainer, random_data
from tests.oracles import build, full_batch


def float_data(**options):
    return random_data(dtype=torch.float32, **options)


def gcn(kind=GCN, **options):
    torch.manual_seed(0)
    return HistoryGNN(kind(7, 3, 8), **options)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A checkpoint after two epochs, on 8 parts in 4 batches."""
    folder = tmp_path_factory.mktemp("saved")
    fit(float_data(), gcn(lr=0.02), max_epochs=2, callbacks=[ModelCheckpoint(folder, "last")])
    return folder / "last.ckpt"


@pytest.mark.parametrize("getter", ["staleness_scores", "resample_scores"])
def test_reading_scores_in_mid_epoch_changes_nothing(getter):
    reader = LambdaCallback(on_train_batch_end=lambda trainer, model, *_: getattr(model, getter)())

    watched, alone = fit(float_data(), callbacks=[reader]), fit(float_data())

    for name in "train/loss", "staleness/mean", "partition/cut_after":
        assert watched.column(name) == alone.column(name)
    assert_close(watched.model.state_dict(), alone.model.state_dict(), rtol=0, atol=0)


def test_an_epoch_that_is_cut_short_is_still_measured():
    run = fit(float_data(), max_steps=2)
    assert run.column("staleness/cut")[0] > 0 and run.column("staleness/mean")[0] > 0


@pytest.mark.parametrize("scheme", [GAS, DriftFit, LMC])
@pytest.mark.usefixtures("either_path")
def test_a_frozen_batch_norm_keeps_its_statistics_and_normalises_by_them(scheme):
    data = random_data()
    backbone = build("GCN", data, batch_norm=True)
    norms = [layer.activation.norm.eval() for layer in backbone.layers[:-1]]
    before = [norm.running_mean.clone() for norm in norms]
    logits = full_batch(backbone, data)[data.train_mask]

    run = fit(data, HistoryGNN(backbone, scheme(), lr=0), max_epochs=1)

    assert_close([norm.running_mean for norm in norms], before)
    if scheme is not LMC:  # whose halo is an estimate even so
        expected = torch.nn.functional.cross_entropy(logits, data.y[data.train_mask])
        assert run.column("train/loss") == pytest.approx([expected.item()], 1e-5)


@pytest.mark.parametrize("settings", [{"momentum": 0.6, "eps": 0.3}, {"momentum": None}])
@pytest.mark.usefixtures("either_path")
def test_a_norms_own_settings_hold(settings):
    activation, z = GCN(7, 3, 8, batch_norm=True).layers[0].activation, torch.randn(30, 8)
    vars(activation.norm).update(settings)
    stock = torch.nn.BatchNorm1d(8, **settings)

    assert_close(activation(z), stock(z).relu())
    assert_close(activation.norm.running_var, stock.running_var)


def test_a_loaded_model_applies_the_scaling_that_it_was_trained_with(tmp_path):
    data = float_data()
    data.x = data.x * 40 + 100
    run = fit(data, gcn(), {"normalize": "standardize"}, max_epochs=1)
    run.trainer.save_checkpoint(tmp_path / "model.ckpt")

    for model in run.model, HistoryGNN.load_from_checkpoint(tmp_path / "model.ckpt"):
        assert_close(model(S3DataModule(data)), run.model(run.datamodule))


def test_a_loaded_model_refuses_to_score_its_training_nodes(saved):
    data = float_data()
    data.train_mask, data.test_mask = data.test_mask, data.train_mask

    with pytest.raises(InputError, match="split has changed"):
        quiet_trainer().test(HistoryGNN.load_from_checkpoint(saved), S3DataModule(data))


@pytest.mark.parametrize("name", ["Mean", "GCN"])
def test_weights_do_not_load_into_a_network_that_computes_otherwise(name, saved, request):
    kind = type(name, (GCN,), {"normalization": "mean"})
    # The class outlives the test, and a second GCN would make that name ambiguous to the parser.
    request.addfinalizer(lambda: setattr(kind, "__qualname__", "Mean"))

    with pytest.raises(InputError, match="another model"):
        HistoryGNN.load_from_checkpoint(saved, backbone=kind(7, 3, 8))
    with pytest.raises(InputError, match="another model"):
        quiet_trainer().test(gcn(kind), S3DataModule(float_data()), saved)


@pytest.mark.parametrize(
    "change",
    [
        {"num_parts": 6},
        {"parts_per_batch": 4},
        {"partition": "random"},
        {"partition": torch.arange(60) % 8},
        {"seed": 5},
    ],
    ids=str,
)
def test_a_resumed_run_refuses_another_partition_but_scoring_takes_it(change, saved):
    with pytest.raises(InputError, match="resumed run keeps its partition"):
        fit(float_data(), gcn(), change, ckpt_path=saved)

    data = S3DataModule(float_data(), **change)
    quiet_trainer().test(gcn(), data, saved, verbose=False)
    assert data.partitioning.first.equal(S3DataModule(float_data(), **change).partitioning.first)


def test_other_options_take_effect_on_a_resumed_run(saved):
    model = gcn(lr=0.003, weight_decay=0.1, metric="auroc")

    run = fit(float_data(), model, {"regroup": False}, None, ckpt_path=saved)

    groups = run.trainer.optimizers[0].param_groups
    assert [(group["lr"], group["weight_decay"]) for group in groups] == [(0.003, 0.1), (0.003, 0)]
    assert len(run.column("val/auroc")) == 2 and not run.column("val/acc")
    assert sorted(run.batches[0]) == sorted(run.batches[1])


def test_a_rate_that_is_left_open_is_the_checkpoints(saved):
    run = fit(float_data(), gcn(), ckpt_path=saved)
    assert run.trainer.optimizers[0].param_groups[0]["lr"] == 0.02


def test_weight_decay_for_a_head_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="GAT has no head"):
        fit(float_data(), gcn(GAT, head_weight_decay=0.1))


def test_an_overflowing_table_names_its_type_and_that_advice_works():
    data, options = float_data(), {"normalize": "raw"}
    data.x *= 1e6

    with pytest.raises((InputError, DivergenceError), match="bfloat16 or float32"):
        fit(data, gcn(table_dtype="float16"), options)
    fit(data, gcn(table_dtype="bfloat16"), options)


def test_a_number_of_parts_alone_gives_that_many_batches_of_mixed_classes():
    nodes = torch.arange(400)
    y, near = nodes // 100, torch.randint(100, (2400,), generator=torch.Generator().manual_seed(0))
    edges = torch.stack([nodes.repeat(6), y.repeat(6) * 100 + near])
    data = Data(torch.zeros(400, 1), edges, y=y, train_mask=nodes >= 0)

    batches = list(S3DataModule(data, num_parts=4, seed=0).train_dataloader())

    assert len(batches) == 4
    for batch in batches:
        assert batch.y[: batch.batch_size].bincount().max() < 0.4 * batch.batch_size


def test_importing_the_package_changes_no_warning_filter():
    script = (
        "import gc, importlib, os, pkgutil, warnings, s3lightning\n"
        "gc.disable()\n"
        "ours, real = [], warnings.filterwarnings\n"
        "def spy(*args, **kwargs):\n"
        "    ours.append(__import__('sys')._getframe(1).f_globals['__name__'])\n"
        "    real(*args, **kwargs)\n"
        "warnings.filterwarnings = spy\n"
        "for found in pkgutil.walk_packages(s3lightning.__path__, 's3lightning.'):\n"
        "    'triton' in found.name or importlib.import_module(found.name)\n"
        "assert ours and not [name for name in ours if name.startswith('s3lightning')], ours\n"
        "os._exit(0)\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
