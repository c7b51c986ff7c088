"""``fit``, ``validate``, ``test`` and ``predict``, each in a run folder of its own."""

import gc
import os
import shlex
import statistics
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only

from s3lightning.errors import InputError
from s3lightning.files import atomic_write, write_figure, write_yaml
from s3lightning.run.checkpoints import BestAndLast
from s3lightning.run.curves import draw_curves
from s3lightning.run.failures import as_input_errors
from s3lightning.run.folder import new_run_folder
from s3lightning.run.metrics import MetricsFile, as_row, metric_of
from s3lightning.run.options import Options
from s3lightning.run.predictions import write_embeddings, write_predictions
from s3lightning.run.progress import EpochBar
from s3lightning.run.report import shown, verdict, write_report
from s3lightning.run.resume import ResumeGuard
from s3lightning.run.stopping import StopWhenFlat, most_epochs
from s3lightning.run.summary import write_summary
from s3lightning.run.trainer import as_list, make_trainer
from s3lightning.run.wandb_extras import WandbExtras, finish_runs
from s3lightning.run.wandb_logger import BackgroundWandbLogger, finish_timeout

_say = rank_zero_only(print)


class Run:
    """One command, carried out.

    Args:
        options: The command and its options.
        folder: An existing folder to fill, instead of a new one.
        callbacks: To run after those that the options ask for.
        logger: To take the place of the default logger.

    Attributes:
        folder: The run's own folder. Only rank zero makes it and writes to it.
    """

    def __init__(
        self,
        options: Options,
        folder: Path | None = None,
        callbacks: Sequence[Callback] = (),
        logger: BackgroundWandbLogger | None = None,
    ) -> None:
        self.options = options
        self.command = options.command
        self.model, self.datamodule = options.model, options.datamodule
        root = Path(options.config.trainer.default_root_dir)
        # Until there is a Trainer, Lightning takes each machine's first process for rank zero.
        elsewhere = options.config.trainer.num_nodes > 1 and LightningEnvironment().node_rank() > 0
        make_folder = rank_zero_only(new_run_folder, default=root)
        self.folder = folder or (root if elsewhere else make_folder(root, self.command))
        self.metrics = MetricsFile(self.folder / "metrics.csv")
        keep = options.config.trainer.enable_checkpointing is not False
        self.checkpoints = BestAndLast(self.folder, self.metrics, writes=keep)
        self.stopping = StopWhenFlat(self.checkpoints)
        self.trainer = self._make_trainer(callbacks, logger)

    def execute(self) -> None:
        """Run the command, write its files, and print its result and where the files are."""
        actions = {"fit": self._fit, "predict": self._predict}
        exit_code = 1
        try:
            self._record_options()
            _say(actions.get(self.command, self._evaluate)(), flush=True)  # before W&B's upload
            exit_code = 0
            self._part_from_other_ranks()
        except BaseException:
            self._keep_the_work()
            raise
        finally:
            for line in finish_runs(self.trainer, exit_code):
                _say(line)
        _say(f"Run folder: {self.folder}")

    def train(self, checkpoint: str | None) -> None:
        """The first part of ``fit``, which leaves the test nodes alone."""
        self._call(self.trainer.fit, checkpoint)

    def _part_from_other_ranks(self) -> None:
        """Left to the interpreter's exit, gloo's threads can abort the process."""
        if self.trainer.world_size > 1:
            self.trainer.strategy.barrier()
            gc.collect()
            torch.distributed.destroy_process_group()

    def _make_trainer(
        self, more: Sequence[Callback], logger: BackgroundWandbLogger | None
    ) -> Trainer:
        options, settings = self.options, self.options.config_init.trainer.as_dict()
        given = as_list(settings["callbacks"])
        guard = ResumeGuard(options.fixed, checked=bool(options.stored))
        # Our checkpoints go first, so that a user's own include their epoch's row of metrics.
        callbacks = [guard, self.metrics, self.checkpoints, options.config_init.resample, *given]
        callbacks.append(WandbExtras())
        epochs = settings["max_epochs"]
        if epochs is None:
            settings["max_epochs"] = most_epochs(settings)
            if not any(isinstance(callback, EarlyStopping) for callback in given):
                callbacks.append(self.stopping)
        has_bar = any(isinstance(callback, ProgressBar) for callback in given)
        if settings["enable_progress_bar"] is not False and not has_bar:
            callbacks.append(EpochBar(self.metrics, epochs))
        wants_default_logger = settings["logger"] in (None, True)
        if wants_default_logger:
            settings["logger"] = False
        elif settings["logger"]:  # A user's own WandbLogger reads this when it starts.
            os.environ.setdefault("WANDB_FINISH_TIMEOUT", str(finish_timeout()))
        trainer = make_trainer(settings, self.folder, [*callbacks, *more])
        if self.command == "fit":
            if settings["precision"] in (16, "16", "16-mixed") and trainer.precision != "16-mixed":
                raise InputError("A CPU has no 16-mixed: set --trainer.precision bf16-mixed.")
            if wants_default_logger and not settings["fast_dev_run"]:
                trainer.logger = logger or BackgroundWandbLogger(
                    self.folder, **options.config.wandb
                )
        return trainer

    @rank_zero_only
    def _record_options(self) -> None:
        config = self.options.as_dict()
        write_yaml(self.folder / "config.yaml", config)
        notes = "".join(f"{note}\n" for note in self.datamodule.dataset.notes)
        with atomic_write(self.folder / "notes.txt") as file:
            file.write(notes.encode())
        if self.command == "fit":
            self.options.attempts.add(self.folder)
        for logger in self.trainer.loggers:
            logger.log_hyperparams(config)

    def _fit(self) -> str:
        self.train(self.options.ckpt_path)
        best = self.checkpoints.best
        if best is None:
            raise InputError("No epoch was trained: set --trainer.max_epochs to 1 or more.")
        # From memory, since another machine's ranks may not see the first one's files.
        self.model.load_state_dict(best["state_dict"])
        with self.model.sweeping_once():
            return self._conclude(best)

    def _conclude(self, best: dict[str, Any]) -> str:
        """Test the model, which has the weights of the checkpoint ``best``, and report on it."""
        tested = self._score("test", None)
        for row in self.metrics.rows:
            if row["epoch"] == best["epoch"]:
                row.update(tested)
        self.metrics.rewrite(self.trainer)
        self._write_curves()

        scores = {"test": tested.get(f"test/{self.model.metric}"), "val": best["val_score"]}
        known = {split: score for split, score in scores.items() if score is not None}
        which = "last epoch" if best["val_score"] is None else "best validation epoch"
        found = self._listed({f"{split}/{self.model.metric}": x for split, x in known.items()})
        lines = self._why_it_ended()
        lines.append(f"{found or 'Nothing to score'} at the {which}, {best['epoch']}")
        split = next(iter(known), None)
        if (baselines := self._report(split)) and split:
            lines.append(verdict(metric_of(self.model), split, known[split], baselines))
        seconds = [row["epoch_seconds"] for row in self.metrics.rows]
        self._write_summary(
            **scores,
            baselines=baselines,
            best_epoch=best["epoch"],
            epochs=len(seconds),
            epoch_seconds=statistics.median(seconds) if seconds else None,
            data=self.datamodule.describe(),
        )
        return "\n".join(lines)

    def _why_it_ended(self) -> list[str]:
        """A line, unless the run ended where the user said."""
        epochs, reason = len(self.metrics.rows), self.stopping.reason
        settings = self.options.config.trainer
        if settings.max_epochs is None and epochs == most_epochs(settings):
            reason = "that is the limit unless --trainer.max_epochs is given"
        return [f"Training ended after {epochs} epochs, as {reason}."] if reason else []

    def _report(self, split: str | None) -> dict[str, float]:
        """Write the report on the model as it is, and return the simple predictors' scores."""
        if not self.options.config.report:
            return {}
        (predicted,) = self._call(self.trainer.predict, None)
        if not self.trainer.is_global_zero:
            return {}
        task, metric = self.datamodule.task, self.model.metric
        with as_input_errors():
            return write_report(self.trainer, self.folder, task, metric, predicted, split)

    def _evaluate(self) -> str:
        split = "val" if self.command == "validate" else "test"
        scores = self._score(split, self.options.ckpt_path)
        if not scores:
            raise InputError(f"{self.command} has nothing to score: the {split} split is empty.")
        self.metrics.rows.append({"epoch": self.options.checkpoint["epoch"], **scores})
        self.metrics.rewrite(self.trainer)
        self._write_summary(**{split: scores[f"{split}/{self.model.metric}"]})
        return self._listed(scores)

    def _predict(self) -> str:
        (predicted,) = self._call(self.trainer.predict, self.options.ckpt_path)
        if self.trainer.is_global_zero:
            write_predictions(self.folder, self.model.table_of(predicted, self.datamodule))
        if self.options.config.embeddings:
            embeddings = self.model.to(self.trainer.strategy.root_device).embed(self.datamodule)
            rank_zero_only(write_embeddings)(self.folder / "embeddings.npy", embeddings)
        self._write_summary()
        return f"Predictions for {len(predicted):,} nodes: {self.folder / 'predictions.csv'}"

    def _listed(self, scores: dict[str, float]) -> str:
        return ", ".join(f"{name} {shown(x, metric_of(self.model))}" for name, x in scores.items())

    def _score(self, split: str, checkpoint: str | None) -> dict[str, float]:
        """Score ``checkpoint``, or else the model as it is. An empty split gives nothing."""
        if not getattr(self.datamodule.dataset, f"{split}_mask").any():
            return {}
        method = self.trainer.validate if split == "val" else self.trainer.test
        results = self._call(method, checkpoint, verbose=False)
        return as_row(results[0]) if results else {}

    def _call(self, method: Any, checkpoint: str | None, **settings: Any) -> Any:
        settings.update(datamodule=self.datamodule, ckpt_path=checkpoint, weights_only=True)
        with as_input_errors():
            return method(self.model, **settings)

    @rank_zero_only
    def _keep_the_work(self) -> None:
        """After an early stop, bring the files up to date and say how to go on."""
        if self.checkpoints.last is None:
            return
        last = self.checkpoints.last_model_path
        with suppress(OSError):  # The disk may be what failed,
            self.checkpoints.write()
            self._write_curves()
        if saved := self.checkpoints.on_disk.get(last):
            words = ["s3lightning", "fit", "--config", self.folder / "config.yaml"]
            command = shlex.join(map(str, [*words, "--ckpt_path", last]))
            kept = f"The work up to epoch {saved['epoch']} is kept"
            with suppress(OSError):  # or the terminal.
                print(f"Stopped early. {kept}; to resume: {command}", file=sys.stderr)

    @rank_zero_only
    def _write_curves(self) -> None:
        if self.metrics.rows:
            title = f"{type(self.model.backbone).__name__} on {self.datamodule.dataset.name}"
            names = self.model.metric, metric_of(self.model).title, title
            write_figure(self.folder / "curves.png", draw_curves(self.metrics.rows, *names))

    @rank_zero_only
    def _write_summary(self, **results: Any) -> None:
        summary = {
            "command": self.command,
            "dataset": self.datamodule.dataset.name,
            "metric": self.model.metric,
            **results,
            "from_checkpoint": self.options.ckpt_path,
        }
        write_summary(self.folder / "summary.json", summary, self.trainer.strategy.root_device)
