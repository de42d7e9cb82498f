"""`bertune train`, `python train.py` and `bertune.train`."""

import argparse
import os
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback as HydraCallback
from hydra.types import RunMode
from omegaconf import DictConfig

from bertune import terminal
from bertune.cli.settings import CONF, Composed, build_callbacks, compose, explained
from bertune.errors import Interrupted, UserError, first_line
from bertune.runs import Run

if TYPE_CHECKING:
    from lightning import Callback

    from bertune.cli.sweep_end import Sweep


def train(overrides: str | Sequence[str] = (), callbacks: Sequence["Callback"] = ()) -> Run:
    """Fine-tune one model, as in `train(["data=sst2", "optim.lr=2e-5"])`.

    The run that comes back has a `path` and a `result`, and can be given to `bertune.load`.
    """
    composed, settings = compose(overrides.split() if isinstance(overrides, str) else overrides)
    if settings.mode == RunMode.MULTIRUN:
        raise UserError("bertune.train runs one job. Start a sweep from the command line.")
    return _run_alone(composed, Path(settings.run.dir), callbacks)


class SweepStart(HydraCallback):
    """Hydra tells only its callbacks where a sweep goes, and the jobs may never run in this process."""

    sweeps: ClassVar[list["Sweep"]] = []

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        from bertune.cli.sweep_end import Sweep

        folder = Path(config.hydra.sweep.dir).absolute()
        self.sweeps.append(Sweep(folder, config.keep_best, config.report_texts, config.head._target_))
        terminal.say("Sweep", Run(folder).short_path)


def command(args: argparse.Namespace) -> None:
    refusals = []

    @hydra.main(str(CONF), "config", version_base="1.3")
    def job(config: DictConfig) -> None:
        state = HydraConfig.get()
        # --config-dir and hydra.searchpath are needed to repeat the run, and are not among the task's overrides.
        own = [source.path for source in state.runtime.config_sources if "command-line" in source.provider]
        paths = ["hydra.searchpath=[{}]".format(",".join(f"'file://{path}'" for path in own))] * bool(own)
        composed, folder = Composed.of(config, [*paths, *state.overrides.task]), Path(state.runtime.output_dir)
        if state.mode == RunMode.MULTIRUN:
            from bertune.cli.sweep import run_job

            depth = len(Path(str(state.sweep.subdir)).parts)
            run_job(composed, folder.parents[depth - 1], folder)
            return
        try:
            _run_alone(composed, folder)
        except UserError as error:
            refusals.append(error)  # raised outside, or Hydra would print a line of its own first

    sweeps, arguments = SweepStart.sweeps, args.arguments
    sweeps.clear()
    if not any(argument.startswith("hydra.sweep.dir=") for argument in arguments):  # then one folder serves for both
        arguments = [
            part
            for argument in arguments
            for part in dict.fromkeys([argument, re.sub(r"^hydra\.run\.dir=", "hydra.sweep.dir=", argument)])
        ]
    try:
        # Hydra reads sys.argv, and prints errors itself unless told to raise them.
        with (
            mock.patch.object(sys, "argv", [sys.argv[0], *arguments]),
            mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
            # Python 3.14 checks each option's help text, and rejects the lazy object that Hydra 1.3 gives for one.
            mock.patch.object(argparse.ArgumentParser, "_check_help", create=True),
            explained(),
        ):
            job()
    except (Interrupted, KeyboardInterrupt):
        for sweep in sweeps:
            sweep.note_stopped()
        raise
    except RuntimeError as error:
        if not (sweeps and any("submitit" in frame.filename for frame in traceback.extract_tb(error.__traceback__))):
            raise
        logs = Run(sweeps[0].folder / ".submitit").short_path  # the other jobs still count
        terminal.error(f"Submitit failed or lost a job: {first_line(error)} Its logs are in {logs}.")
        refusals.append(UserError("Repeat the command to resume what is missing."))
    for sweep in sweeps:
        sweep.finish()
    if refusals:
        raise refusals[0]


def _run_alone(composed: Composed, folder: Path, callbacks: Sequence["Callback"] = ()) -> Run:
    try:
        config = composed.config()
        if composed.search:
            raise UserError("search is for `bertune tune`.")
        with terminal.waiting("Loading PyTorch"):  # only now, so that a mistyped setting is answered at once
            from bertune.training.fit import Order, fit

        run = Run(folder.expanduser().absolute())
        fit(Order(config, run, composed.overrides, callbacks=[*build_callbacks(config), *callbacks]))
    finally:
        with suppress(OSError):
            folder.rmdir()  # Hydra makes it in advance; this removes it only if it is still empty
    return run
