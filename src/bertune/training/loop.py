"""A run's two stages: training with validation, then one pass over the test split."""

from collections.abc import Sequence
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import Logger

from bertune.config import Config
from bertune.inference.saved import load_model
from bertune.training.allocator import move_to_lasting_memory
from bertune.training.budget import KeepToBudget, SpeedProbe, Work
from bertune.training.checkpoints import Checkpoints
from bertune.training.meter import Meter
from bertune.training.module import FineTuning
from bertune.training.optimizer import Schedule, count_steps, steps_per_epoch
from bertune.training.preparation import Prepared, build_trainer
from bertune.training.progress import Progress
from bertune.training.run import Run
from bertune.training.selection import KeepBest
from bertune.training.stopping import StopRequests
from bertune.training.summary import show_schedule


class StopWithSchedule(Callback):
    """In the place of `max_steps`, which cannot follow a schedule that is refitted to a budget."""

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if trainer.global_step >= module.schedule.steps:
            trainer.should_stop = True

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.on_train_batch_end(trainer, module)  # a run may be resumed after its last step


def plan_steps(config: Config, job: Prepared, work: Work) -> int:
    if config.budget_seconds is None:
        return count_steps(config.trainer, len(job.data.batches), len(job.manifest.labels))
    probe = SpeedProbe(config.budget_seconds)
    dry_run = FineTuning(job.classifier, job.data.corpus, config, schedule=None)
    build_trainer(config, [probe], limit_val_batches=0).fit(dry_run, job.data)
    job.classifier.zero_grad()
    job.data.batches.set_epoch(0)
    return max(1, work.steps_for(probe.tokens_per_second * (config.budget_seconds - probe.seconds)))


def train(
    config: Config,
    job: Prepared,
    run: Run,
    stop: StopRequests,
    loggers: list[Logger],
    extra: Sequence[Callback],
) -> None:
    """Train from the run's checkpoint if it has one, and record the outcome."""
    if job.device.type == "cpu":
        move_to_lasting_memory(job.classifier)
    work = Work(job.data, config.trainer)
    if "planned_steps" not in run.result:
        run.update(planned_steps=plan_steps(config, job, work))
    schedule = Schedule(run.result["planned_steps"], config.optim.warmup, config.optim.schedule == "linear")
    show_schedule(config, schedule.steps, steps_per_epoch(config.trainer, len(job.data.batches)))
    module = FineTuning(job.classifier, job.data.corpus, config, schedule)

    meter = Meter()
    keep_best = KeepBest(run, job.data, job.manifest, job.monitor, meter)
    callbacks = [Checkpoints(run.checkpoint, config.checkpoint.seconds, meter, stop), meter]
    if config.budget_seconds:
        callbacks.append(KeepToBudget(config.budget_seconds, schedule, work, meter))
    callbacks += [StopWithSchedule(), Progress(job.data, meter), keep_best, *extra]
    if config.early_stopping:
        callbacks.append(
            EarlyStopping(
                f"validation/{job.monitor}",
                patience=config.early_stopping,
                mode="max" if module.task.MONITORS[job.monitor] > 0 else "min",
                check_on_train_epoch_end=False,
            )
        )
    trainer = build_trainer(config, callbacks, logger=loggers)
    trainer.fit(module, job.data, ckpt_path=run.checkpoint if run.checkpoint.exists() else None)

    if trainer.global_step not in [entry["step"] for entry in keep_best.history]:
        trainer.validate(module, job.data, verbose=False)  # the last weights always get their chance
    best = keep_best.best
    run.update(
        metrics={"validation": best["metrics"]},
        warnings=best["warnings"],
        best_step=best["step"],
        train_steps=trainer.global_step,
        train_examples=meter.totals.examples,
        train_seconds=round(meter.seconds, 3),
        history=keep_best.history,
    )


def test(config: Config, job: Prepared, run: Run) -> None:
    """Score the model as it was saved, which proves the stored form too."""
    classifier, _, _ = load_model(run.model, config.head._target_)
    module = FineTuning(classifier, job.data.corpus, config, schedule=None)
    build_trainer(config, [Progress(job.data, Meter())]).test(module, job.data, verbose=False)
    scored = module.scored["test"]
    run.write_predictions("test", job.data.corpus, module.task.decode(scored.probabilities))
    if scored.metrics:
        run.update(metrics=run.result["metrics"] | {"test": scored.metrics})
