"""Progress through training and scoring, with the time left for the whole run."""

import math
import time
from typing import Any

from lightning import Callback, Trainer

from bertune import terminal
from bertune.batch import Batch
from bertune.training.datamodule import TextData
from bertune.training.meter import Meter

LONG_RUN_SECONDS = 3600


class Progress(Callback):
    def __init__(self, data: TextData, meter: Meter) -> None:
        self.data, self.meter = data, meter
        self._bar: terminal.Bar | None = None
        self._tokens = {name: int(split.lengths.sum()) for name, split in data.splits.items()}
        self._seconds_per_scored_token: float | None = None
        self._shown = 0.0
        self._forecast_made = False

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if not trainer.global_step or time.monotonic() - self._shown < 0.2:
            return
        self._shown = time.monotonic()
        self._bar = self._bar or terminal.Bar("Train", module.schedule.steps)
        self._bar.total = module.schedule.steps
        left, loss = self._seconds_left(trainer, module), self.meter.recent_loss
        self._bar.show(
            trainer.global_step,
            ("" if math.isnan(loss) else f"loss {loss:.3f}, ")
            + f"{self.meter.totals.examples / self.meter.seconds:,.1f} rows/s, {terminal.duration(left)} left",
        )
        if not self._forecast_made and self.meter.seconds > 10 and trainer.global_step > 2:
            self._forecast_made = True
            if left > LONG_RUN_SECONDS:
                terminal.note(
                    f"This run will take about {terminal.duration(left)}, scoring included. For a shorter one, "
                    "fix the training time with budget=20m, get more from it with recipe=fast, and score "
                    "fewer rows with data.limit_eval=2000."
                )

    def _seconds_left(self, trainer: Trainer, module: Any) -> float:
        seconds, steps = self.meter.seconds, module.schedule.steps - trainer.global_step
        batches_between = (trainer.val_check_batch or 1) * (trainer.check_val_every_n_epoch or 1)
        validations = max(1, math.ceil(steps * trainer.accumulate_grad_batches / batches_between))
        tokens = validations * self._tokens["validation"] + self._tokens.get("test", 0)
        if not (per_token := self._seconds_per_scored_token):
            # Not measured yet. A backward pass costs two forward passes, over the layers that are trained.
            depths = module.classifier.depths()
            lowest = min(depth for parameter, depth in depths.items() if parameter.requires_grad)
            per_token = seconds / self.meter.totals.tokens / (3 - 2 * lowest / max(depths.values()))
        return steps * seconds / trainer.global_step + tokens * per_token

    def _start_scoring(self, name: str) -> None:
        self._close()
        self._bar = terminal.Bar(name.capitalize(), len(self.data.splits[name]))

    def _count_scored(self, name: str, batch: Batch) -> None:
        assert self._bar is not None
        row_tokens = self._tokens[name] / self._bar.total
        self._bar.advance(len(batch.rows), effort=len(batch.ids) / row_tokens)
        self._seconds_per_scored_token = 1 / (self._bar.rate * row_tokens)

    def on_validation_start(self, *_: Any) -> None:
        self._start_scoring("validation")

    def on_validation_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, *_: Any) -> None:
        self._count_scored("validation", batch)

    def on_test_start(self, *_: Any) -> None:
        self._start_scoring("test")

    def on_test_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, *_: Any) -> None:
        self._count_scored("test", batch)

    def _close(self, *_: Any) -> None:
        if self._bar:
            self._bar.close()
        self._bar = None

    on_validation_epoch_end = on_test_epoch_end = on_train_end = on_exception = _close  # type: ignore[assignment]
