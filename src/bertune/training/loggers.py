"""Where curves and scores are logged."""

from collections.abc import Iterator
from contextlib import contextmanager

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

from bertune.config.schema import Config
from bertune.errors import require
from bertune.runs import Run
from bertune.tasks import Task
from bertune.training.wandb_run import wandb_logger


@contextmanager
def open_loggers(config: Config, run: Run, task: Task) -> Iterator[list[Logger]]:
    """The run's loggers. The curves always go to `logs/` too, whatever else records them."""
    csv = CSVLogger(run.path, name="logs")
    if config.logger.name == "wandb":
        with wandb_logger(config, run, task) as logger:
            yield [csv, logger]
    elif config.logger.name == "tensorboard":
        require("tensorboard", "tensorboard")
        yield [csv, TensorBoardLogger(run.path, name="tensorboard", version="", default_hp_metric=False)]
    else:
        yield [csv]
