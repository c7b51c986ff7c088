"""The LightningModule, which says when a backbone trains, sweeps and logs."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

import torch
import torch.distributed as dist
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from s3lightning import checkpoint as checkpoints
from s3lightning import saved_model
from s3lightning.backbones import Backbone
from s3lightning.datamodule import S3DataModule
from s3lightning.datasets import NodeDataset
from s3lightning.errors import InputError, require_at_least, require_choice, require_fraction
from s3lightning.graph.shard import Shard, num_ranks
from s3lightning.history import Drift, DriftFit, DriftSum, Scheme, Score
from s3lightning.history import storage as storages
from s3lightning.history.defaults import USUAL_RATE, default_rate, default_scheme
from s3lightning.history.engine import Engine, Placement, Training
from s3lightning.history.staleness import Ledger, summarize
from s3lightning.history.walk import Walk
from s3lightning.ops import buffers
from s3lightning.randomness import random_state, restore_random_state
from s3lightning.sampling import Batch, Sampler
from s3lightning.sampling.feed import BlockFeed, Split
from s3lightning.skipping import skipping_quietly
from s3lightning.tasks import ClassWeights, Task, prediction_table

if TYPE_CHECKING:
    import pandas as pd

_PIECES: dict[str, Any] = {"backbone": Backbone, "scheme": Scheme, "score": Score}


class HistoryGNN(LightningModule):
    """Trains a backbone on an :class:`S3DataModule`, with histories standing in for each halo.

    Every epoch ends in an exact sweep, which refreshes the tables, measures their staleness and
    gives the validation logits.

    Args:
        backbone: The network.
        scheme: What halo rows are. By default ``DriftFit``; on a large graph ``DriftSum``, if the
            backbone allows it.
        lr: Adam's learning rate. By default 0.01, 0.003 on a large graph, or that of a checkpoint.
            The command line chooses it, and the next two, along with its default backbone.
        weight_decay: For all parameters but the backbone's head.
        head_weight_decay: For the backbone's head.
        edge_dropout: The share of a batch's edges that each step removes.
        metric: The score: acc, auroc, ap, f1 or macro_f1; r2 or mae for regression. By default
            accuracy; ROC AUC for two unequal classes; micro-F1 for several labels; or R².
        class_weights: A factor for each class's loss, or ``balanced``.
        score: The staleness that re-sampling goes by. By default ``Drift``.
        probe_error: Also log ``error/logits``, at the cost of one sweep per probed step.
        probe_every_n_steps: Probe only every so many steps.
        storage: Where tables and features live: on the device, in host memory, or mapped from
            disk. By default the first of these that has room.
        table_dtype: The type of the history tables. Evaluation stays exact with any.
        overlap_transfers: With host storage beside a CUDA device, move rows by Triton kernels while
            the device computes. Experimental: this has not yet run on a GPU.

    Example:
        >>> from lightning import Trainer
        >>> from s3lightning.backbones import ResGNN
        >>> data = S3DataModule()
        >>> model = HistoryGNN(ResGNN(data.num_features, data.num_classes))
        >>> Trainer(max_epochs=1, enable_progress_bar=False, enable_model_summary=False).fit(
        ...     model, datamodule=data
        ... )
        >>> model(data).shape
        torch.Size([4000, 8])
    """

    logs_staleness = True

    def __init__(
        self,
        backbone: Backbone,
        scheme: Scheme | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        head_weight_decay: float | None = None,
        edge_dropout: float = 0.0,
        metric: str = "auto",
        class_weights: ClassWeights = None,
        score: Score | None = None,
        probe_error: bool = False,
        probe_every_n_steps: int = 1,
        storage: storages.Place = "auto",
        table_dtype: storages.TableType = "float32",
        overlap_transfers: bool = False,
    ):
        super().__init__()
        require_at_least(0, lr=lr, weight_decay=weight_decay, head_weight_decay=head_weight_decay)
        require_at_least(1, probe_every_n_steps=probe_every_n_steps)
        require_fraction(edge_dropout=edge_dropout, below_one=True)
        if not isinstance(backbone, Backbone):
            raise InputError(
                f"{type(backbone).__name__} is not an s3lightning Backbone. To train a PyG model "
                "as it is, keep your own LightningModule and add S3Callback."
            )
        self.backbone, self.scheme, self.score = backbone, scheme or DriftFit(), score or Drift()
        self.scheme.bind(backbone)
        self._is_scheme_open = scheme is None
        self.lr = USUAL_RATE if lr is None else lr
        self.weight_decay, self.head_weight_decay = weight_decay or 0.0, head_weight_decay or 0.0
        rates = zip(saved_model.RATES, (lr, weight_decay, head_weight_decay), strict=True)
        self._open_rates = [name for name, rate in rates if rate is None]
        self.metric: str = metric
        self.probe_error, self.probe_every_n_steps = probe_error, probe_every_n_steps
        if isinstance(class_weights, str):
            require_choice(("balanced",), class_weights=class_weights)
        elif class_weights is not None:
            class_weights = [float(weight) for weight in class_weights]
        self._table_dtype = storages.table_dtype(table_dtype)
        self._options: dict[str, Any] = {
            "edge_dropout": float(edge_dropout),
            "metric": metric,
            "class_weights": class_weights,
            "probe_error": bool(probe_error),
            "probe_every_n_steps": int(probe_every_n_steps),
            "storage": storage,
            "table_dtype": table_dtype,
            "overlap_transfers": bool(overlap_transfers),
        }
        self._trained_on: dict[str, Any] | None = None
        self._engine: Engine[Walk] | None = None
        self._evaluator: Engine[Walk] | None = None
        self._kept: list[tuple[Shard, Tensor]] | None = None
        self._ledger = Ledger(None)
        self._restored: dict[str, Any] = {}
        self._sums: dict[str, Any] = {}
        self._epoch_log: dict[str, float] = {}
        self._has_gradient, self._skipping = False, ExitStack()

    # Use without a Trainer

    def forward(self, datamodule: S3DataModule) -> Tensor:
        """Every node's exact output, without gradient: logits, or values in the labels' units.

        Of a typed graph, the rows are those of the type that is predicted.
        """
        outputs = self._outputs(datamodule)  # It gives the task the units of training.
        return datamodule.task.in_label_units(outputs)

    def predictions(self, datamodule: S3DataModule) -> "pd.DataFrame":
        """A row for each node, with its id as given, its prediction, its split and its label."""
        outputs = self._outputs(datamodule)
        return self.table_of(datamodule.task.predict(outputs), datamodule)

    def table_of(self, predicted: Tensor, datamodule: S3DataModule) -> "pd.DataFrame":
        """:meth:`predictions`, from what ``Trainer.predict`` gave."""
        table = prediction_table(datamodule.task, predicted)
        try:
            self._hold_to_training(datamodule, "test")
        except InputError:  # The split would call nodes held out that shaped the model.
            return table.drop(columns="split", errors="ignore")
        return table

    def embed(self, datamodule: S3DataModule) -> Tensor:
        """Every node's last hidden representation, ``[nodes, channels]``."""
        self._hold_to_training(datamodule, "predict")
        sweeper = self._started(datamodule, training=False).model.sweeper
        embeddings = sweeper.run().embeddings
        if embeddings is sweeper.features or not isinstance(embeddings, Tensor):
            raise InputError(
                "This model has no hidden layer to export. Give it two layers or more."
            )
        return sweeper.shard.collect(embeddings)[: datamodule.dataset.num_predicted]

    def adapt_to(self, data: S3DataModule, rate: bool = True) -> None:
        """Let the scheme and the ``rate`` follow the graph, unless they were given or trained."""
        if self._trained_on is not None:
            return
        setting = data.training_dataset.graph, data.sampler
        if self._is_scheme_open and type(self.scheme) is DriftFit:
            self.scheme = default_scheme(self.backbone, *setting)
        if rate and "lr" in self._open_rates and self.lr == USUAL_RATE:
            self.lr = default_rate(*setting)

    def make_feed(self, dataset: NodeDataset, sampler: Sampler, inductive: bool) -> BlockFeed:
        """What a data module must ``serve`` for this model."""
        return BlockFeed(dataset, sampler, inductive, lambda: self.scheme.min_steps)

    def make_engine(
        self,
        data: S3DataModule,
        training: bool = True,
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> Engine[Walk]:
        """An engine that has allocated nothing yet, by default for the weights' device and type."""
        like, options = next(self.backbone.parameters()), self._options
        where = Placement(
            device or like.device,
            options["storage"],
            self._table_dtype,
            options["overlap_transfers"],
        )
        mixed = self._trainer is not None and self._is_mixed and training
        precision = self.trainer.precision_plugin.forward_context if mixed else nullcontext
        if not training:
            walk = Walk(self.backbone, data.dataset, dtype or like.dtype)
            return Engine(walk, data.dataset, data.whole_partitioning, where)
        weights = options["class_weights"]
        losses = data.task.losses if weights is None else data.task.weighted_losses(weights)
        dataset, partitioning = data.training_dataset, data.partitioning
        steps = partitioning.layout.steps_per_epoch * num_ranks()
        walk = Walk(self.backbone, dataset, dtype or like.dtype, losses, steps)
        how = Training(self.scheme, self.score, data.sampler)
        return Engine(walk, dataset, partitioning, where, how, precision)

    def _outputs(self, data: S3DataModule) -> Tensor:
        self._hold_to_training(data, "predict")
        engine = self._started(data, training=False)
        return engine.shard.collect(engine.exact())[: data.dataset.num_predicted]

    def _started(self, data: S3DataModule, training: bool) -> Engine[Walk]:
        engine = self.make_engine(data, training)
        if training:
            engine.start(self._restored, rank_zero_info)
        else:
            with torch.inference_mode(False):  # The graph keeps some of what this makes.
                engine.start()
        return engine

    def _hold_to_training(self, data: S3DataModule, stage: str) -> None:
        """Give the data the meaning that it had in training, and refuse what does not fit."""
        if self._trained_on is not None:
            data.conform_to(self._trained_on, stage)
        data.dataset.require_features()
        self.backbone.require_served_by(data.dataset.graph)
        widths = self.backbone.in_channels, self.backbone.out_channels
        classes = data.num_classes or widths[1]  # A graph without labels can still be predicted.
        if widths != (data.num_features, classes):
            raise InputError(
                f"The backbone maps {widths[0]} features to {widths[1]} classes, but "
                f"{data.dataset.name} has {data.num_features} features and {classes} classes. "
                "Build it with datamodule.num_features and datamodule.num_classes."
            )

    # Staleness, for ResampleCallback

    def staleness_scores(self) -> Tensor:
        """How far each stored row was from the truth at the last sweep, ``[tables, nodes]``."""
        return self._ledger.as_read

    def prepare_resample(self) -> None:
        """Have the sweep that ends the coming epoch measure :attr:`score` too."""
        self._ledger.give_notice()

    def resample_scores(self) -> Tensor:
        """What that sweep measured; without notice, :meth:`staleness_scores`."""
        return self._ledger.resample_scores()

    # Set-up

    @property
    def engine(self) -> Engine[Walk]:
        """What trains, during ``fit``."""
        assert self._engine is not None, "The model is not being fitted."
        return self._engine

    @property
    def task(self) -> Task:
        """What the Trainer's data module predicts, and how that is scored."""
        return self._data.task

    @property
    def _data(self) -> S3DataModule:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, S3DataModule):
            raise InputError("HistoryGNN needs its graph: pass datamodule=S3DataModule(...).")
        return data

    @property
    def _is_mixed(self) -> bool:
        return "mixed" in self.trainer.precision

    def setup(self, stage: str) -> None:
        will_sync = stage == "fit" and getattr(self.trainer.strategy, "_layer_sync", None)
        if will_sync or any(isinstance(part, torch.nn.SyncBatchNorm) for part in self.modules()):
            raise InputError(
                "sync_batchnorm is not possible, since ranks take steps without rows. Switch it "
                "off: evaluation uses the first rank's statistics."
            )
        self._data.serve(self.make_feed)
        self._engine = self._evaluator = None
        self._restored, self._sums = {}, {}

    def teardown(self, stage: str) -> None:
        self._engine = self._evaluator = None
        self.scheme.release()
        buffers.release()

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The parameters under ``weight_decay``, and those under ``head_weight_decay``."""
        groups = self._parameters_by_decay().items()
        return [{"params": group, "weight_decay": getattr(self, name)} for name, group in groups]

    def _parameters_by_decay(self) -> dict[str, list[torch.nn.Parameter]]:
        head = list(self.backbone.head_parameters())
        is_head = set(map(id, head))
        body = [p for p in self.parameters() if id(p) not in is_head]
        groups = {"weight_decay": body, "head_weight_decay": head}
        return {name: group for name, group in groups.items() if group}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self._trainer is not None:
            self.adapt_to(self._data)
        # Lightning refuses to clip a fused optimiser's gradients under mixed precision.
        fused = not (self.trainer.gradient_clip_val and self._is_mixed)
        return torch.optim.Adam(self.parameter_groups(), self.lr, fused=fused or None)

    def on_fit_start(self) -> None:
        data = self._data
        self._hold_to_training(data, "fit")
        self.adapt_to(data, rate=False)  # The optimiser has its rate by now.
        if not data.dataset.train_mask.any():
            raise InputError(f"{data.dataset.name} has no labelled training nodes to fit on.")
        if self.head_weight_decay and "head_weight_decay" not in self._parameters_by_decay():
            raise InputError(
                f"head_weight_decay is not possible: {type(self.backbone).__name__} has no head. "
                "Use --model.weight_decay."
            )
        self.metric, self._trained_on = self.task.choose_metric(self._wanted_metric), data.facts()
        if data.new_graph:  # What the engine saved is about other nodes.
            self._restored.update(extra_tables=None, resample_scores=None, average=None)
        self._engine = self._started(data, training=True)
        self._ledger = self._engine.ledger
        for logger in self.loggers:
            logger.log_hyperparams({"model": self.describe(), "graph": data.describe()})

    def on_train_start(self) -> None:
        if "random_state" in self._restored:
            restore_random_state(self._restored["random_state"], self.device)
        self._restored = {}

    @property
    def _wanted_metric(self) -> str:
        """The user's choice; failing that, the one that the model was trained by, if it was."""
        return self.metric if self._options["metric"] == "auto" else self._options["metric"]

    # Training

    def on_train_epoch_start(self) -> None:
        self.engine.begin_epoch()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        engine, walk = self.engine, self.engine.model
        engine.begin_step()
        if self.probe_error and (self.global_step + 1) % self.probe_every_n_steps == 0:
            start = time.perf_counter()
            error = float(walk.logit_error(engine.scheme, batch))
            seconds = (time.perf_counter() - start) / self.trainer.world_size
            self._add(error=error, probes=int(len(batch.nodes) > 0), probe_seconds=seconds)
        objective, loss = self.train_on(engine, batch)
        self._add(
            loss=loss, labelled=batch.num_labelled if batch.loss_weights is None else batch.divisor
        )
        self._has_gradient |= objective is not None
        # DDP wants a backward pass, and a loss scaler would drop what has been accumulated.
        if objective is None and (self.trainer.world_size > 1 or self._has_gradient):
            return sum((p.sum() * 0 for p in self.parameters()), loss * 0)
        if objective is None:
            self._skipping.enter_context(skipping_quietly())
        return objective

    def train_on(self, engine: Engine[Walk], batch: Batch) -> tuple[Tensor | None, Tensor]:
        """What to differentiate for a batch, if anything, and its training nodes' summed loss."""
        if p := self._options["edge_dropout"]:
            batch = batch.drop_edges(p, rescale=self.backbone.normalization in ("gcn", "mean"))
        return engine.model.train_on(engine.scheme, batch)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._skipping.close()
        if not self._has_gradient:
            scaler = getattr(self.trainer.precision_plugin, "scaler", None)
            if scaler and self.trainer.world_size > 1 and optimizer.defaults.get("fused"):
                scaler.unscale_(optimizer)  # It must see gradients, and would look only later.
            optimizer.zero_grad()
        self._has_gradient = False

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self._skipping.close()
        if batch_idx + 1 >= self.trainer.num_training_batches:
            self.end_epoch()

    def on_train_epoch_end(self) -> None:
        self.end_epoch()
        self._log(self._epoch_log | summarize(self.staleness_scores(), self._data.node_types))

    def end_epoch(self) -> None:
        """Total the epoch's loss and sweep, unless that has been done."""
        if not self._sums:
            return
        sums, self._sums = {name: float(v) for name, v in self._sums.items()}, {}
        if self.trainer.world_size > 1:
            totals = torch.tensor(list(sums.values()), dtype=torch.float64, device=self.device)
            dist.all_reduce(totals)
            sums = dict(zip(sums, totals.tolist(), strict=True))
        self._epoch_log = (
            {"train/loss": sums["loss"] / sums["labelled"]} if sums["labelled"] else {}
        )
        if sums.get("probes"):
            self._epoch_log["error/logits"] = sums["error"] / sums["probes"]
            self._epoch_log["error/seconds"] = sums["probe_seconds"]
        self.engine.end_epoch(self.current_epoch, sums["loss"])

    def _add(self, **amounts: Tensor | float) -> None:
        """Keep running sums on the device, so that no step waits for it."""
        for name, amount in amounts.items():
            self._sums[name] = self._sums.get(name, 0) + amount

    # Evaluation

    def on_validation_start(self) -> None:
        if self._engine is None:
            self._hold_to_training(self._data, self.trainer.state.fn or "test")
            self.metric = self.task.choose_metric(self._wanted_metric, chooses_epoch=False)

    on_test_start = on_validation_start

    def on_predict_start(self) -> None:
        self._hold_to_training(self._data, "predict")

    def validation_step(self, split: Split, batch_idx: int) -> None:
        task, mask = self.task, getattr(self._data.dataset, f"{split}_mask")
        outputs, labels = self._exact_outputs(mask).cpu(), task.dataset.y[mask]
        with torch.autocast("cpu", enabled=False):
            loss, score = task.losses(outputs, labels), task.score(self.metric, outputs, labels)
        self._log({f"{split}/loss": loss.mean(), f"{split}/{self.metric}": score})

    def test_step(self, split: Split, batch_idx: int) -> None:
        self.validation_step(split, batch_idx)

    def predict_step(self, split: Split, batch_idx: int) -> Tensor:
        """Every node's class probabilities or predicted values, in the user's node order."""
        return self.task.predict(self._exact_outputs(None)[: self.task.dataset.num_predicted])

    @contextmanager
    def sweeping_once(self) -> Iterator[None]:
        """Let one sweep serve every evaluation, for a caller who changes no weight and no data."""
        self._kept = []
        try:
            yield
        finally:
            self._kept = None

    def _exact_outputs(self, mask: Tensor | None) -> Tensor:
        if self._kept:
            shard, outputs = self._kept[0]
            return shard.collect(outputs, mask)
        engine = None if self._data.inductive else self._engine
        if engine is None:
            engine = self._evaluator = self._evaluator or self._started(self._data, training=False)
        outputs = engine.exact()
        if self._kept is not None:
            self._kept.append((engine.shard, outputs))
        return engine.shard.collect(outputs, mask)

    def _log(self, values: dict[str, Any]) -> None:
        # Scores are CPU tensors, which NCCL cannot reduce.
        values = {name: float(value) for name, value in values.items()}
        self.log_dict(values, batch_size=1, sync_dist=self.trainer.world_size > 1)

    # Checkpoints

    def describe(self) -> dict[str, Any]:
        """The constructor's arguments as plain data."""
        rates = {name: float(getattr(self, name)) for name in saved_model.RATES}
        return {name: getattr(self, name).describe() for name in _PIECES} | rates | self._options

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        engine, resumable = self._engine, "optimizer_states" in checkpoint
        checkpoint[checkpoints.KEY] = {
            "version": checkpoints.VERSION,
            "model": self.describe(),
            "metric": self.metric,
            "normalization": self.backbone.normalization,
            "random_state": random_state(self.device),
            **({} if engine is None else engine.state_dict(resumable)),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.require_intact(self.trainer.ckpt_path)
        self._restored = self._remember(checkpoint)
        if self._restored["model"]["scheme"]["class_path"] != self.scheme.describe()["class_path"]:
            self._restored.update(extra_tables=None, average=None)
        if self.trainer.state.fn == "fit":
            saved_model.apply_rates(checkpoint, self.describe(), list(self._parameters_by_decay()))

    def _remember(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """Check that a checkpoint is of this network, and note what that was trained on."""
        saved_model.require_same_network(checkpoint, self)
        entry = saved_model.model_entry(checkpoint)
        self._trained_on = saved_model.trained_on(checkpoint)
        if self._is_scheme_open and entry["model"]["scheme"] == DriftSum().describe():
            self.scheme = DriftSum()
        for name in self._open_rates:
            setattr(self, name, entry["model"][name])
        if self._options["metric"] == "auto":
            self.metric = entry["metric"]
        return entry

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path | IO[bytes], map_location: Any = None, **overrides: Any
    ) -> Self:
        """Rebuild a trained model, on the CPU or on the device ``map_location``.

        Args:
            checkpoint_path: A checkpoint written by the command line or by any Trainer.
            map_location: Where to put the model.
            overrides: Constructor arguments to use instead of the saved ones.
        """
        checkpoint = checkpoints.read_checkpoint(checkpoint_path)
        arguments = dict(checkpoint[checkpoints.KEY]["model"])
        for name in _PIECES.keys() - overrides.keys():
            arguments[name] = _PIECES[name].from_description(arguments[name])
        model = cls(**arguments | overrides)
        model._remember(checkpoint)
        model.load_state_dict(checkpoint["state_dict"])
        return model.to(map_location or "cpu")
