"""Where curves and scores are logged."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger

from bertune import terminal
from bertune.config import Config
from bertune.training.run import Run


@contextmanager
def tracking(config: Config, run: Run) -> Iterator[list[Logger]]:
    """The run's loggers. The curves always go to `logs/` too, whatever else records them."""
    csv = CSVLogger(run.path, name="logs")
    if config.logger.name != "wandb":
        yield [csv]
        return

    import wandb

    settings = wandb.Settings(silent=True, console="off", save_code=False, disable_git=True)
    wandb.setup(settings)
    # Without a key, wandb.init would wait at a prompt.
    offline = wandb.setup().settings.mode in ("offline", "disabled") or not wandb.login(prompt=False, verify=False)
    tracked = wandb.init(
        project=config.logger.project,
        entity=config.logger.entity,
        name="/".join(run.path.parts[-2:]) if run.path.name.isdigit() else run.path.name,
        dir=run.path,
        config=asdict(config),
        mode="offline" if offline else None,
        reinit="create_new",
        settings=settings,
    )
    try:
        yield [csv, WandbLogger(experiment=tracked)]
    except BaseException:
        tracked.finish(exit_code=1)
        raise
    # Left alone, the summary would hold the last validation's scores, not the saved model's.
    for split, metrics in run.result["metrics"].items():
        tracked.summary.update({f"{split}/{name}": value for name, value in metrics.items()})
    where = f"offline; upload it with: wandb sync {tracked.settings.sync_dir}" if offline else str(tracked.url)
    tracked.finish()
    terminal.say("W&B", where)
