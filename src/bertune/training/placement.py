"""Which devices a run uses, and the Lightning Trainer for them."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy

from bertune.config import TrainerConfig
from bertune.errors import UserError, first_line
from bertune.hardware import choose_precision, describe_device
from bertune.training.checkpoints import SafeCheckpointIO


class OwnProcesses(LightningEnvironment):
    """Lightning would start each further rank by running the command again, and with it a whole sweep."""

    @property
    def creates_processes_externally(self) -> bool:
        return True


def _environment() -> ClusterEnvironment:
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    if SLURMEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) > 1:
        return SLURMEnvironment(auto_requeue=False)
    return OwnProcesses()


@dataclass(frozen=True)
class Placement:
    settings: TrainerConfig
    device: torch.device
    precision: str
    rank: int
    ranks: int
    to_start: range  # the local ranks whose processes this one must start

    @classmethod
    def of(cls, settings: TrainerConfig) -> "Placement":
        environment = _environment()
        trainer = _trainer(settings, plugins=[environment])  # which device `auto` stands for is Lightning's choice
        device = trainer.strategy.root_device
        starts = isinstance(environment, OwnProcesses) and trainer.local_rank == 0
        to_start = range(1, trainer.num_devices if starts else 1)
        precision = choose_precision(settings.precision, device.type)
        return cls(settings, device, precision, trainer.global_rank, trainer.world_size, to_start)

    @property
    def leads(self) -> bool:
        """Only the first rank prints and writes."""
        return self.rank == 0

    def describe(self) -> dict[str, str]:
        count = f"{self.ranks} processes on " * (self.ranks > 1)
        return {"device": count + describe_device(self.device), "precision": self.precision}

    def trainer(self, callbacks: Sequence[Callback] = (), **changes: Any) -> Trainer:
        several = self.ranks > 1
        return _trainer(
            self.settings,
            precision=self.precision,
            strategy=DDPStrategy(broadcast_buffers=False) if several else "auto",
            plugins=[_environment() if several else OwnProcesses(), SafeCheckpointIO()],
            callbacks=list(callbacks),
            **changes,
        )


def _trainer(settings: TrainerConfig, **changes: Any) -> Trainer:
    """A silent Trainer with no end of its own: a callback stops it."""
    arguments: dict[str, Any] = asdict(settings) | {
        "max_epochs": -1,
        "max_steps": -1,
        "limit_train_batches": 1.0,  # the sampler applies it, as it must know where an epoch's last step ends
        "precision": "32-true",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "use_distributed_sampler": False,
    }
    try:
        return Trainer(**arguments | changes)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Lightning refuses the trainer settings: {first_line(error)}") from error
