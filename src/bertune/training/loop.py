"""Training with validation, as every rank goes through it."""

from collections.abc import Sequence
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import Logger

from bertune.core.hardware import NO_FUSED_ATTENTION_DROPOUT
from bertune.errors import UserError
from bertune.runs import Run
from bertune.training.callbacks.best_model import KeepBest
from bertune.training.callbacks.budget import KeepToBudget, SpeedProbe, Work
from bertune.training.callbacks.checkpoints import Checkpoints
from bertune.training.callbacks.cpu_memory import move_to_lasting_memory
from bertune.training.callbacks.meter import Meter
from bertune.training.callbacks.progress import Progress
from bertune.training.distributed.collectives import broadcast, connected, gather
from bertune.training.module import FineTuneModule
from bertune.training.optimizer import Schedule, count_steps, steps_per_epoch
from bertune.training.setup import TrainingSetup
from bertune.training.stopping import StopRequests
from bertune.training.summary import show_schedule


class StopWithSchedule(Callback):
    """In the place of `max_steps`, which cannot follow a schedule that is refitted to a budget."""

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if trainer.global_step >= module.schedule.steps:
            trainer.should_stop = True

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.on_train_batch_end(trainer, module)  # a run may be resumed after its last step


def plan_steps(job: TrainingSetup) -> int:
    budget = job.config.budget_seconds
    if budget is None:
        return count_steps(job.config.trainer, len(job.data.batches), len(job.manifest.labels))
    probe = SpeedProbe(budget)
    job.placement.trainer([probe], limit_val_batches=0).fit(FineTuneModule(job, schedule=None), job.data)
    job.data.batches.set_epoch(0)
    return broadcast(max(1, Work(job.data).steps_for(probe.tokens_per_second * (budget - probe.seconds))))


def train(
    job: TrainingSetup, run: Run | None, stop: StopRequests, loggers: list[Logger], extra: Sequence[Callback]
) -> None:
    """Train from the run's checkpoint if it has one, and record the outcome. Only the leader is given the `run`."""
    config = job.config
    if job.placement.device.type == "cpu":
        move_to_lasting_memory(job.network)
    if job.placement.device.type in NO_FUSED_ATTENTION_DROPOUT:
        job.network.model.set_attn_implementation("eager")
    with connected(job.placement.trainer()):
        _check_ranks_agree(job)
        stored: Any = run and (run.checkpoint, run.checkpoint.exists(), run.result.get("planned_steps"))
        checkpoint, resuming, planned = broadcast(stored)
        schedule = Schedule(planned or plan_steps(job), config.optim.warmup, config.optim.schedule == "linear")
        module, meter = FineTuneModule(job, schedule), Meter()

        callbacks = [Checkpoints(checkpoint, config.checkpoint.seconds, meter, stop), meter]
        if config.budget_seconds:
            callbacks.append(KeepToBudget(config.budget_seconds, schedule, Work(job.data), meter))
        callbacks.append(StopWithSchedule())
        if run:
            run.update(planned_steps=schedule.steps)
            show_schedule(config, schedule.steps, steps_per_epoch(config.trainer, len(job.data.batches)))
            keep_best = KeepBest(run, job, meter)
            callbacks += [Progress(job.data, meter), keep_best]
        trainer = job.placement.trainer([*callbacks, *extra, *_early_stopping(job)], logger=loggers)

        if module.task.SELF_SUPERVISED and not resuming:  # the model can do this task already: see how well
            trainer.validate(module, job.data, verbose=False)
        trainer.fit(module, job.data, ckpt_path=checkpoint if resuming else None)
        if broadcast(run and trainer.global_step not in [entry["step"] for entry in keep_best.history]):
            trainer.validate(module, job.data, verbose=False)  # the last weights always get their chance
    if run:
        run.update(
            **keep_best.outcome(),
            train_steps=trainer.global_step,
            train_examples=meter.totals.examples,
            train_seconds=round(meter.seconds, 3),
        )


def _check_ranks_agree(job: TrainingSetup) -> None:
    if job.placement.ranks > 1:
        first, *others = gather((job.config, job.data.corpus.fingerprint))
        if any(other != first for other in others):
            raise UserError(
                "The processes of this run were given different settings or different data. Start the same command "
                "on the same files everywhere, or launch separate runs one process at a time."
            )


def _early_stopping(job: TrainingSetup) -> list[Callback]:
    if not (patience := job.config.early_stopping):
        return []
    mode = "max" if job.data.corpus.task.scorer.METRICS[job.monitor].sign > 0 else "min"
    return [EarlyStopping(f"validation/{job.monitor}", patience=patience, mode=mode, check_on_train_epoch_end=False)]
