"""The settings of one model, and the few that are worth trying on a graph."""

import copy
import inspect
from dataclasses import dataclass, field, replace
from typing import Any

from s3lightning.backbones import GCN, Backbone, RelGNN, ResGNN
from s3lightning.datamodule import S3DataModule
from s3lightning.history.defaults import default_rate
from s3lightning.module import HistoryGNN
from s3lightning.sampling import Stratified

Settings = dict[str, Any]

_FEW_LABELS = 100  # For each class. With fewer, a node's own features are easily overfitted.
_MANY_LABELS = 30_000  # With more, a wider network pays, and needs less dropout.
_MANY_FEATURES = 200  # Then they are words or the like, and dropping some does no harm.


@dataclass(frozen=True)
class Design:
    """A network and how to train it.

    Attributes:
        name: What to call it.
        backbone: Arguments of ``kind``.
        model: Arguments of ``HistoryGNN``.
        batches: Options of the data module that shape its batches.
        kind: The class of the network.
    """

    name: str = field(compare=False)
    backbone: Settings
    model: Settings
    batches: Settings = field(default_factory=dict)
    kind: type[Backbone] = ResGNN

    def build(self, data: S3DataModule) -> tuple[HistoryGNN, S3DataModule]:
        """A new model, and a data module that shares the graph of ``data``, to fit it on."""
        backbone = self.kind(data.num_features, data.num_classes, **self.backbone)
        model = HistoryGNN(backbone, **copy.deepcopy(self.model))
        model.adapt_to(data)
        return model, data.with_recipe(**self.batches)

    def takes(self, backbone: Settings) -> bool:
        """Whether its network has these arguments."""
        return backbone.keys() <= inspect.signature(self.kind).parameters.keys()

    def overruled(self, backbone: Settings, model: Settings) -> "Design":
        """This design with the user's settings in place of its own."""
        own = dict(self.backbone)
        norms = {"batch_norm": False, "layer_norm": False}
        if any(map(backbone.get, norms)) and self.takes(norms):  # One excludes the other.
            own |= norms
        return replace(self, backbone=own | backbone, model=self.model | model)


def candidates(data: S3DataModule) -> list[Design]:
    """The designs that could suit a graph, likeliest first. Only training labels are counted."""
    listing, others = data.dataset.graph.listing, _untyped_designs(data)
    if not (listing.is_typed or listing.num_features or listing.has_direction):
        return others
    standard = next(design for design in others if design.name == "standard")
    reads = {"routes": data.routes, "edge_channels": data.num_edge_features}
    relational = Design("relational", standard.backbone | reads, standard.model, kind=RelGNN)
    if listing.is_typed:  # Nodes of one type are often two hops apart, so more layers are needed.
        has_many = len(data.task.training_labels) >= _MANY_LABELS
        size = {"num_layers": 3 if has_many else 4, "hidden_channels": 128 if has_many else 64}
        shape = {"num_layers": 3, "hidden_channels": 128, "input_dropout": False}
        cautious = relational.overruled(shape, {"lr": 0.002, "weight_decay": 1e-3})
        return [relational.overruled(size, {}), replace(cautious, name="cautious"), standard]
    return [relational, *others] if listing.num_features else [others[0], relational, *others[1:]]


def _untyped_designs(data: S3DataModule) -> list[Design]:
    labelled = len(data.task.training_labels)
    rate = min(default_rate(data.training_dataset.graph, data.sampler), 0.005)
    has_words, has_many = data.num_features >= _MANY_FEATURES, labelled >= _MANY_LABELS
    smooth = Design(
        "smooth",  # For neighbours that are alike: average them, and little else.
        {"num_layers": 2, "hidden_channels": 128, "dropout": 0.6, "input_dropout": has_words}
        | {"root": False, "layer_norm": False, "residual": False},
        {"lr": rate, "weight_decay": 5e-4, "head_weight_decay": 5e-4},
    )
    plain = Design(
        "plain",  # For words and a handful of labels, which even a head would overfit.
        {"num_layers": 2, "hidden_channels": 128, "dropout": 0.6, "input_dropout": True},
        {"lr": rate, "weight_decay": 5e-3, "head_weight_decay": 5e-3},
        kind=GCN,
    )
    standard = Design(
        "standard",
        {"num_layers": 2 if has_words and not has_many else 3, "layer_norm": True}
        | {"hidden_channels": 256 if has_many else 128, "degree": not has_words}
        | {"dropout": 0.5 if has_words and not has_many else 0.3}
        | {"input_dropout": has_words and not has_many},
        {"lr": rate},
    )
    recipe = data.recipe
    is_open = recipe.num_parts is recipe.parts_per_batch is None
    deep = Design(
        "deep",  # For what follows from far away. Its gradients need batches of one large part.
        {"num_layers": 10, "hidden_channels": 64, "dropout": 0.2, "degree": True}
        | {"batch_norm": True, "layer_norm": False, "residual": False},
        {"lr": 0.01},
        {"parts_per_batch": 1} if is_open and type(data.sampler) is Stratified else {},
    )
    if labelled < _FEW_LABELS * max(data.num_classes, 2):
        return [plain, smooth, standard] if has_words else [smooth, standard]
    return [standard, smooth] if has_words else [standard, deep, smooth]
