"""The callback that gives an unmodified LightningModule histories."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any, cast, get_args

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn

from s3lightning import checkpoint as checkpoints
from s3lightning.callback import ResampleCallback
from s3lightning.datamodule import S3DataModule
from s3lightning.errors import InputError, require_choice
from s3lightning.history import storage as storages
from s3lightning.ops import buffers
from s3lightning.partition.policy import Control, Method, Scope, Weights
from s3lightning.plugin import trained
from s3lightning.plugin.held import Held
from s3lightning.plugin.patching import patched
from s3lightning.plugin.refusals import refuse_known_modules, refuse_link_task
from s3lightning.plugin.session import Session, Settings
from s3lightning.plugin.sites import layers_of
from s3lightning.plugin.steps import STEP_NAMES, keep_metrics_local
from s3lightning.protocols import StalenessSource
from s3lightning.randomness import random_state, restore_random_state
from s3lightning.sampling.feed import Split
from s3lightning.sampling.pyg import DataBatches, require_plain_training, types_of
from s3lightning.sampling.store import is_batch
from s3lightning.skipping import skipping_quietly


class S3Callback(ResampleCallback):
    """Gives a model of PyG layers histories, logs their staleness, and re-samples by it.

    It needs an :class:`S3DataModule`. The model is checked before the first step, and is hooked
    only while one of its steps runs.

    Args:
        every_n_epochs: Re-sample after every so many epochs; null for never.
        max_times: Stop after so many re-samples; 1 for once.
        method: Move boundary nodes (``refine``), or run weighted METIS (``scratch``).
        scope: Cut the batches themselves, which are then fixed, or the parts that are grouped.
            By default ``batches`` for the sampler Clusters, and ``parts`` for Stratified.
        weights: Whether an edge's staleness is scaled by its weight in Â (``propagation``) or not.
        control: Run a control experiment instead of S3: re-cut without weights, with scores
            shuffled among the nodes, or at random.
        drift_fit: Move halo rows as the batch's own rows are seen to have moved, as the scheme
            ``DriftFit`` does. Without it, steps write their rows to the tables, as in GAS.
        pad_degrees: Give halo nodes all their edges even if the self-check sees no need.
        storage: Where tables live: on the device, in host memory, or mapped from disk. By default
            the first of these that has room.
        table_dtype: The type of the tables. Evaluation stays exact with any.

    Example:
        >>> import lightning, torch
        >>> from torch_geometric.nn.models import GraphSAGE
        >>> from s3lightning import S3DataModule
        >>> class Classifier(lightning.LightningModule):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.gnn = GraphSAGE(32, 16, num_layers=2, out_channels=8)
        ...
        ...     def training_step(self, batch):
        ...         logits, mask = self.gnn(batch.x, batch.edge_index), batch.train_mask
        ...         return torch.nn.functional.cross_entropy(logits[mask], batch.y[mask])
        ...
        ...     def configure_optimizers(self):
        ...         return torch.optim.Adam(self.parameters())
        >>> quiet = {"enable_progress_bar": False, "enable_model_summary": False}
        >>> trainer = lightning.Trainer(max_epochs=1, callbacks=[S3Callback()], **quiet)
        >>> trainer.fit(Classifier(), datamodule=S3DataModule())
        >>> "staleness/mean" in trainer.callback_metrics
        True
    """

    def __init__(
        self,
        every_n_epochs: int | None = 20,
        max_times: int | None = None,
        method: Method = "refine",
        scope: Scope | None = None,
        weights: Weights = "propagation",
        control: Control | None = None,
        drift_fit: bool = True,
        pad_degrees: bool = False,
        storage: storages.Place = "auto",
        table_dtype: storages.TableType = "float32",
    ):
        super().__init__(every_n_epochs, max_times, method, scope, weights, control)
        require_choice(get_args(storages.Place), storage=storage)
        self._settings = Settings(
            drift_fit, pad_degrees, storage, storages.table_dtype(table_dtype)
        )
        self._session: Session | None = None
        self._serve: Callable[[], None] | None = None
        self._random_state: Any = None
        self._for_run, self._for_loop = ExitStack(), ExitStack()

    def source(self, pl_module: LightningModule) -> Session:
        """The histories, during ``fit``."""
        return cast(Session, self._session)

    # Set-up

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if isinstance(pl_module, StalenessSource):
            raise InputError(
                f"{type(pl_module).__name__} keeps its own histories. Use ResampleCallback instead "
                "of S3Callback."
            )
        self.teardown(trainer, pl_module, stage)
        self._settings.restored, self._random_state = {}, None
        if stage != "fit" and not isinstance(getattr(trainer, "datamodule", None), S3DataModule):
            return  # The module is evaluated on its own loader, as it is.
        data = _data(trainer)
        refuse_known_modules(pl_module)
        require_plain_training(data.sampler, data.inductive)
        if stage == "fit" and trainer.world_size > 1 and not pl_module.automatic_optimization:
            raise InputError(
                "Manual optimisation runs on one device, since a rank whose batch has no label "
                "would have to leave the step. Set devices=1, or return the loss."
            )
        if cached := [n for n, m in layers_of(pl_module).items() if getattr(m, "cached", False)]:
            rank_zero_warn(f"cached=True is off for {', '.join(cached)} while batches run.")
        make_feed = partial(self._make_session, pl_module, data)
        self._serve = partial(data.serve, make_feed, _has_own_split(pl_module, data))
        self._serve()
        # Not the module but the strategy is changed, so that the module can be copied or saved.
        strategy = trainer.strategy
        steps = {
            name: partial(self._step, trainer, split, getattr(strategy, name))
            for split, name in STEP_NAMES.items()
        }
        backward = partial(self._backward, strategy.backward)
        self._for_run.enter_context(patched(strategy, backward=backward, **steps))
        self._for_run.enter_context(skipping_quietly())
        super().setup(trainer, pl_module, stage)

    def _make_session(self, module: LightningModule, data: S3DataModule, *_: Any) -> Session:
        trained.hold_to_training(module, data)
        batches = DataBatches(data.dataset, _has_own_split(module, data))
        refuse_link_task(name for values in batches.stores.values() for name in values)
        if data.new_graph:  # What the engine saved is about other nodes.
            self._settings.restored = {}
        self._session = Session(module, data, batches, self._settings)
        return self._session

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._session = cast(Session, _data(trainer).feed)
        trained.remember_data(pl_module, _data(trainer))
        if self._random_state is not None:
            restore_random_state(self._random_state, pl_module.device)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._for_loop.close()
        self._for_run.close()
        self._session = self._serve = None
        buffers.release()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.teardown(trainer, pl_module, "")

    # Steps

    def _step(
        self, trainer: Trainer, split: Split, run: Callable, *args: Any, **kwargs: Any
    ) -> Any:
        """Have the strategy ``run`` a step, with the module's own under the session's hooks."""
        module, name = trainer.lightning_module, STEP_NAMES[split]
        batch, step = args[0], getattr(module, name)
        if not is_batch(batch):
            if split == "train":
                raise InputError(_NEEDS_DATA)
            return run(*args, **kwargs)
        session = cast(Session, _data(trainer).feed)
        if split == "train":
            hooked = wraps(step)(partial(session.train_on, step))
            with patched(module, **{name: hooked}):
                return run(*args, **kwargs)
        if trainer.world_size > 1:
            keep_metrics_local(module, self._for_loop)
        with session.evaluating(split, batch):
            return run(*args, **kwargs)

    def _backward(self, backward: Callable, *args: Any, **kwargs: Any) -> Any:
        assert self._session is not None
        with self._session.engine.model.backward():
            return backward(*args, **kwargs)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch:
            self.source(pl_module).confirm()
        super().on_train_epoch_start(trainer, pl_module)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx + 1 >= trainer.num_training_batches:
            self.source(pl_module).end_epoch()
            trained.remember_weights(pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trained.remember_weights(pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._for_loop.close()

    # Checkpoints

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoints.require_intact(trainer.ckpt_path)

    def state_dict(self) -> dict[str, Any]:
        session = self._session
        ledger = session.engine.ledger if session and session.has_started else None
        return super().state_dict() | {
            "version": checkpoints.VERSION,
            "random_state": random_state(session.module.device if session else torch.device("cpu")),
            "pending_scores": ledger and ledger.for_resample,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        checkpoints.require_known_version(state_dict)
        super().load_state_dict(state_dict)
        self._settings.restored = {"resample_scores": state_dict["pending_scores"]}
        self._random_state = state_dict["random_state"]
        # The tuner goes back to earlier weights, whose tables are gone.
        if self._serve is not None:
            self._serve()


_NEEDS_DATA = (
    "S3Callback needs batches that come with their halo. Replace your loaders with "
    "`datamodule=S3DataModule(data, num_parts=40)`."
)


def _has_own_split(module: LightningModule, data: S3DataModule) -> bool:
    return Held(module, types_of(data.dataset), "splits").has_split


def _data(trainer: Trainer) -> S3DataModule:
    data = getattr(trainer, "datamodule", None)
    if not isinstance(data, S3DataModule):
        raise InputError(_NEEDS_DATA)
    return data
