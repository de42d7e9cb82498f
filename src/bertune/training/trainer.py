"""Which devices a run uses, and the Lightning Trainer for them."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.strategies import DDPStrategy

from bertune.config.schema import TrainerConfig
from bertune.core.hardware import choose_precision, describe_device, set_up
from bertune.errors import UserError, counted, first_line
from bertune.training.callbacks.checkpoints import SafeCheckpointIO
from bertune.training.distributed.cluster import Cluster, Launcher


@dataclass(frozen=True)
class Placement:
    """This process's device and rank."""

    settings: TrainerConfig
    cluster: type[Cluster]
    device: torch.device
    precision: str
    rank: int
    ranks: int
    worker_ranks: range  # the local ranks whose processes this one must start

    @classmethod
    def of(cls, settings: TrainerConfig) -> "Placement":
        launcher = Launcher.detect()
        if launcher:
            settings = _fitted_to(launcher, settings)
        elif settings.num_nodes > 1 and not {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
            raise UserError("Without torchrun or srun, trainer.num_nodes needs MASTER_ADDR, MASTER_PORT and NODE_RANK.")
        cluster = launcher.cluster if launcher else Cluster
        trainer = _trainer(settings, cluster)  # which device `auto` stands for is Lightning's choice
        all_started = launcher is not None and launcher.processes_per_node > 1
        if launcher and all_started and trainer.num_devices != launcher.processes_per_node:
            raise UserError(
                f"{launcher.name} started {launcher.processes_per_node} processes on each node, but "
                f"trainer.devices={settings.devices} means {trainer.num_devices}. Leave trainer.devices out."
            )
        device = trainer.strategy.root_device
        set_up(device)
        worker_ranks = range(1, 1 if all_started or trainer.local_rank > 0 else trainer.num_devices)
        precision = choose_precision(settings.precision, device.type)
        return cls(settings, cluster, device, precision, trainer.global_rank, trainer.world_size, worker_ranks)

    def describe(self) -> dict[str, str]:
        count = f"{self.ranks} processes on " if self.ranks > 1 else ""
        return {"device": count + describe_device(self.device), "precision": self.precision}

    def trainer(self, callbacks: Sequence[Callback] = (), **changes: object) -> Trainer:
        return _trainer(
            self.settings,
            self.cluster,
            precision=self.precision,
            strategy=DDPStrategy(broadcast_buffers=False) if self.ranks > 1 else "auto",
            callbacks=list(callbacks),
            # Lightning refuses a user's callback of these kinds unless the kind is enabled.
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            **changes,
        )


def _fitted_to(launcher: Launcher, settings: TrainerConfig) -> TrainerConfig:
    """Every process that a launcher started joins the one run, even if the settings are left at one device."""
    if settings.num_nodes not in (1, launcher.nodes):
        raise UserError(
            f"{launcher.name} started processes on {counted(launcher.nodes, 'node')}, but "
            f"trainer.num_nodes={settings.num_nodes}. Leave trainer.num_nodes out."
        )
    if launcher.processes_per_node > 1 and settings.devices in (1, "auto"):
        settings = replace(settings, devices=launcher.processes_per_node)
    return replace(settings, num_nodes=launcher.nodes)


def _trainer(settings: TrainerConfig, cluster: type[Cluster], **changes: object) -> Trainer:
    """A Trainer that prints nothing, and that runs until a callback stops it."""
    arguments: dict = asdict(settings) | {
        "max_epochs": -1,
        "max_steps": -1,
        "limit_train_batches": 1.0,  # the sampler applies it, as it must know where an epoch's last step ends
        "precision": "32-true",
        "plugins": [cluster(), SafeCheckpointIO()],
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "use_distributed_sampler": False,
        **changes,
    }
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Lightning refuses the trainer settings: {first_line(error)}") from error
