"""Matrices built in many passes through files are those that PyG builds at once."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import is_undirected, to_dense_adj, to_undirected

from s3lightning.datasets.edges import UndirectedEdges
from s3lightning.graph import Graph, assembly
from s3lightning.graph.passes import contents
from tests.little_memory import shrink

NODES = 50


def random_edges(seed):
    """With repeats, self-loops, isolated nodes and a hub that no pass has room for."""
    generator = torch.Generator().manual_seed(seed)
    edges = torch.randint(2, NODES - 2, (2, 400), generator=generator)
    edges[1, :150] = 20
    return edges[:, torch.randperm(400, generator=generator)], torch.rand(400, generator=generator)


@pytest.mark.parametrize("directed", [False, True])
def test_matrices_do_not_depend_on_the_memory_and_are_built_once(directed, monkeypatch):
    edges, weights = random_edges(0) if directed else to_undirected(*random_edges(1), reduce="max")
    names = "sum", "mean", "gcn", "loops", "listed"

    def matrices():
        graph = Graph(NODES, edges, weights)
        return [graph.adjacency(name) for name in names]

    at_once = matrices()
    shrink(monkeypatch.setattr)
    in_passes = matrices()
    monkeypatch.setattr(assembly, "_by_target", pytest.fail)
    for expected, *found in zip(at_once, in_passes, matrices(), strict=True):
        for matrix in found:
            assert_close(contents(matrix), contents(expected), rtol=0, atol=0)
            assert matrix.symmetric == expected.symmetric
    assert in_passes[0].symmetric != directed
    looped, factors = gcn_norm(edges, weights, NODES)
    dense = to_dense_adj(looped, edge_attr=factors)
    assert_close(in_passes[2].to_torch().to_dense(), dense[0].t())


def test_one_unmatched_edge_in_the_last_pass_makes_a_graph_directed(monkeypatch):
    shrink(monkeypatch.setattr)
    edges = torch.cat([to_undirected(random_edges(2)[0]), torch.tensor([[49], [48]])], dim=1)
    assert not Graph(NODES, edges).adjacency("sum").symmetric


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_matrix_is_symmetric_only_if_each_weight_equals_its_reverses(dtype):
    generator, found = torch.Generator().manual_seed(0), []
    for _ in range(300):
        dense = 2.0 ** torch.randint(-1, 2, (3, 3), generator=generator).to(dtype) // 1
        edges = dense.nonzero().t()
        found.append(Graph(3, edges, dense[tuple(edges)]).adjacency("sum", dtype).symmetric)
        assert found[-1] == dense.equal(dense.t())
    assert any(found)


def test_reverse_edges_are_added_in_passes(monkeypatch):
    edges, weights = random_edges(3)
    origins = UndirectedEdges(edges.numpy(), NODES).origins()
    shrink(monkeypatch.setattr)
    both = UndirectedEdges(edges.int().numpy(), NODES)

    expected = to_undirected(edges, weights, reduce="max")
    np.testing.assert_array_equal(both.edge_index(), expected[0])
    np.testing.assert_array_equal(both.weights(weights.numpy()), expected[1])
    np.testing.assert_array_equal(both.origins(), origins)


def test_a_thinned_graph_is_a_symmetric_sample_that_spares_leaves(monkeypatch):
    core = torch.randint(200, (2, 6000), generator=torch.Generator().manual_seed(0))
    leaves = torch.stack([torch.arange(50), torch.arange(200, 250)])
    edges = to_undirected(torch.cat([core, leaves], dim=1))
    graph = Graph(250, edges, edges.sum(0).float())
    thinned = graph.thinned(2000)

    assert 1300 < thinned.num_edges < 2100 and is_undirected(thinned.edge_index)
    assert set(map(tuple, thinned.edge_index.T.tolist())) < set(map(tuple, edges.T.tolist()))
    assert thinned.edge_weight.equal(thinned.edge_index.sum(0).float())
    assert (thinned.edge_index[0] >= 200).sum() == 50
    assert graph.thinned(graph.num_edges) is graph
    shrink(monkeypatch.setattr)
    assert graph.thinned(2000).edge_index.equal(thinned.edge_index)
