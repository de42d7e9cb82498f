"""Fitting the whole schedule into a given training time."""

import time
from typing import Any

from lightning import Callback, Trainer

from bertune.batch import Batch
from bertune.hardware import wait_for
from bertune.training.meter import Meter
from bertune.training.optimizer import Schedule

WARM_UP_STEPS = 2  # the first allocates the optimiser's state, the second settles the allocator
TOLERANCE = 0.05


class SpeedProbe(Callback):
    """Times the steps of a dry run, then stops it. It spends about 3% of the budget."""

    def __init__(self, budget: float) -> None:
        self.allowance = min(0.03 * budget, 10.0)
        self.seconds, self.tokens = 0.0, 0
        self._started: float | None = None

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, index: int) -> None:
        if trainer.global_step < WARM_UP_STEPS:
            return
        if self._started is None:
            wait_for(module.device)
            self._started = time.perf_counter()
            return
        self.tokens += len(batch.ids)
        if time.perf_counter() - self._started >= self.allowance and trainer.global_step > WARM_UP_STEPS + 1:
            wait_for(module.device)
            self.seconds = time.perf_counter() - self._started
            trainer.should_stop = True

    def steps_within(self, budget: float, tokens_per_step: float) -> int:
        """Going by tokens keeps a few unusually long or short batches from misleading the estimate."""
        return max(1, round((budget - self.seconds) / (self.seconds / self.tokens * tokens_per_step)))


class KeepToBudget(Callback):
    """Refits the schedule if the machine's speed changes by so much that the run would miss its budget."""

    def __init__(self, budget: float, schedule: Schedule, meter: Meter) -> None:
        self.budget, self.schedule, self.meter = budget, schedule, meter

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        spent, step = self.meter.seconds, trainer.global_step
        if spent < self.budget / 4 or step == 0:
            return
        if abs(spent / step * self.schedule.steps - self.budget) > TOLERANCE * self.budget:
            self.schedule.steps = max(round(self.budget / spent * step), min(step + 1, self.schedule.steps))
