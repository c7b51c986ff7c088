import numpy as np
import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import StandardScaler, normalize
from torch_geometric.data import Data
from torch_geometric.nn import SimpleConv

from s3lightning.datasets import generate_graph, load_dataset
from s3lightning.errors import InputError
from s3lightning.partition import Partitioner


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("method", ["rows", "standardize"])
def test_normalisation_matches_scikit_learn(method, sparse):
    rng = np.random.default_rng(0)
    x = rng.normal(1, 3, size=(50, 5)) * (rng.random((50, 5)) < 0.6)
    x[7] = x[:, 1] = 0
    if method == "rows":
        expected = normalize(x, norm="l1")
    else:
        x[:, 3] = 0.1
        expected = StandardScaler(with_mean=not sparse).fit_transform(x)
        expected[:, 3] = 0
    given = torch.tensor(x).float()
    data = Data(x=given.to_sparse() if sparse else given, edge_index=torch.tensor([[0], [1]]))

    dataset = load_dataset(data, normalize=method)

    assert dataset.x.is_sparse_csr == sparse
    torch.testing.assert_close(dataset.x.to_dense(), torch.tensor(expected).float())
    assert dataset.to_data().x is dataset.x


def linear_accuracy(dataset, hops):
    x, y = dataset.x, dataset.y
    for _ in range(hops):
        x = SimpleConv("mean", "self_loop")(x, dataset.graph.edge_index)
    model = RidgeClassifier().fit(x[dataset.train_mask].numpy(), y[dataset.train_mask].numpy())
    return model.score(x[dataset.test_mask].numpy(), y[dataset.test_mask].numpy())


def test_stand_in_features_are_learnable_and_ignore_labels():
    generated = load_dataset(None)
    edge_index, y = generated.graph.edge_index, generated.y

    dataset = load_dataset(Data(edge_index=edge_index, y=y))

    assert linear_accuracy(dataset, hops=2) > 0.6
    assert torch.equal(dataset.x, load_dataset(Data(edge_index=edge_index, y=y.flip(0))).x)


def test_the_generated_graph_rewards_using_neighbours_but_is_not_trivial():
    dataset = load_dataset(None)
    assert linear_accuracy(dataset, hops=0) + 0.2 < linear_accuracy(dataset, hops=2) < 0.95


def test_the_generated_graph_is_seeded_undirected_and_skewed():
    first, again, other = (generate_graph(3001, 20, 5, 3, seed) for seed in (1, 1, 2))
    degrees = first.graph.edge_index[0].bincount().float()

    assert (first.x.shape, first.num_classes) == ((3001, 5), 3)
    assert first.to_data().is_undirected()
    assert not first.to_data().has_self_loops()
    assert 18 < degrees.mean() <= 20 < degrees.max() / 5
    assert torch.equal(first.x, again.x)
    assert first.graph.fingerprint == again.graph.fingerprint != other.graph.fingerprint
    assert load_dataset("Generated").graph.fingerprint == generate_graph().graph.fingerprint


@pytest.mark.parametrize("sizes", [{"num_nodes": 3}, {"num_nodes": 10**12}, {"avg_degree": -1}])
def test_impossible_generated_graphs_are_refused(sizes):
    with pytest.raises(InputError):
        generate_graph(**sizes)


@pytest.mark.parametrize("seed", range(3))
def test_the_generated_split_is_independent_of_degrees_and_of_a_random_partition(seed):
    dataset = generate_graph(20_000, seed=seed)
    degrees = dataset.graph.edge_index[1].bincount(minlength=dataset.num_nodes).double()
    parts = Partitioner(dataset.graph).partition(4, "random", seed).double()
    for values in degrees, parts:
        for mask in dataset.train_mask, dataset.val_mask, dataset.test_mask:
            assert values[mask].mean().item() == pytest.approx(values.mean().item(), rel=0.07)
