"""Giving up on a weak trial of a search."""

from typing import Any

from lightning import Callback, Trainer

from bertune.errors import Pruned

STAGES = 4


class ReportProgress(Callback):
    """Trials differ in their steps, so they are compared at each quarter of their own schedule."""

    def __init__(self, trial: Any) -> None:
        self.trial, self._stage = trial, 0

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        stage = int(STAGES * trainer.global_step / module.schedule.steps + 0.1)
        if trainer.sanity_checking or not self._stage < stage < STAGES:
            return
        self._stage = stage
        self.trial.report(module.task.scorer.METRICS[module.monitor].sign * module.metrics[module.monitor], stage)
        if self.trial.should_prune():
            raise Pruned
