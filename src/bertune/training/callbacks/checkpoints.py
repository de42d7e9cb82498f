"""Checkpoints from which a run continues exactly: written by the clock, and when asked to stop."""

import time
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from bertune.core import terminal
from bertune.core.storage import replacing
from bertune.errors import Interrupted, UserError, first_line
from bertune.training.callbacks.meter import Meter
from bertune.training.distributed.collectives import gather
from bertune.training.stopping import StopRequests


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer goes through the system's temporary folder and swallows permission errors."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file can fail in any layer of the reader
            raise UserError(
                f"{path} is damaged ({first_line(error):.100}). Delete it to resume from the first step."
            ) from error
        if "TextData" in checkpoint:  # the data module's class name in bertune 0.1
            checkpoint["TextDataModule"] = checkpoint.pop("TextData")
        return checkpoint


class Checkpoints(Callback):
    """Saves just before a batch, of training or of validation, when no gradients are pending."""

    def __init__(self, path: Path, seconds: float, meter: Meter, stop: StopRequests) -> None:
        self.path, self.seconds, self.meter, self.stop = path, seconds, meter, stop
        self._last = time.monotonic()
        self._gradients_pending = False

    def on_train_start(self, *_: Any) -> None:
        self.stop.listen()  # in the place of Lightning's SIGTERM handler, which exits with 0 and saves nothing
        self.stop.deferring = True
        self._last = time.monotonic()

    def on_before_backward(self, *_: Any) -> None:
        self._gradients_pending = True

    def on_before_optimizer_step(self, *_: Any) -> None:
        self._gradients_pending = False

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._save_if_due(trainer)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if not trainer.sanity_checking:
            self._save_if_due(trainer)

    def _save_if_due(self, trainer: Any) -> None:
        if self._gradients_pending:
            return
        overdue = trainer.is_global_zero and time.monotonic() - self._last >= self.seconds
        signals, due = zip(*gather((self.stop.received, overdue or self.stop.wants_checkpoint)), strict=True)
        stopping = next(filter(None, signals), None)  # a signal to any rank stops them all, at this same batch
        if not (stopping or any(due)):
            return
        if stopping and trainer.is_global_zero:
            terminal.note("Saving first. Press Ctrl-C again to stop without saving.", "Stopping")
        self.meter.pause(trainer)
        trainer.lightning_module.check_finite()
        trainer.save_checkpoint(self.path, weights_only=False)
        self._last, self.stop.wants_checkpoint = time.monotonic(), False
        if stopping:
            raise Interrupted(stopping)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Wind Lightning's counters back to before the coming batch, or to the start of this validation."""
        loop = checkpoint["loops"]["fit_loop"]
        training, validation = loop["epoch_loop.batch_progress"], loop["epoch_loop.val_loop.batch_progress"]
        if trainer.training:
            training["is_last_batch"] = False
            for counts in (training["total"], training["current"]):
                counts["ready"] = counts["completed"]
        # Lightning repeats a validation if it finds one of its batches started but not processed.
        begun = int(trainer.validating)
        validation["total"] = {"ready": begun, "started": begun, "processed": 0, "completed": 0}
        validation["current"] = dict.fromkeys(validation["current"], 0)
        validation["is_last_batch"] = False
