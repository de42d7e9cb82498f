"""Exact resumption: a resumed run ends with the same weights as one that was never stopped."""

import time
from pathlib import Path

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from bertune.core import terminal
from bertune.core.storage import replacing
from bertune.errors import Interrupted, UserError, first_line
from bertune.training.callbacks.meter import Meter
from bertune.training.distributed.collectives import all_gather
from bertune.training.optimizer import check_finite
from bertune.training.stopping import StopRequests


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer goes through the system's temporary folder and swallows permission errors."""

    def save_checkpoint(self, checkpoint: dict, path: str | Path, storage_options: object = None) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: str | Path, *_: object, **__: object) -> dict:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file can fail in any layer of the reader
            raise UserError(
                f"{path} is damaged ({first_line(error):.100}). Delete it to resume from the first step."
            ) from error
        if "TextData" in checkpoint:  # the data module's class name in bertune 0.1
            checkpoint["TextDataModule"] = checkpoint.pop("TextData")
        return checkpoint


class SeedDropout(Callback):
    """Makes dropout depend on the seed and the batch's position alone, so a checkpoint needs no random state."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: object, batch_idx: int) -> None:
        seeds = np.random.SeedSequence([self.seed, trainer.current_epoch, batch_idx, trainer.global_rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))


class Checkpoints(Callback):
    """Saves every `seconds` and when asked to stop, always just before a batch, with no gradients pending."""

    def __init__(self, path: Path, seconds: float, meter: Meter, stop: StopRequests) -> None:
        self.path, self.seconds, self.meter, self.stop = path, seconds, meter, stop
        self._last = time.monotonic()
        self._gradients_pending = self._saving = False

    def on_train_start(self, *_: object) -> None:
        self.stop.listen()  # in the place of Lightning's SIGTERM handler, which exits with 0 and saves nothing
        self.stop.deferring = True
        self._last = time.monotonic()

    def on_before_backward(self, *_: object) -> None:
        self._gradients_pending = True

    def on_before_optimizer_step(self, *_: object) -> None:
        self._gradients_pending = False

    def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
        self._save_if_due(trainer)

    def on_validation_batch_start(self, trainer: Trainer, *_: object) -> None:
        if not trainer.sanity_checking:
            self._save_if_due(trainer)

    def _save_if_due(self, trainer: Trainer) -> None:
        if self._gradients_pending:
            return
        due = self.stop.wants_checkpoint or (trainer.is_global_zero and time.monotonic() - self._last >= self.seconds)
        signals, due_by_rank = zip(*all_gather(trainer, (self.stop.received, due)), strict=True)
        stopping = next(filter(None, signals), None)  # a signal to any rank stops them all, at this same batch
        if not (stopping or any(due_by_rank)):
            return
        if stopping and trainer.is_global_zero:
            terminal.note("Saving first. Press Ctrl-C again to stop without saving.", "Stopping")
        self.meter.pause(trainer)
        check_finite(trainer.lightning_module)
        self._saving = True
        trainer.save_checkpoint(self.path, weights_only=False)
        self._saving = False
        self._last, self.stop.wants_checkpoint = time.monotonic(), False
        if stopping:
            raise Interrupted(stopping)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict) -> None:
        """Wind Lightning's counters back to before the coming batch, or to the start of this validation."""
        if not self._saving:  # this is the checkpoint of another callback
            return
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
