"""``s3lightning inspect``: what ``fit`` would work on, without training."""

import re
from collections.abc import Iterator, Sequence

import torch

from s3lightning.auto import Auto
from s3lightning.datamodule import S3DataModule
from s3lightning.datasets import NodeDataset
from s3lightning.datasets.dataset import ARRAY
from s3lightning.datasets.notes import types_and_relations
from s3lightning.datasets.splits import SPLITS
from s3lightning.errors import InputError
from s3lightning.features.columns import listed
from s3lightning.graph.listing import PLAIN_RELATION
from s3lightning.ops.cut import halo_of
from s3lightning.run.options import Options
from s3lightning.sampling import GroupSampler
from s3lightning.saved_model import trained_on
from s3lightning.tasks import Task

Fact = tuple[str, str]
_MOST_LINES = 12
_DIRECTIONS = {
    "apart": "a model may tell incoming from outgoing neighbours",
    "merged": "none: every edge goes both ways",
    "given": "messages follow the edges as they are listed",
}


def inspect(description: str, args: list[str]) -> None:
    """Print the facts about the graph, its batches and the memory that ``fit`` would need."""
    options = Options("inspect", description, args)
    data = options.datamodule
    if state := trained_on(options.checkpoint):
        data.load_state_dict(state)
    for facts in (_graph(data.dataset), _labels(data.task), _batches(data), _memory(options)):
        for label, text in facts:
            print(f"{label:<16}{text}", flush=True)


def _graph(dataset: NodeDataset) -> Iterator[Fact]:
    graph = dataset.graph
    degrees = graph.edge_index[1].bincount(minlength=dataset.num_nodes)
    isolated = int((graph.edge_index.flatten().bincount(minlength=dataset.num_nodes) == 0).sum())
    kind = "sparse" if dataset.x.is_sparse_csr else "dense"
    sizes = {name: int(getattr(dataset, f"{name}_mask").sum()) for name in SPLITS}
    sizes["in no split"] = dataset.num_predicted - sum(sizes.values())
    yield "Graph", dataset.name
    yield "Nodes", f"{dataset.num_nodes:,} ({isolated:,} isolated)"
    yield "Edges", f"{graph.num_edges:,}, counting each direction"
    yield from types_and_relations(dataset)
    yield "Direction", _DIRECTIONS[graph.listing.direction]
    yield "In-degree", _spread(degrees.tolist())
    yield "Features", f"{dataset.num_features:,}, {kind if dataset.has_features else 'stand-ins'}"
    if (features := graph.listing.features) is not None and dataset.edge_encoder:
        names = [name.removeprefix(f"{PLAIN_RELATION}.") for name in dataset.edge_encoder.columns]
        origin = listed([re.sub(f"{ARRAY}$", "edge_attr", name) for name in names])
        yield "Edge features", f"{features.size(1):,}, from {origin}"
    yield "Splits", ", ".join(f"{size:,} {name}" for name, size in sizes.items())


def _labels(task: Task) -> Iterator[Fact]:
    if not len(task.training_labels):
        yield "Task", f"{task.labels}; there are no training labels"
        return
    lines = task.describe_labels()
    if len(lines) > _MOST_LINES + 1:
        half = _MOST_LINES // 2
        lines[half:-half] = [f"{'...':>9} {len(lines) - _MOST_LINES:,} more"]
    yield "Task", f"{task.labels}, {task.num_outputs:,} outputs; among the training nodes:"
    yield from (("", line) for line in lines)


def _batches(data: S3DataModule) -> Iterator[Fact]:
    if not isinstance(data.sampler, GroupSampler):
        yield "Batches", f"drawn by {type(data.sampler).__name__}, so there is no cut and no halo"
        return
    graph, layout = data.training_dataset.graph, data.partitioning.layout
    drawn = data.partitioning.draw(0)[0]
    edges, batches = graph.adjacency("sum"), [group.nodes for group in drawn[0]]
    halos = [len(halo_of(nodes, edges.select_rows(nodes))) for nodes in batches]
    if data.inductive:
        yield "Training graph", f"{graph.num_nodes:,} nodes, {graph.num_edges:,} edges"
    yield "Parts", f"{layout.num_parts:,}, in {len(batches):,} batches"
    for kind, owner in (("parts", layout.assignment), ("batches", layout.batch_of_node(drawn))):
        cut = int((owner[graph.edge_index[0]] != owner[graph.edge_index[1]]).sum())
        yield f"Cut by {kind}", f"{cut:,} edges ({cut / max(graph.num_edges, 1):.1%})"
    yield "Batch nodes", _spread([len(nodes) for nodes in batches])
    yield "Halo nodes", _spread(halos)


def _memory(options: Options) -> Iterator[Fact]:
    model, data, config = options.model, options.datamodule, options.config
    on_gpu = config.trainer.accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    dtype = torch.float64 if str(config.trainer.precision).startswith("64") else torch.float32
    if isinstance(options.config_init.model.backbone, Auto) and not options.checkpoint:
        yield "Model", "the likeliest design; after short trials, fit may choose another"
    engine = model.make_engine(data, device=device, dtype=dtype)
    yield "Memory", str(estimate := engine.estimate())
    try:
        yield "Storage", f"{engine.plan(estimate).place} ({device})"
    except InputError as error:
        yield "Storage", str(error)


def _spread(sizes: Sequence[int]) -> str:
    return f"min {min(sizes):,}, mean {sum(sizes) / len(sizes):,.1f}, max {max(sizes):,}"
