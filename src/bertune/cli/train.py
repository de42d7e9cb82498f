"""`bertune train` and `python train.py`."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback as HydraCallback
from hydra.types import RunMode
from omegaconf import DictConfig

from bertune.api import run_alone
from bertune.config.compose import Composed, explained
from bertune.config.hydra_state import command_line
from bertune.config.presets import CONF
from bertune.config.quoting import quoted
from bertune.core import terminal
from bertune.errors import Interrupted, UserError, first_line
from bertune.runs import Run
from bertune.sweeps.launching import check_started_once, is_from_submitit, launcher_of

if TYPE_CHECKING:
    from bertune.sweeps.folder import Sweep


class SweepStart(HydraCallback):
    """Hydra tells only its callbacks where a sweep goes, and the jobs may never run in this process."""

    listeners: ClassVar[list[Callable[[DictConfig], None]]] = []

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:
            for listener in self.listeners:
                listener(config)
        except (UserError, OSError) as error:
            _exit_with(error)


def command(args: argparse.Namespace) -> None:
    sweeps: list[Sweep] = []  # one, if this is a sweep
    force, launching_process = args.force, _this_process()

    @hydra.main(str(CONF), "config", version_base="1.3")
    def job(config: DictConfig) -> None:
        state = HydraConfig.get()
        # --config-dir and hydra.searchpath are needed to repeat the run, and are not among the task's overrides.
        own = [source.path for source in state.runtime.config_sources if "command-line" in source.provider]
        paths = ["hydra.searchpath=[{}]".format(",".join(f"'file://{path}'" for path in own))] if own else []
        composed, folder = Composed.of(config, [*paths, *state.overrides.task]), Path(state.runtime.output_dir)
        try:
            if state.mode == RunMode.MULTIRUN:
                from bertune.sweeps.job import run_job

                depth = len(Path(str(state.sweep.subdir)).parts)
                run_job(composed, folder.parents[depth - 1], folder, force)
            else:
                run_alone(composed, folder, force)
        except UserError as error:
            if _this_process() == launching_process:
                _exit_with(error)
            raise  # the launcher carries it back

    def open_sweep(config: DictConfig) -> None:
        from bertune.sweeps.folder import Sweep

        check_started_once(config.trainer.num_nodes)
        folder = Path(config.hydra.sweep.dir).absolute()
        sweep = Sweep(folder, config.keep_best, config.report_texts, config.head._target_, force, launcher_of(config))
        held.enter_context(sweep.opened())
        sweep.save_config(config)
        sweeps.append(sweep)
        terminal.say("Sweep", Run(folder).short_path)

    with ExitStack() as held:
        SweepStart.listeners = [open_sweep]
        held.callback(SweepStart.listeners.clear)
        try:
            with command_line(_for_hydra(args.arguments)), explained():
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
    """Where only hydra.run.dir is given, it is a sweep's folder too."""
    given = list(map(quoted, arguments))
    if any(argument.startswith("hydra.sweep.dir=") for argument in given):
        return given
    twins = ([argument, re.sub(r"^hydra\.run\.dir=", "hydra.sweep.dir=", argument)] for argument in given)
    return [part for pair in twins for part in dict.fromkeys(pair)]


def _exit_with(error: Exception) -> NoReturn:
    """Hydra would turn a callback's exception into a warning, and after a job's it would go on to the next job."""
    terminal.error(str(error))
    sys.exit(1)


def _this_process() -> tuple[str, int]:
    return platform.node(), os.getpid()
