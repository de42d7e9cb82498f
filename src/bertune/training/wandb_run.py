"""A run in Weights & Biases. Texts and weights go there only when asked for."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING

from lightning.pytorch.loggers import Logger, WandbLogger

from bertune.config.schema import Config
from bertune.core import terminal
from bertune.errors import Pruned, UserError, first_line
from bertune.runs import Run
from bertune.tasks import Task

if TYPE_CHECKING:
    from wandb import Run as WandbRun

UPLOADED_MISTAKES = 200
STEP = "trainer/global_step"  # where Lightning's logger puts the step


@contextmanager
def wandb_logger(config: Config, run: Run, task: Task) -> Iterator[Logger]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # or the client reports to its makers, even offline
    import wandb

    try:
        tracked = _start(config, run)
    except wandb.Error as error:
        raise UserError(
            f"W&B refused to start the run: {first_line(error).rstrip('.')}. Check the key with "
            "`wandb login --relogin`, and logger.entity, or set WANDB_MODE=offline to record without an account."
        ) from error
    if tracked.disabled:
        where = "disabled by WANDB_MODE or `wandb disabled`"
    elif tracked.offline:
        where = f"offline; upload it with: wandb sync {tracked.settings.sync_dir}"
    else:
        where = str(tracked.url)
    exit_code = 0
    try:
        run.update(wandb_id=tracked.id)
        # Lightning does this only for a run that it starts itself. Without it, curves are plotted by log call.
        tracked.define_metric(STEP)
        tracked.define_metric("*", step_metric=STEP, step_sync=True)
        yield WandbLogger(experiment=tracked)
        _log_outcome(tracked, config, run, task)
    except BaseException as error:
        exit_code = int(not isinstance(error, Pruned))
        raise
    finally:
        tracked.finish(exit_code=exit_code)
        terminal.say("W&B", where)


def _start(config: Config, run: Run) -> "WandbRun":
    import wandb

    settings = wandb.Settings(silent=True, console="off", save_code=False, disable_git=True)
    mode = wandb.setup(settings).settings.mode
    if mode not in ("offline", "disabled") and not wandb.login(prompt=False, verify=False):
        mode = "offline"  # without a key, wandb.init would wait at a prompt
    record = run.record
    group = record.sweep.name if record.sweep else None
    return wandb.init(
        id=record.wandb_id or os.urandom(6).hex(),
        resume="allow",  # offline too, or syncing a resumed part would replace the part before it
        project=config.logger.project,
        entity=config.logger.entity,
        group=group,
        name=f"{group}/{run.path.name}" if group else run.path.name,
        dir=run.path,
        config=asdict(config),
        mode=mode,
        reinit="create_new",
        settings=settings,
    )


def _log_outcome(tracked: "WandbRun", config: Config, run: Run, task: Task) -> None:
    import wandb

    result, records = run.trained_record, run.predictions("validation")
    if "confusion" in task.scorer.VIEWS:
        # The library's own helper lists every pair of classes, empty ones too.
        counts = Counter((record["label"], record["prediction"]) for record in records)
        table = wandb.Table(["Actual", "Predicted", "nPredictions"], data=[[*pair, n] for pair, n in counts.items()])
        fields = {name: name for name in table.columns}
        chart = wandb.plot_table("wandb/confusion_matrix/v1", table, fields, {"title": "Validation"})
        tracked.log({"confusion_matrix": chart})
    if config.logger.texts:
        worst = task.scorer.worst(records)[:UPLOADED_MISTAKES]
        rows = [
            ["\n".join(task.text_from_record(row)), task.show(row["label"]), task.show(row["prediction"])]
            for row in worst
        ]
        tracked.log({"mistakes": wandb.Table(["text", "label", "prediction"], data=rows)})
    if config.logger.weights:
        tracked.log_artifact(str(run.model), name=f"model-{tracked.id}", type="model")
    # Left alone, the summary would hold the last validation's scores, not the saved model's.
    for split, metrics in result.metrics.items():
        tracked.summary.update({f"{split}/{name}": value for name, value in metrics.items()})
    tracked.summary.update(result.model_dump(include={"best_step", "train_seconds", "train_examples"}))
