"""`Trainer.fit` with a run's callbacks. Every rank goes through this."""

from collections.abc import Sequence

from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger

from bertune.core import terminal
from bertune.errors import UserError
from bertune.runs import Run
from bertune.training.callbacks.best_model import KeepBest, ScoreListener
from bertune.training.callbacks.budget import KeepToBudget, StopWithSchedule, steps_within_budget
from bertune.training.callbacks.checkpoints import Checkpoints, SeedDropout
from bertune.training.callbacks.cpu import ReuseCpuMemory
from bertune.training.callbacks.meter import Meter
from bertune.training.callbacks.progress import Progress
from bertune.training.distributed.collectives import all_gather, broadcast, process_group
from bertune.training.optimizer import count_steps
from bertune.training.setup import TrainingSetup
from bertune.training.stopping import StopRequests
from bertune.training.summary import show_schedule


def train(
    setup: TrainingSetup,
    stop: StopRequests,
    extra: Sequence[Callback],
    run: Run | None = None,
    loggers: Sequence[Logger] = (),
    on_score: ScoreListener | None = None,
) -> None:
    """Train, from the run's checkpoint if it has one, and record the outcome. Only rank 0 is given the last three."""
    config, module, data = setup.config, setup.module, setup.data
    meter = Meter(config.trainer.log_every_n_steps)
    with process_group(trainer := setup.placement.trainer()):
        if len(set(all_gather(trainer, repr((config, data.corpus.fingerprint))))) > 1:
            raise UserError(
                "The processes of this run were given different settings or different data. Start the same command "
                "on the same files everywhere, or launch separate runs one process at a time."
            )
        state = broadcast(trainer, (run.checkpoint, run.checkpoint.exists(), run.record.planned_steps) if run else None)
        assert state is not None
        checkpoint, resuming, planned_steps = state
        module.total_steps = planned_steps or _plan_steps(setup)

        callbacks = [ReuseCpuMemory(), Checkpoints(checkpoint, config.checkpoint.seconds, meter, stop), meter]
        if config.budget_seconds:
            callbacks.append(KeepToBudget(config.budget_seconds, setup, meter))
        callbacks.append(StopWithSchedule(module.schedule))
        if run:
            run.update(planned_steps=module.total_steps)
            show_schedule(setup, module.total_steps)
            if not any(isinstance(callback, ProgressBar) for callback in extra):
                callbacks.append(Progress(setup, meter))
            callbacks.append(keep_best := KeepBest(run, setup, meter, on_score))
        callbacks += [*extra, *_early_stopping(setup), SeedDropout(config.seed)]

        trainer = setup.placement.trainer(
            callbacks, logger=list(loggers) or DummyLogger(), default_root_dir=checkpoint.parents[1]
        )
        if module.task.VALIDATE_BEFORE_TRAINING and not resuming:
            trainer.validate(module, data, verbose=False)
        trainer.fit(module, data, ckpt_path=checkpoint if resuming else None)
        if broadcast(trainer, run and not keep_best.has_validated(trainer.global_step)):
            trainer.validate(module, data, verbose=False)  # the last weights may be the best
    if run:
        if module.step_summary:
            terminal.say("Steps", module.step_summary)
        run.update(
            **keep_best.outcome(),
            train_steps=trainer.global_step,
            train_examples=meter.totals.examples,
            train_seconds=round(meter.seconds, 3),
        )


def _plan_steps(setup: TrainingSetup) -> int:
    if budget := setup.config.budget_seconds:
        return steps_within_budget(setup, budget)
    return count_steps(setup.config.trainer, len(setup.data.sampler), len(setup.data.task.labels))


def _early_stopping(setup: TrainingSetup) -> list[Callback]:
    if not (patience := setup.config.early_stopping):
        return []
    mode = "max" if setup.monitor_sign > 0 else "min"
    return [EarlyStopping(f"validation/{setup.monitor}", patience=patience, mode=mode, check_on_train_epoch_end=False)]
