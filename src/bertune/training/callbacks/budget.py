"""Fitting the whole learning rate schedule into a given training time."""

import statistics
import time

import numpy as np
from lightning import Callback, LightningModule, Trainer

from bertune.core.hardware import wait_for
from bertune.training.callbacks.cpu import ReuseCpuMemory
from bertune.training.callbacks.meter import Meter
from bertune.training.distributed.collectives import broadcast
from bertune.training.loaders import TrainingBatch
from bertune.training.optimizer import Schedule
from bertune.training.setup import TrainingSetup

WARM_UP_STEPS = 2  # the first allocates the optimiser's state, and the second settles the allocator
TOLERANCE = 0.08  # the share by which a run may miss its budget before its schedule is changed


def steps_within_budget(setup: TrainingSetup, budget: float) -> int:
    """Time a few steps that change no weight, and work out how many steps the rest of the budget holds."""
    probe = SpeedProbe(budget)
    setup.module.total_steps = 1  # any length will do, as the probe holds the learning rate at 0
    trainer = setup.placement.trainer([ReuseCpuMemory(), probe], limit_val_batches=0)
    trainer.fit(setup.module, setup.data)
    tokens = probe.tokens_per_second * (budget - probe.seconds)
    return broadcast(trainer, max(1, TokenCounts(setup).steps_for(tokens)))


class TokenCounts:
    """Converts between steps and tokens. Speed is measured in tokens, so a few unusual batches do not distort it."""

    def __init__(self, setup: TrainingSetup) -> None:
        lengths, accumulate = setup.data.examples("train").lengths, setup.config.trainer.accumulate_grad_batches
        per_batch = np.array([lengths[indices].sum() for indices in setup.data.sampler])
        per_step = np.add.reduceat(per_batch, np.arange(0, len(per_batch), accumulate))
        self._cumulative = np.concatenate([[0], per_step.cumsum()])  # the first epoch stands for the others
        self._steps_per_epoch = len(per_step)

    def tokens_in(self, steps: int) -> int:
        epochs, rest = divmod(steps, self._steps_per_epoch)
        return int(epochs * self._cumulative[-1] + self._cumulative[rest])

    def steps_for(self, tokens: float) -> int:
        epochs, rest = divmod(tokens, self._cumulative[-1])
        return int(epochs * self._steps_per_epoch + np.abs(self._cumulative - rest).argmin())


class SpeedProbe(Callback):
    """Times training steps at a learning rate of 0, and stops after about 3% of the budget."""

    def __init__(self, budget: float) -> None:
        self.allowance = min(0.03 * budget, 15.0)
        self.seconds = 0.0
        self._rates: list[float] = []
        self._tokens, self._step, self._step_began = 0, 0, 0.0

    @property
    def tokens_per_second(self) -> float:
        """The median, because early steps now and then stall while the heap grows."""
        return statistics.median(self._rates)

    def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = 0.0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: object, batch: TrainingBatch, batch_idx: int
    ) -> None:
        self._tokens += batch.global_tokens
        if trainer.global_step == self._step:  # still accumulating
            return
        wait_for(pl_module.device)
        now = time.perf_counter()
        if trainer.global_step > WARM_UP_STEPS:
            self.seconds += now - self._step_began
            self._rates.append(self._tokens / (now - self._step_began))
        self._tokens, self._step, self._step_began = 0, trainer.global_step, now
        trainer.should_stop = broadcast(trainer, self.seconds >= self.allowance and len(self._rates) >= 3)


class KeepToBudget(Callback):
    """Changes the schedule's length if the machine's speed changes by so much that the run would miss its budget."""

    def __init__(self, budget: float, setup: TrainingSetup, meter: Meter) -> None:
        self.budget, self.schedule, self.counts, self.meter = budget, setup.module.schedule, TokenCounts(setup), meter

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        spent, step, planned = broadcast(trainer, self.meter.seconds), trainer.global_step, self.schedule.steps
        if spent < self.budget / 4 or step == 0:
            return
        rate = self.counts.tokens_in(step) / spent
        if abs(self.counts.tokens_in(planned) / rate - self.budget) > TOLERANCE * self.budget:
            self.schedule.steps = max(self.counts.steps_for(rate * self.budget), min(step + 1, planned))


class StopWithSchedule(Callback):
    """Takes the place of the Trainer's `max_steps`, which cannot follow a schedule whose length changes."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def on_train_batch_end(self, trainer: Trainer, *_: object, **__: object) -> None:
        if trainer.global_step >= self.schedule.steps:
            trainer.should_stop = True

    on_train_start = on_train_batch_end  # a run may be resumed after its last step
