"""Fitting the whole schedule into a given training time."""

import statistics
import time
from typing import Any

import numpy as np
from lightning import Callback, Trainer

from bertune.core.hardware import wait_for
from bertune.training.callbacks.meter import Meter
from bertune.training.datamodule import TextDataModule
from bertune.training.distributed.collectives import broadcast
from bertune.training.optimizer import Schedule

WARM_UP_STEPS = 2  # the first allocates the optimiser's state, the second settles the allocator
TOLERANCE = 0.08


class Work:
    """Converts between steps and tokens. Time goes by tokens, so a few unusual batches do not mislead it."""

    def __init__(self, data: TextDataModule) -> None:
        tokens = np.array([data.train.lengths[chosen].sum() for chosen in data.batches])
        per_step = np.add.reduceat(tokens, np.arange(0, len(tokens), data.accumulate))
        self._before = np.concatenate([[0], per_step.cumsum()])  # the first epoch stands for the others
        self._epoch = len(per_step)

    def tokens_in(self, steps: int) -> int:
        epochs, rest = divmod(steps, self._epoch)
        return int(epochs * self._before[-1] + self._before[rest])

    def steps_for(self, tokens: float) -> int:
        epochs, rest = divmod(tokens, self._before[-1])
        return int(epochs * self._epoch + np.abs(self._before - rest).argmin())


class SpeedProbe(Callback):
    """Times the steps of a dry run, then stops it. It spends about 3% of the budget."""

    def __init__(self, budget: float) -> None:
        self.allowance = min(0.03 * budget, 15.0)
        self.seconds = 0.0
        self._rates: list[float] = []
        self._tokens, self._step, self._step_began = 0, 0, 0.0

    @property
    def tokens_per_second(self) -> float:
        """The median, because early steps now and then stall while the heap grows."""
        return statistics.median(self._rates)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self._tokens += batch.whole.tokens
        if trainer.global_step == self._step:  # still accumulating
            return
        wait_for(module.device)
        now = time.perf_counter()
        if trainer.global_step > WARM_UP_STEPS:
            self.seconds += now - self._step_began
            self._rates.append(self._tokens / (now - self._step_began))
        self._tokens, self._step, self._step_began = 0, trainer.global_step, now
        trainer.should_stop = broadcast(self.seconds >= self.allowance and len(self._rates) >= 3)


class KeepToBudget(Callback):
    """Refits the schedule if the machine's speed changes by so much that the run would miss its budget."""

    def __init__(self, budget: float, schedule: Schedule, work: Work, meter: Meter) -> None:
        self.budget, self.schedule, self.work, self.meter = budget, schedule, work, meter

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        spent, step, planned = broadcast(self.meter.seconds), trainer.global_step, self.schedule.steps
        if spent < self.budget / 4 or step == 0:
            return
        rate = self.work.tokens_in(step) / spent
        if abs(self.work.tokens_in(planned) / rate - self.budget) > TOLERANCE * self.budget:
            self.schedule.steps = max(self.work.steps_for(rate * self.budget), min(step + 1, planned))
