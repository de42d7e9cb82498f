"""Giving up on a weak trial of a search."""

from typing import TYPE_CHECKING

from lightning import Callback, LightningModule, Trainer

from bertune.errors import Pruned
from bertune.training.callbacks.best_model import KeepBest

if TYPE_CHECKING:
    from optuna import Trial

STAGES = 4


class ReportProgress(Callback):
    """Trials differ in their number of steps, so they are compared at each quarter of their own schedule."""

    def __init__(self, trial: "Trial") -> None:
        self.trial, self._stage = trial, 0

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = next(callback for callback in trainer.callbacks if isinstance(callback, KeepBest))  # type: ignore[attr-defined]
        stage = int(STAGES * trainer.global_step / scores.module.schedule.steps + 0.1)
        if trainer.sanity_checking or not self._stage < stage < STAGES:
            return
        self._stage = stage
        self.trial.report(scores.sign * scores.module.metrics[scores.monitor], stage)
        if self.trial.should_prune():
            raise Pruned
