"""Counting and timing the training steps, and logging their loss."""

import math
import statistics
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from bertune.core.hardware import wait_for
from bertune.errors import diverged
from bertune.training.distributed.collectives import all_gather
from bertune.training.loaders import TrainingBatch


@dataclass
class Totals:
    seconds: float = 0.0
    examples: int = 0
    tokens: int = 0
    loss: float = 0.0  # summed over `loss_steps`, which restart at each validation
    loss_steps: float = 0.0


class Meter(Callback):
    """Times the training steps alone. Losses are read only at logging steps, since reading one waits for a GPU."""

    def __init__(self, log_every: int) -> None:
        self.log_every, self.totals = log_every, Totals()
        self.recent_loss = math.nan
        self._losses: list[Tensor] = []  # each batch's term of its step's loss
        self._steps_in_losses = 0.0
        self._running_since: float | None = None
        self._logged_step = 0

    @property
    def seconds(self) -> float:
        running = 0 if self._running_since is None else time.perf_counter() - self._running_since
        return self.totals.seconds + running

    def pause(self, trainer: Trainer) -> None:
        wait_for(trainer.strategy.root_device)
        self.totals.seconds, self._running_since = self.seconds, None
        self._read_losses(trainer)

    def take_mean_loss(self) -> float | None:
        """The mean training loss since the last call."""
        totals = self.totals
        mean = totals.loss / totals.loss_steps if totals.loss_steps else None
        totals.loss, totals.loss_steps = 0.0, 0.0
        return mean

    def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
        if self._running_since is None:
            self._running_since = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: object, batch: TrainingBatch, batch_idx: int
    ) -> None:
        assert isinstance(outputs, Mapping)
        self.totals.examples += batch.global_examples
        self.totals.tokens += batch.global_tokens
        self._steps_in_losses += batch.step_share
        self._losses.append(outputs["loss"])
        if trainer.global_step >= self._logged_step + self.log_every:
            self._logged_step = trainer.global_step
            self._read_losses(trainer)
            values = {
                "train/loss": self.recent_loss,
                "train/lr": trainer.optimizers[0].param_groups[0]["lr"],
                "train/examples_per_second": self.totals.examples / self.seconds,
            }
            for logger in trainer.loggers:
                logger.log_metrics(values, trainer.global_step)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.pause(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.pause(trainer)

    def _read_losses(self, trainer: Trainer) -> None:
        if not self._losses:
            return
        total = statistics.fmean(all_gather(trainer, float(sum(self._losses))))
        if not math.isfinite(total):
            raise diverged(trainer.global_step)
        self.recent_loss = total / (self._steps_in_losses or 1)
        self.totals.loss += total
        self.totals.loss_steps += self._steps_in_losses
        self._losses, self._steps_in_losses = [], 0.0

    def state_dict(self) -> dict:
        return asdict(self.totals) | {"logged_step": self._logged_step}

    def load_state_dict(self, state_dict: dict) -> None:
        fields = dict(state_dict)
        self._logged_step = fields.pop("logged_step")
        self.totals = Totals(**fields)
