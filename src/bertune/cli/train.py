"""`bertune train`, `python train.py` and `bertune.train`."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bertune.cli.settings import CONF, build_callbacks, explain, to_config
from bertune.cli.sweep import Sweep
from bertune.errors import UserError

if TYPE_CHECKING:
    from lightning import Callback

    from bertune.training.run import Run

HEAD_ALONE_LR = 1e-3  # the rates in conf/ suit pretrained weights, and would barely move a head by itself


def train(overrides: str | Sequence[str] = (), callbacks: Sequence["Callback"] = ()) -> "Run":
    """Fine-tune one model, as in `train(["data=sst2", "optim.lr=2e-5"])`.

    The run that comes back has a `path` and a `result`, and can be given to `bertune.load`.
    """
    overrides = overrides.split() if isinstance(overrides, str) else list(overrides)
    with _explained():
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            composed = hydra.compose("config", overrides, return_hydra_config=True)
        folder = Path(composed.hydra.run.dir)
        values = _plain(OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"]))
    return _run(values, overrides, folder, callbacks)


def command(args: argparse.Namespace) -> None:
    sweep, refusals = Sweep(), []

    @hydra.main(str(CONF), "config", version_base="1.3")
    def job(composed: DictConfig) -> None:
        state = HydraConfig.get()
        overrides, folder = list(state.overrides.task), Path(state.runtime.output_dir)
        if state.mode == RunMode.MULTIRUN:
            sweep.run_job(overrides, lambda: _run(_plain(composed), overrides, folder))
        else:
            try:
                _run(_plain(composed), overrides, folder)
            except UserError as error:
                refusals.append(error)  # raised outside, or Hydra would print a line of its own first

    # Hydra reads sys.argv, and prints errors itself unless told to raise them.
    with (
        mock.patch.object(sys, "argv", [sys.argv[0], *args.arguments]),
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        _explained(),
    ):
        job()
    if refusals:
        raise refusals[0]
    sweep.finish()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise explain(error) from error


def _plain(composed: DictConfig) -> Any:
    return OmegaConf.to_container(composed, resolve=True)


def _run(values: Any, overrides: Sequence[str], folder: Path, callbacks: Sequence["Callback"] = ()) -> "Run":
    try:
        config = to_config(values)
        if config.model.freeze == "all" and not any("optim.lr=" in override for override in overrides):
            config.optim.lr = HEAD_ALONE_LR
        # Imported only now, so that a mistyped setting is answered at once.
        from bertune.training.fit import fit
        from bertune.training.run import Run

        run = Run(folder.expanduser().absolute())
        fit(config, run, [*build_callbacks(config), *callbacks])
    except UserError:
        with suppress(OSError):
            folder.rmdir()  # Hydra makes it in advance; this removes it only if it is still empty
        raise
    return run
