"""``best.ckpt`` and ``last.ckpt``, kept current at little cost."""

import io
import math
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.trainer.states import TrainerFn

from s3lightning.files import atomic_write
from s3lightning.run.budget import TimeBudget
from s3lightning.run.metrics import MetricsFile

Snapshot = dict[str, Any]


class BestAndLast(Checkpoint):
    """Keep the checkpoints of the best validation epoch and of the latest one.

    Each epoch ends with a copy in memory. A thread writes the copies out as often as its time
    budget allows, and both files are brought up to date however training ends.

    Two entries are added to Lightning's checkpoint. ``val_score`` is the epoch's validation score,
    or None; until an epoch has one, the latest epoch is the best. ``earlier_best`` is the whole
    best checkpoint, or None if this is it, so that one file is all a resumed run needs.

    Args:
        folder: Where the two files go.
        metrics: The source of scores. It must precede this callback in the Trainer's list.
        writes: Whether to write the files, or only to keep :attr:`best` in memory.
    """

    def __init__(self, folder: Path, metrics: MetricsFile, writes: bool = True) -> None:
        self.best_model_path = folder / "best.ckpt"
        self.last_model_path = folder / "last.ckpt"
        self.last: Snapshot | None = None
        self._metrics, self._writes = metrics, writes
        self._budget = TimeBudget(share=0.02)
        self._writer = ThreadPoolExecutor(max_workers=1)
        self._writing: Future[None] | None = None
        self._on_disk: dict[Path, Snapshot] = {}

    @property
    def best(self) -> Snapshot | None:
        """The checkpoint of the first epoch that reached the highest score."""
        return self.last and (self.last["earlier_best"] or self.last)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: Snapshot
    ) -> None:
        if trainer.state.fn == TrainerFn.FITTING:
            # A copy, because the optimizer goes on to update the loaded tensors in place.
            self.last = {"val_score": None, "earlier_best": None, **_copy(checkpoint)}
            if getattr(trainer.datamodule, "new_graph", False):  # type: ignore[attr-defined]
                self.last.update(val_score=None, earlier_best=None)  # scores of another graph

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        score = self._metrics.rows[-1].get(f"val/{pl_module.metric}", math.nan)
        best = self.best
        improved = best is None or best["val_score"] is None or score > best["val_score"]
        self.last = {
            # Trainer.save_checkpoint would also write the file, and has no public first half.
            **_copy(trainer._checkpoint_connector.dump_checkpoint(weights_only=False)),
            "val_score": None if math.isnan(score) else score,
            "earlier_best": None if improved else best,
        }
        if self._writing is not None and self._writing.done():
            finished, self._writing = self._writing, None
            finished.result()  # a failed write stops the run, while the files are still recent
        if trainer.is_global_zero and self._writing is None and self._budget.available:
            self._writing = self._writer.submit(self._write, self.last)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._flush(trainer)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if not isinstance(exception, OSError):  # the disk may be what failed
            self._flush(trainer)

    def _flush(self, trainer: Trainer) -> None:
        self._writer.shutdown()
        if trainer.is_global_zero and self.last is not None:
            self._write(self.last)

    def _write(self, last: Snapshot) -> None:
        if not self._writes:
            return
        files = {self.best_model_path: last["earlier_best"] or last, self.last_model_path: last}
        with self._budget.spend():
            for path, snapshot in files.items():
                if self._on_disk.get(path) is not snapshot:
                    # Through memory, because torch.save hides the cause when a write fails.
                    torch.save(snapshot, contents := io.BytesIO())
                    with atomic_write(path) as file:
                        file.write(contents.getbuffer())
                    self._on_disk[path] = snapshot


def _copy(value: Any) -> Any:
    """Copy nested containers and tensors, on their own device; far quicker than ``deepcopy``."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, dict):
        copied = value.copy()  # keeps the type: a scheduler's Counter must stay one
        for key, item in value.items():
            copied[key] = _copy(item)
        return copied
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    return value
