"""Running work through a sweep's Hydra launcher, which may start it on other machines."""

import os
import traceback
from collections.abc import Callable
from functools import partial
from typing import Protocol

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig

from bertune.config.quoting import as_string
from bertune.core.quiet import quiet_libraries
from bertune.errors import UserError, first_line


class Launch(Protocol):
    """Calls a function, perhaps on another machine, and returns its result."""

    def __call__[T](self, function: Callable[[], T], /) -> T: ...


def launcher_of(sweep: DictConfig) -> Launch:
    """A way to call a function as one more job of the running sweep: under Slurm, on a compute node."""
    # Hydra drops its config loader when the sweep's own jobs are done, so it is taken now.
    context = HydraContext(GlobalHydra.instance().config_loader(), Callback())  # type: ignore[arg-type]
    return partial(_launch, sweep, context)


def split_sweep(sweep: DictConfig) -> tuple[list[str], dict[str, list[str]]]:
    """A sweep's overrides: those that all its jobs share, and the values of each key that it sweeps over."""
    params = [f"{key}={values}" for key, values in (sweep.hydra.sweeper.get("params") or {}).items()]
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    parsed = parser.parse_overrides([*params, *sweep.hydra.overrides.task])
    fixed = [str(override.input_line) for override in parsed if not override.is_sweep_override()]
    swept = [override for override in parsed if override.is_sweep_override() and not override.is_interval_sweep()]
    return fixed, {override.get_key_element(): list(override.sweep_string_iterator()) for override in swept}


def _launch[T](sweep: DictConfig, context: HydraContext, function: Callable[[], T]) -> T:
    parsed = OverridesParser.create().parse_overrides(list(sweep.hydra.overrides.task))
    overrides = [str(override.input_line) for override in parsed if not override.is_sweep_override()]
    folder = as_string(str(sweep.hydra.sweep.dir))
    overrides += [f"hydra.sweep.dir={folder}", "hydra.sweep.subdir=."]  # or Hydra would make a folder for the job
    launcher = Plugins.instance().instantiate_launcher(context, lambda _: function(), sweep)
    try:
        (job,) = launcher.launch([overrides], initial_job_idx=0)
    except RuntimeError as error:
        if is_from_submitit(error):
            raise UserError(f"Submitit failed or lost the job: {first_line(error)}") from error
        raise
    return job.return_value


def is_from_submitit(error: Exception) -> bool:
    return any("submitit" in frame.filename for frame in traceback.extract_tb(error.__traceback__))


def is_first_task() -> bool:
    """Submitit starts a job of several nodes once on each. Only the first of these tasks may write."""
    return "SUBMITIT_FOLDER" not in os.environ or os.environ.get("SLURM_PROCID", "0") == "0"


def check_started_once(num_nodes: int) -> None:
    """Refuse a sweep that was started once for each rank. The copies would diverge when one skipped or failed a job."""
    from bertune.training.distributed.cluster import Launcher

    with quiet_libraries():
        launcher = Launcher.detect()
    if launcher or (num_nodes != 1 and "NODE_RANK" in os.environ):
        raise UserError(
            "A sweep or a search must be started once, not once for each rank as torchrun and srun do. Give its jobs "
            "several devices with trainer.devices, or a sweep's jobs several nodes with hydra/launcher=slurm."
        )
