"""Choosing among a graph's candidate designs by short trials."""

import logging
import math
import time
from statistics import fmean
from typing import Any

import torch

from s3lightning.auto.design import Design, Settings, candidates
from s3lightning.backbones import RelGNN
from s3lightning.datamodule import S3DataModule
from s3lightning.errors import DivergenceError, InputError
from s3lightning.history import Scheme
from s3lightning.sampling.recipe import wants_small_steps

log = logging.getLogger(__name__)

_EPOCHS, _LONG_EPOCHS = 24, 8  # A large graph's epoch has three times the steps, or more.
_FEWEST_EPOCHS, _SHARE_SCORED = 2, 1 / 6
_FEWEST_VALIDATION_NODES = 100  # Fewer could not tell designs apart.
# Above the first size, trials only tell whether direction or edge features help.
_SMALL, _LARGEST = 60_000, 2_000_000  # In nodes, with so many edges or values counted as one more:
_EDGES_PER_NODE, _VALUES_PER_NODE = 50, 500
_MARGIN = 0.2  # Over the root of the validation nodes: about half the noise of a score.


def choose(
    data: S3DataModule,
    backbone: Settings | None = None,
    trials: bool = True,
    deadline: float = math.inf,
    **model: Any,
) -> Design:
    """Choose a model for a graph. The same seed gives the same choice, and no test label is read.

    The graph and its training labels suggest a few designs. If the graph is small enough,
    each is trained briefly on the CPU. The likeliest stands unless another clearly beats it on
    validation.

    Args:
        data: The graph.
        backbone: Arguments of the network that are not to be chosen.
        trials: Whether to try the designs, or to take the likeliest.
        deadline: The ``time.monotonic`` at which trials are given up.
        model: Arguments of ``HistoryGNN`` that are not to be chosen.

    Example:
        >>> datamodule = S3DataModule()
        >>> model, datamodule = choose(datamodule, {"num_layers": 2}).build(datamodule)
    """
    designs: list[Design] = []
    for candidate in _possible(data, backbone or {}, model.get("scheme")):
        if (design := candidate.overruled(backbone or {}, model)) not in designs:
            designs.append(design)
    scored, size = int(data.dataset.val_mask.sum()), _size(data)
    epochs = _LONG_EPOCHS if wants_small_steps(data.training_dataset.graph) else _EPOCHS
    if size > _SMALL:
        differ = len({design.kind is RelGNN for design in designs[:2]}) > 1 and size <= _LARGEST
        designs, epochs = designs[: 1 + differ], max(int(epochs * _SMALL / size), _FEWEST_EPOCHS)
    if not (trials and designs[1:] and scored >= _FEWEST_VALIDATION_NODES):
        return designs[0]
    log.info("Trying %d designs for %d epochs each.", len(designs), epochs)
    try:
        merits = [_merit(design, data, epochs, deadline) for design in designs]
    except TimeoutError:
        return designs[0]
    merits[0] += _MARGIN / math.sqrt(scored)
    return designs[merits.index(max(merits))]


def _possible(data: S3DataModule, backbone: Settings, scheme: Scheme | None) -> list[Design]:
    """The candidates that can do as the user says."""
    designs = [design for design in candidates(data) if design.takes(backbone)]
    if not designs:
        raise InputError(f"No default network takes all of {sorted(backbone)}.")
    if data.dataset.graph.listing.is_typed:  # Types are never given up for a scheme or by a trial.
        return [design for design in designs if design.kind is designs[0].kind]
    keeps_apart = data.sampler.serves_relations and (scheme is None or scheme.serves_relations)
    return [design for design in designs if keeps_apart or design.kind is not RelGNN]


def _size(data: S3DataModule) -> float:
    dataset, x = data.dataset, data.dataset.x
    values = x._nnz() if x.is_sparse_csr else x.numel()
    size = dataset.graph.num_edges / _EDGES_PER_NODE + values / _VALUES_PER_NODE
    return dataset.num_nodes + size


def _merit(design: Design, data: S3DataModule, epochs: int, deadline: float) -> float:
    """The mean of a short trial's best validation scores, on a scale where higher is better."""
    seed = torch.initial_seed()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            scores = _trial(design, data, epochs, deadline)
    except (InputError, DivergenceError):  # If every design fails, the fit itself will say why.
        return -math.inf
    return fmean(sorted(scores)[-math.ceil(epochs * _SHARE_SCORED) :])


def _trial(design: Design, data: S3DataModule, epochs: int, deadline: float) -> list[float]:
    model, data = design.build(data)
    task, scored = data.task, data.dataset.val_mask
    metric = task.choose_metric(model.metric)
    if not task.metrics[metric].is_fraction:  # An error in the labels' units has no known noise.
        metric = task.choose_metric("auto")
    sign = task.metrics[metric].sign
    data.serve(model.make_feed)
    engine = model.make_engine(data)
    evaluator = model.make_engine(data, training=False) if data.inductive else engine
    for each in {engine, evaluator}:
        each.start()
    optimizer, scores = torch.optim.Adam(model.parameter_groups(), model.lr, fused=True), []
    for epoch in range(epochs):
        if time.monotonic() > deadline:
            raise TimeoutError
        for batch in data.train_dataloader():
            engine.begin_step()
            if (objective := model.train_on(engine, batch)[0]) is not None:
                optimizer.zero_grad()
                objective.backward()
                optimizer.step()
        engine.end_epoch(epoch)
        outputs = evaluator.exact()[scored]
        scores.append(sign * float(task.score(metric, outputs, data.dataset.y[scored])))
    return scores
