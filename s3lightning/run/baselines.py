"""Simple predictors to set a model against. Their cost hardly grows with the graph.

Both learn from a sample of the training nodes by the task's own loss, so they suit any task.
"""

import copy
import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from s3lightning.ops.csr import CSR
from s3lightning.ops.sparse import sparse_product
from s3lightning.tasks import Task

Rows: TypeAlias = Tensor | csr_array

TITLES = {"features_only": "a model that ignores the graph", "constant": "a constant prediction"}

_MOST_NODES, _MOST_VALUES, _MOST_SPARSE_COLUMNS = 100_000, 2**24, 2**14
_HIDDEN, _STEPS, _STEPS_PER_CHECK, _PATIENCE = 64, 400, 10, 8


def baseline_scores(task: Task, metric: str, mask: Tensor) -> dict[str, float]:
    """The score of each predictor in ``TITLES`` on all the nodes of ``mask``.

    There is no ``features_only`` where features stand in for missing ones, as those are computed
    from the edges.
    """
    dataset = task.dataset
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        constant = _best_constant(task)
        outputs = {"constant": constant.expand(int(mask.sum()), -1)}
        if dataset.has_features:
            outputs["features_only"] = _without_graph(task, metric, constant, mask)
    return {name: float(task.score(metric, own, dataset.y[mask])) for name, own in outputs.items()}


def _best_constant(task: Task) -> Tensor:
    """The output with the least training loss, such as the classes' shares or the mean."""
    nodes = _sample(task.dataset.train_mask, _MOST_VALUES // (16 * task.num_outputs))
    labels = task.dataset.y[nodes]
    output = torch.zeros(1, task.num_outputs, dtype=torch.float64, requires_grad=True)
    _minimise(lambda: task.losses(output.expand(len(nodes), -1), labels).mean(), [output])
    return output.detach().float()


class _Reader:
    """Gives rows of the features, scaled as ``nodes`` suggest."""

    def __init__(self, x: Tensor, nodes: Tensor) -> None:
        self.x = x
        if x.is_sparse_csr:
            self.matrix = CSR.from_torch(x).to_scipy()
            seen = self.matrix[nodes.numpy()]
            columns, counts = np.unique(seen.indices, return_counts=True)
            self.columns = columns[np.argsort(-counts, kind="stable")[:_MOST_SPARSE_COLUMNS]]
            unit = torch.from_numpy(abs(seen[:, self.columns]).max(axis=0).toarray().ravel())
            if len(unit):  # Words keep their weights, such as TF-IDF. Only the largest are tamed.
                unit = unit.clamp(min=float(unit.quantile(0.9, interpolation="lower")))
        else:
            seen = x[nodes].float()
            is_rare = seen.ne(0).float().mean(dim=0) < 0.2  # Words and categories are not centred.
            self.shift = seen.mean(dim=0).where(~is_rare, 0)
            unit = seen.std(dim=0, correction=0).where(~is_rare, seen.abs().amax(dim=0))
        self.factor = (1 / unit.float()).nan_to_num(posinf=0)

    def __call__(self, nodes: Tensor) -> Rows:
        if self.x.is_sparse_csr:
            rows = self.matrix[nodes.numpy()][:, self.columns].astype(np.float32)
            rows.data *= self.factor.numpy()[rows.indices]
            return rows
        return ((self.x[nodes].float() - self.shift) * self.factor).clamp(-8, 8)


class _Affine(nn.Module):
    """A linear layer on dense or sparse rows."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias.clone())

    def forward(self, rows: Rows | CSR) -> Tensor:
        if isinstance(rows, Tensor):
            return rows @ self.weight + self.bias
        matrix = rows if isinstance(rows, CSR) else CSR.from_scipy(rows)
        return sparse_product((matrix, self.weight)) + self.bias


def _without_graph(task: Task, metric: str, constant: Tensor, mask: Tensor) -> Tensor:
    """The outputs for ``mask`` of a network or, if it validates better, of a linear model."""
    dataset, limit = task.dataset, _row_limit(task)
    train, val = _sample(dataset.train_mask, limit), _sample(dataset.val_mask, limit // 8)
    read = _Reader(dataset.x, train)
    taught, held = (read(train), dataset.y[train]), (read(val), dataset.y[val])
    model = _network(task, constant, taught, held)
    if len(val):
        linear = _linear(task, constant, *taught)
        with torch.no_grad():
            scores = [float(task.score(metric, m(held[0]), held[1])) for m in (linear, model)]
        model = linear if task.metrics[metric].improves(*scores) else model
    with torch.no_grad():
        return torch.cat([model(read(nodes)) for nodes in _nodes(mask).split(limit)])


def _linear(task: Task, constant: Tensor, rows: Rows, labels: Tensor) -> nn.Module:
    """Logistic or ridge regression, which a network seldom beats where labels are few."""
    model = _Affine(torch.zeros(rows.shape[1], constant.size(1)), constant[0])
    given = rows if isinstance(rows, Tensor) else CSR.from_scipy(rows)
    penalty = 0.5 / len(labels)
    _minimise(
        lambda: task.losses(model(given), labels).mean() + penalty * model.weight.square().sum(),
        model.parameters(),
    )
    return model


def _network(
    task: Task, constant: Tensor, taught: tuple[Rows, Tensor], held: tuple[Rows, Tensor]
) -> nn.Module:
    """One hidden layer, as it was when its loss on the ``held`` rows was least."""
    (rows, labels), (val_rows, val_labels), width = taught, held, taught[0].shape[1]
    network = nn.Sequential(
        _Affine(torch.randn(width, _HIDDEN) / math.sqrt(width + 1), torch.zeros(_HIDDEN)),
        nn.ReLU(),
        nn.Dropout(0.3),
        _Affine(torch.zeros(_HIDDEN, constant.size(1)), constant[0]),  # It starts as the constant.
    )
    optimizer = torch.optim.AdamW(network.parameters(), 0.01, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    best, least, waited = network.state_dict(), math.inf, 0
    for _ in range(_STEPS // _STEPS_PER_CHECK):
        network.train()
        for batch in torch.randint(len(labels), [_STEPS_PER_CHECK, max(len(labels) // 64, 256)]):
            optimizer.zero_grad()
            task.losses(network(rows[batch.numpy()]), labels[batch]).mean().backward()
            optimizer.step()
            schedule.step()
        network.eval()
        if len(val_labels):
            with torch.no_grad():
                loss = float(task.losses(network(val_rows), val_labels).mean())
            if loss < least:
                best, least, waited = copy.deepcopy(network.state_dict()), loss, 0
            elif (waited := waited + 1) == _PATIENCE:
                break
    network.load_state_dict(best)
    return network


def _minimise(loss: Callable[[], Tensor], parameters: Iterable[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=25, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        (value := loss()).backward()
        return value

    optimizer.step(closure)


def _row_limit(task: Task) -> int:
    """How many nodes to hold at once."""
    x = task.dataset.x
    width = len(x.values()) // len(x) if x.is_sparse_csr else x.size(1)
    return min(max(_MOST_VALUES // (width + task.num_outputs), 1024), _MOST_NODES)


def _nodes(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def _sample(mask: Tensor, count: int) -> Tensor:
    nodes = _nodes(mask)
    return nodes[torch.randperm(len(nodes))[:count].sort().values]
