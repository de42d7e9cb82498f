"""The progress bar, with the time left for the whole run."""

import math
import time

import numpy as np
from lightning import Callback, LightningModule, Trainer

from bertune.core import terminal
from bertune.training.callbacks.meter import Meter
from bertune.training.loaders import EvaluationBatch
from bertune.training.setup import TrainingSetup

LONG_RUN_SECONDS = 3600  # a run that will take longer says so early


class Progress(Callback):
    def __init__(self, setup: TrainingSetup, meter: Meter) -> None:
        self.config, self.module, self.meter = setup.config, setup.module, meter
        self._bar: terminal.Bar | None = None
        self._rows = {name: len(split) for name, split in setup.data.corpus.splits.items()}
        self._tokens_per_row = setup.data.examples("validation").lengths.sum() / self._rows["validation"]
        self._seconds_per_scored_token: float | None = None
        self._last_shown = 0.0
        self._checked_length = False

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        if not trainer.global_step or time.monotonic() - self._last_shown < 0.2:
            return
        self._last_shown = time.monotonic()
        self._bar = self._bar or terminal.Bar("Train", self.module.schedule.steps)
        self._bar.total = self.module.schedule.steps
        left = self._seconds_left(trainer)
        loss = "" if math.isnan(self.meter.recent_loss) else f"loss {self.meter.recent_loss:.3f}, "
        rate = self.meter.totals.examples / self.meter.seconds
        self._bar.show(trainer.global_step, f"{loss}{rate:,.1f} rows/s, {terminal.duration(left)} left")
        if not self._checked_length and self.meter.seconds > 10 and trainer.global_step > 2:
            self._checked_length = True
            if left > LONG_RUN_SECONDS:
                terminal.note(f"This run will take about {terminal.duration(left)}, scoring included.{self._hints()}")

    def _hints(self) -> str:
        scored_rows = max(self._rows["validation"], self._rows.get("test", 0))
        hints = {
            " budget=20m sets the training time.": not self.config.budget,
            " recipe=fast reaches a better score in a short time.": not self.config.model.freeze,
            " data.limit_eval=2000 scores fewer rows.": scored_rows > 2000,
        }
        return "".join(hint for hint, applies in hints.items() if applies)

    def _seconds_left(self, trainer: Trainer) -> float:
        seconds, steps = self.meter.seconds, self.module.schedule.steps - trainer.global_step
        batches_between = (trainer.val_check_batch or 1) * (trainer.check_val_every_n_epoch or 1)
        validations = max(1, math.ceil(steps * trainer.accumulate_grad_batches / batches_between))
        tokens = (validations * self._rows["validation"] + self._rows.get("test", 0)) * self._tokens_per_row
        if not (per_token := self._seconds_per_scored_token):
            # Not measured yet. A backward pass costs two forward passes, over the layers that are trained.
            depths = self.module.network.depths()
            lowest = min(depth for parameter, depth in depths.items() if parameter.requires_grad)
            per_token = seconds / self.meter.totals.tokens / (3 - 2 * lowest / max(depths.values()))
        return steps * seconds / trainer.global_step + tokens * per_token

    def on_validation_start(self, trainer: Trainer, *_: object) -> None:
        self._close()
        self._bar = terminal.Bar("Validate", math.ceil(self._rows["validation"] / trainer.world_size))

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: object, batch: EvaluationBatch, *_: object
    ) -> None:
        assert self._bar and self.module.evaluator
        self.module.evaluator.scoring.advance(self._bar, np.unique(batch.example_indices))
        self._seconds_per_scored_token = 1 / (self._bar.rate * self._tokens_per_row * trainer.world_size)

    def _close(self, *_: object, **__: object) -> None:
        if self._bar:
            self._bar.close()
        self._bar = None

    on_validation_epoch_end = on_train_end = on_exception = _close
