"""Settling the options that the user left open, so that ``config.yaml`` records them."""

import logging
from typing import Any

import torch
from jsonargparse import Namespace

from s3lightning import auto
from s3lightning.backbones import Backbone, RelGNN
from s3lightning.datamodule import S3DataModule
from s3lightning.errors import InputError
from s3lightning.module import HistoryGNN
from s3lightning.saved_model import RATES, model_entry

log = logging.getLogger(__name__)


def settle(
    config: Namespace,
    model: HistoryGNN,
    data: S3DataModule,
    checkpoint: dict[str, Any],
    trials: bool,
    deadline: float,
) -> tuple[HistoryGNN, S3DataModule]:
    """Take open options from the checkpoint, or else choose them, and write them into ``config``.

    Args:
        config: The parsed options.
        model: What they describe, perhaps with the backbone ``Auto``.
        data: The graph.
        checkpoint: What the command starts from, or nothing.
        trials: Whether the choice may train.
        deadline: The ``time.monotonic`` at which those trials are given up.

    Returns:
        The model and the data module that the settled options describe.
    """
    scheme = config.model.scheme and model.scheme
    given: dict[str, Any] = model.describe() | {"scheme": scheme, "score": model.score}
    del given["backbone"]
    saved = model_entry(checkpoint)["model"] if checkpoint else {}
    for name in (name for name in RATES if config.model[name] is None):
        if saved:
            given[name] = saved[name]
        elif name != "lr" or not config.get("optimizer"):  # The chosen rates are Adam's.
            del given[name]

    placeholder = model.backbone if isinstance(model.backbone, auto.Auto) else None
    if placeholder is None:
        model = HistoryGNN(_with_routes(model.backbone, data, saved), **given)
        if not saved:
            model.adapt_to(data)
    elif saved:
        model = HistoryGNN(_rebuilt(saved, placeholder.given), **given)
    else:
        design = auto.choose(data, placeholder.given, trials, deadline, **given)
        log.info("Model: %s", _in_words(design))
        torch.manual_seed(torch.initial_seed())  # as when config.yaml is run again
        model, data = design.build(data)
        config.data.update(Namespace(**design.batches))

    if placeholder is not None or isinstance(model.backbone, RelGNN):
        path, arguments = model.backbone.describe().values()
        arguments = {k: v for k, v in arguments.items() if k not in ("in_channels", "out_channels")}
        config.model.backbone = Namespace(class_path=path, init_args=Namespace(**arguments))
    for name in RATES:
        config.model[name] = getattr(model, name)
    return model, data


def _with_routes(backbone: Backbone, data: S3DataModule, saved: dict[str, Any]) -> Backbone:
    """Tell a ``RelGNN`` what the user did not: as the checkpoint says, or else as the graph is."""
    if not isinstance(backbone, RelGNN):
        return backbone
    known = {"routes": data.routes, "edge_channels": data.num_edge_features}
    trained = (saved and saved["backbone"]["init_args"]) or {}
    arguments = backbone.describe()["init_args"]
    missing = {k: trained.get(k, x) for k, x in known.items() if arguments.get(k, x) is None}
    torch.manual_seed(torch.initial_seed())  # as when config.yaml is run again
    return type(backbone)(**arguments | missing)


def _rebuilt(saved: dict[str, Any], given: dict[str, Any]) -> Backbone:
    path, arguments = saved["backbone"]["class_path"], saved["backbone"]["init_args"]
    if arguments is not None and (unknown := given.keys() - arguments.keys()):
        raise InputError(
            f"The checkpoint holds another model, {path}, which has no {min(unknown)}. Pass the "
            "run's own --config RUN/config.yaml."
        )
    return Backbone.from_description(
        {"class_path": path, "init_args": arguments and arguments | given}
    )


def _in_words(design: auto.Design) -> str:
    size = "{num_layers} layers of {hidden_channels}, dropout {dropout}".format(**design.backbone)
    return f"{design.kind.__name__} in its {design.name} design: {size}. config.yaml has the rest."
