"""Progress through training and scoring, with the time left for the whole run."""

import math
import time
from typing import Any

from lightning import Callback, Trainer

from bertune.config.schema import Config
from bertune.core import terminal
from bertune.training.callbacks.meter import Meter
from bertune.training.datamodule import TextDataModule

LONG_RUN_SECONDS = 3600


class Progress(Callback):
    def __init__(self, data: TextDataModule, meter: Meter) -> None:
        self.data, self.meter = data, meter
        self._bar: terminal.Bar | None = None
        self._rows = {name: len(split) for name, split in data.corpus.splits.items()}
        self._row_tokens = data.validation.lengths.sum() / self._rows["validation"]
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
                advice = self._advice(module.config)
                terminal.note(f"This run will take about {terminal.duration(left)}, scoring included.{advice}")

    def _advice(self, config: Config) -> str:
        scored = max(self._rows["validation"], self._rows.get("test", 0))
        untried = {
            " budget=20m fixes the training time.": not config.budget,
            " recipe=fast learns more in a minute.": not config.model.freeze,
            " data.limit_eval=2000 scores fewer rows.": scored > 2000,
        }
        return "".join(hint for hint, applies in untried.items() if applies)

    def _seconds_left(self, trainer: Trainer, module: Any) -> float:
        seconds, steps = self.meter.seconds, module.schedule.steps - trainer.global_step
        batches_between = (trainer.val_check_batch or 1) * (trainer.check_val_every_n_epoch or 1)
        validations = max(1, math.ceil(steps * trainer.accumulate_grad_batches / batches_between))
        tokens = (validations * self._rows["validation"] + self._rows.get("test", 0)) * self._row_tokens
        if not (per_token := self._seconds_per_scored_token):
            # Not measured yet. A backward pass costs two forward passes, over the layers that are trained.
            depths = module.network.depths()
            lowest = min(depth for parameter, depth in depths.items() if parameter.requires_grad)
            per_token = seconds / self.meter.totals.tokens / (3 - 2 * lowest / max(depths.values()))
        return steps * seconds / trainer.global_step + tokens * per_token

    def on_validation_start(self, trainer: Trainer, *_: Any) -> None:
        self._close()
        self._bar = terminal.Bar("Validate", -(-self._rows["validation"] // trainer.world_size))

    def on_validation_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, *_: Any) -> None:
        assert self._bar is not None
        module.scoring.advance(self._bar, batch)
        self._seconds_per_scored_token = 1 / (self._bar.rate * self._row_tokens * trainer.world_size)

    def _close(self, *_: Any) -> None:
        if self._bar:
            self._bar.close()
        self._bar = None

    on_validation_epoch_end = on_train_end = on_exception = _close  # type: ignore[assignment]
