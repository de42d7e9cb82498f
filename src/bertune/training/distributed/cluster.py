"""Finding this process's rank when torchrun, srun or the user has started several for one run."""

import os
from dataclasses import dataclass

from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment

from bertune.errors import UserError


class Cluster(LightningEnvironment):
    """Reads the variables that torchrun or the user sets: MASTER_ADDR, MASTER_PORT and NODE_RANK."""

    @property
    def creates_processes_externally(self) -> bool:
        """Lightning would start each further rank by running the command again, and with it a whole sweep."""
        return True

    def teardown(self) -> None:
        """Lightning's own deletes WORLD_SIZE from the caller's environment."""


class SlurmCluster(Cluster):
    """Lightning's own class for Slurm refuses one task a node for several devices, which is how Submitit runs us."""

    @property
    def main_address(self) -> str:
        first_node = SLURMEnvironment.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])
        return os.environ.get("MASTER_ADDR", first_node)

    @property
    def main_port(self) -> int:
        """All tasks must arrive at the same port, and jobs that share a node at different ones."""
        return int(os.environ.get("MASTER_PORT", 15000 + int(os.environ["SLURM_JOB_ID"]) % 10000))

    def node_rank(self) -> int:
        return int(os.environ["SLURM_NODEID"])

    def local_rank(self) -> int:
        return int(os.environ.get("LOCAL_RANK", os.environ["SLURM_LOCALID"]))


@dataclass(frozen=True)
class Launcher:
    """A program that started several copies of this command."""

    name: str
    nodes: int
    processes_per_node: int
    cluster: type[Cluster]

    @classmethod
    def detect(cls) -> "Launcher | None":
        if TorchElasticEnvironment.detect():
            total, per_node = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
            return cls("torchrun", total // per_node, per_node, Cluster) if total > 1 else None
        # Only srun sets the step's variables. SLURM_NTASKS is what was reserved, and a batch script has it too.
        if SLURMEnvironment.detect() and (total := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
            if "," in (layout := os.environ["SLURM_STEP_TASKS_PER_NODE"]):
                raise UserError(f"srun put unequal numbers of tasks on the nodes ({layout}). Set --ntasks-per-node.")
            nodes = int(os.environ["SLURM_STEP_NUM_NODES"])
            return cls("srun", nodes, total // nodes, SlurmCluster)
        return None
