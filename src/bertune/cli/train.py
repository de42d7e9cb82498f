"""`bertune train` and `python train.py`."""

import argparse
import os
import platform
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback as HydraCallback
from hydra.types import RunMode
from omegaconf import DictConfig

from bertune.api import run_alone
from bertune.config.compose import Composed, as_user_errors, data_files, head_classes
from bertune.config.hydra_state import command_line
from bertune.config.presets import CONF
from bertune.config.quoting import quoted
from bertune.config.user_configs import PRIMARY, location_arguments
from bertune.core import terminal
from bertune.errors import Interrupted, UserError, first_line
from bertune.runs import Run
from bertune.sweeps.launching import check_started_once, is_from_submitit, launcher_of, split_sweep

if TYPE_CHECKING:
    from bertune.sweeps.folder import Sweep


class SweepStart(HydraCallback):
    """Tells `command` that a sweep is starting. Only a callback learns that, as the jobs may run elsewhere."""

    listeners: ClassVar[list[Callable[[DictConfig], None]]] = []

    def on_multirun_start(self, config: DictConfig, **_: object) -> None:
        try:
            for listener in self.listeners:
                listener(config)
        except (UserError, OSError) as error:
            _exit_with(error)


def command(args: argparse.Namespace) -> None:
    sweeps: list[Sweep] = []  # one, if this is a sweep
    force, launching_process = args.force, _this_process()

    @hydra.main(str(CONF), PRIMARY, version_base="1.3")
    def job(config: DictConfig) -> None:
        state = HydraConfig.get()
        try:
            composed, folder = Composed.of(config, state), Path(state.runtime.output_dir)
            if state.mode == RunMode.MULTIRUN:
                from bertune.sweeps.job import run_job

                depth = len(Path(str(state.sweep.subdir)).parts)
                run_job(composed, folder.parents[depth - 1], folder, force)
            else:
                run_alone(composed, folder, force)
        except UserError as error:
            if _this_process() == launching_process:
                _exit_with(error)
            raise  # Hydra's launcher reports it in the launching process

    def open_sweep(config: DictConfig) -> None:
        from bertune.sweeps.folder import Sweep

        check_started_once(config.trainer.num_nodes)
        folder = Path(config.hydra.sweep.dir).absolute()
        fixed, swept = split_sweep(config)
        fixed = [*location_arguments(config.hydra), *fixed]
        heads = head_classes(fixed, swept)
        sweep = Sweep(folder, config.keep_best, config.report_texts, heads, force, launcher_of(config))
        held.enter_context(sweep.opened(data_files(fixed, swept)))
        sweep.save_config(config)
        sweeps.append(sweep)
        terminal.say("Sweep", Run(folder).short_path)

    with ExitStack() as held:
        SweepStart.listeners = [open_sweep]
        held.callback(SweepStart.listeners.clear)
        try:
            with command_line(_for_hydra(args.arguments)), as_user_errors():
                job()
        except (Interrupted, KeyboardInterrupt):
            for sweep in sweeps:
                sweep.note_stopped()
            raise
        except RuntimeError as error:
            if not (sweeps and is_from_submitit(error)):
                raise
            logs = Run(sweeps[0].folder / ".submitit").short_path  # the other jobs still count
            terminal.error(f"Submitit failed or lost a job: {first_line(error)} Its logs are in {logs}.")
            sweeps[0].finish()
            raise UserError("Repeat the command to resume what is missing.") from error
        for sweep in sweeps:
            sweep.finish()


def _for_hydra(arguments: Sequence[str]) -> list[str]:
    """Quote the arguments. Unless hydra.sweep.dir is given, hydra.run.dir names a sweep's folder too."""
    has_sweep_dir = any(argument.startswith("hydra.sweep.dir=") for argument in arguments)
    result = []
    for argument in map(quoted, arguments):
        result.append(argument)
        if argument.startswith("hydra.run.dir=") and not has_sweep_dir:
            result.append(argument.replace("run", "sweep", 1))
    return result


def _exit_with(error: Exception) -> NoReturn:
    """Exit instead of raising, since Hydra would only warn of a callback's exception, and go on after a job's."""
    terminal.error(str(error))
    sys.exit(1)


def _this_process() -> tuple[str, int]:
    return platform.node(), os.getpid()
