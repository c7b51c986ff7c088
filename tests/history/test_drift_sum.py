import copy
import math

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import k_hop_subgraph, to_dense_adj

from s3lightning import HistoryGNN, S3DataModule
from s3lightning.backbones import GAT, GIN, GraphSAGE, ResGNN
from s3lightning.errors import InputError
from s3lightning.history import GAS, DriftFit, DriftSum
from s3lightning.history.average import Average
from s3lightning.history.step import Step
from s3lightning.sampling import Clusters
from tests.fitting import fit
from tests.graphs import make_engine, quiet_trainer, random_data, ring
from tests.oracles import build, construct, full_batch, full_loss, gradient

directions = pytest.mark.parametrize("directed", [False, True])


def sparsely_labelled(directed, **options):
    data = random_data(2, directed, weighted=True, num_nodes=120, **options)
    data.train_mask[24:] = False
    return data


@directions
@pytest.mark.parametrize("name", ["GCN", "GCNII"])
@pytest.mark.usefixtures("either_path")
def test_one_part_gives_the_full_batch_gradient_from_only_the_rows_that_reach_a_label(
    name, directed
):
    data = sparsely_labelled(directed)
    backbone = build(name, data, residual=True)
    engine, (batch,) = make_engine(backbone, data, DriftSum(), num_parts=1)
    for table in engine.scheme.tables:
        table.normal_()

    objective, expected = engine.train_on(batch)[0], full_loss(backbone, data)

    assert_close(objective, expected)
    assert_close(gradient(objective, backbone), gradient(expected, backbone))
    for hops, block in enumerate(reversed(batch.blocks)):
        reaching = k_hop_subgraph(data.train_mask.nonzero()[:, 0], hops, data.edge_index)[0]
        assert block.targets.sort().values.equal(reaching)


@directions
@pytest.mark.parametrize("storage", ["device", "disk"])
@pytest.mark.parametrize("sparse", [False, True])
def test_batches_are_exact_right_after_a_sweep_and_cover_the_labels(directed, storage, sparse):
    data = sparsely_labelled(directed, features=100)
    data.x *= torch.rand_like(data.x) < (0.05 if sparse else 1)
    backbone = build("GCN", data, residual=True)
    options = {"partition": torch.arange(120) // 7, "parts_per_batch": 2}
    engine, loader = make_engine(backbone, data, DriftSum(), {"storage": storage}, **options)
    expected, batches = full_batch(backbone, data), list(loader)

    for batch in batches:
        assert_close(engine.scheme(Step(engine.sweep, batch)).own, expected[batch.nodes])
    labelled = torch.cat([batch.nodes for batch in batches]).sort().values
    assert labelled.equal(data.train_mask.nonzero()[:, 0])
    assert any(not len(batch.nodes) for batch in batches)


@directions
@pytest.mark.parametrize("kind", [GraphSAGE, GIN, ResGNN])
def test_with_every_node_labelled_it_has_drift_fits_loss_after_the_weights_have_moved(
    kind, directed
):
    data, losses = random_data(1, directed), []
    data.train_mask[:], data.val_mask, data.test_mask = True, None, None
    first = construct(kind, data, num_layers=3)
    for scheme in DriftSum(), DriftFit(), GAS():
        engine, loader = make_engine(backbone := copy.deepcopy(first), data, scheme, num_parts=3)
        for weight in backbone.parameters():
            weight.data.mul_(1.3)
        losses.append(engine.train_on(next(iter(loader)))[0])
    assert_close(losses[0], losses[1])
    assert not torch.allclose(losses[0], losses[2], atol=1e-5)


@directions
@pytest.mark.parametrize("width", [8, 4096], ids=["narrow", "in reused memory"])
def test_neighbours_in_the_batch_take_the_gradient_of_all(directed, width):
    data = sparsely_labelled(directed)
    data.train_mask[:], data.val_mask, data.test_mask = True, None, None
    backbone = construct(GraphSAGE, data, num_layers=2, hidden_channels=width)
    parts = (torch.arange(120) >= 90).long()
    engine, loader = make_engine(backbone, data, DriftSum(), partition=parts, parts_per_batch=1)
    edges = to_dense_adj(data.edge_index, edge_attr=data.edge_weight, max_num_nodes=120)[0].t()
    means = F.normalize(edges, p=1)
    inside = means * (parts[:, None] == parts)
    inside *= (1 / inside.sum(1, keepdim=True)).clamp(max=8)
    first, last = backbone.layers

    for batch in loader:
        h = (first.linear(means @ data.x) + first.root_linear(data.x)).relu()
        logits = last.linear(means @ h.detach() + inside @ (h - h.detach())) + last.root_linear(h)
        expected = F.cross_entropy(logits[batch.nodes], data.y[batch.nodes])
        assert_close(gradient(engine.train_on(batch)[0], backbone), gradient(expected, backbone))


def test_edge_dropout_reaches_the_edges_from_other_batches():
    data = random_data()
    _, loader = make_engine(build("GCN", data), data, DriftSum(), num_parts=2, partition="random")
    batch = next(iter(loader))
    for block, thinned in zip(batch.blocks, batch.drop_edges(0.5, True).blocks, strict=True):
        edges, kept = block.outside, thinned.outside
        assert 0 < kept.nnz < edges.nnz and torch.isin(kept.values, 2 * edges.values).all()


def test_attention_is_refused():
    with pytest.raises(InputError, match="DriftSum cannot train GAT"):
        HistoryGNN(GAT(4, 2), DriftSum())


def test_an_epoch_repeats_its_batches():
    data = random_data()
    run = fit(data, HistoryGNN(build("GCN", data), DriftSum(min_steps=10)), max_epochs=1)

    assert sorted(run.visited[0]) == sorted(3 * data.train_mask.nonzero()[:, 0].tolist())


def test_an_epoch_ends_on_the_running_average_of_weights_and_statistics():
    data, seen = random_data(), []
    model = HistoryGNN(backbone := build("GCN", data, batch_norm=True), DriftSum(min_steps=4))

    def weights():
        return parameters_to_vector(x for x in backbone.state_dict().values() if x.dim())

    watch = LambdaCallback(on_train_batch_end=lambda *_: seen.append(weights()))
    run = fit(data, model, max_epochs=2, callbacks=[watch])

    shares = torch.tensor([math.prod(range(n, n + 9)) for n in range(1, 9)], dtype=torch.float64)
    assert_close(weights(), shares @ torch.stack(seen) / shares.sum())
    loss = F.cross_entropy(full_batch(backbone.eval(), data)[data.val_mask], data.y[data.val_mask])
    assert run.rows[1]["val/loss"] == pytest.approx(loss.item())


def test_training_goes_on_from_the_last_step_and_keeps_a_change_made_between_epochs():
    layer = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    average = Average(layer)
    for value in 0, 11:
        average.begin_step()
        layer.weight.fill_(value)
    average.end_epoch()
    assert float(layer.weight) == pytest.approx(10)

    layer.weight += 100
    average.begin_step()
    assert float(layer.weight) == pytest.approx(111)


def test_it_resumes_exactly(tmp_path):
    def weights(**options):
        data = random_data(directed=True, dtype=torch.float32)
        run = fit(data, scheme=lambda: DriftSum(min_steps=6), max_epochs=3, **options)
        return run.model.state_dict()

    whole = weights(callbacks=[ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)])
    assert_close(weights(ckpt_path=tmp_path / "epoch=0.ckpt"), whole, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("nodes", "labelled", "options", "batches", "scheme", "rate"),
    [
        (29_000, 27_000, {}, 8, DriftFit, 0.01),
        (31_000, 27_000, {}, 18, DriftSum, 0.003),
        (31_000, 300, {}, 8, DriftSum, 0.003),
        (31_000, 27_000, {"num_parts": 4}, 4, DriftSum, 0.003),
        (31_000, 27_000, {"sampler": Clusters()}, 8, DriftFit, 0.01),
    ],
)
def test_large_graphs_get_small_steps(nodes, labelled, options, batches, scheme, rate):
    ids = torch.arange(nodes)
    data = Data(torch.randn(nodes, 2), ring(nodes), y=ids % 2, train_mask=ids < labelled)
    datamodule = S3DataModule(data, partition="random", **options)
    summing, attending = HistoryGNN(GraphSAGE(2, 2, 4)), HistoryGNN(GAT(2, 2))
    quiet_trainer(max_steps=1).fit(summing, datamodule=datamodule)
    attending.adapt_to(datamodule)

    assert datamodule.describe()["num_batches"] == batches
    assert (type(summing.scheme), type(attending.scheme)) == (scheme, DriftFit)
    assert summing.trainer.optimizers[0].defaults["lr"] == attending.lr == rate
