"""From Hydra's composed config to checked settings, with errors in the user's terms."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import hydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bertune.config.hydra_state import own_hydra
from bertune.config.overrides import by_key
from bertune.config.presets import CONF
from bertune.config.quoting import quoted
from bertune.config.schema import Config, unknown_key, validate
from bertune.errors import UserError, first_line

HEAD_ALONE_LR = 1e-3  # the rates in conf/ suit pretrained weights, and would barely move a head by itself
_NOT_OF_ONE_RUN = re.compile(r"[+~]*(hydra[./](?!searchpath)|sweep=|search[.=]|keep_best=)")


@dataclass
class Composed:
    """What Hydra made of a command line, as plain data."""

    values: dict[str, Any]
    overrides: list[str]  # those that would repeat it as a single run
    search: dict[str, Any] | None

    @classmethod
    def of(cls, config: DictConfig, overrides: Iterable[str]) -> "Composed":
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        overrides = [override for override in overrides if not _NOT_OF_ONE_RUN.match(override)]
        given = by_key(overrides)
        if "model.freeze" in given and "optim.lr" not in given and OmegaConf.select(own, "model.freeze") == "all":
            OmegaConf.update(own, "optim.lr", HEAD_ALONE_LR, force_add=True)
        values: Any = OmegaConf.to_container(own, resolve=True)
        search = values.pop("search", None)
        return cls(values, overrides, search)

    def config(self) -> Config:
        return to_config(self.values)


@dataclass
class HydraSettings:
    multirun: bool
    run_dir: str
    sweep_dir: str


def compose(overrides: Iterable[str]) -> tuple[Composed, HydraSettings]:
    """The settings, and Hydra's own."""
    overrides = list(map(quoted, overrides))
    with own_hydra(), explained():
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            config = hydra.compose("config", overrides, return_hydra_config=True)
        own = config.hydra  # read here, while the resolvers that it needs are registered
        settings = HydraSettings(own.mode == RunMode.MULTIRUN, str(own.run.dir), str(own.sweep.dir))
        return Composed.of(config, overrides), settings


def to_config(values: Mapping[str, object]) -> Config:
    return validate(Config, values)


def build_callbacks(config: Config) -> list[Any]:
    from lightning import Callback

    try:
        callbacks = {name: instantiate(node, _convert_="all") for name, node in config.callbacks.items()}
    except HydraException as error:
        raise UserError(f"Cannot build a callback: {first_line(error.__cause__ or error)}") from error
    for name, callback in callbacks.items():
        if not isinstance(callback, Callback):
            raise UserError(f"callbacks.{name} needs a _target_ that names a Lightning callback.")
    return list(callbacks.values())


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise _explain(error) from error


def _explain(error: HydraException | OmegaConfBaseException) -> UserError:
    """Hydra's own advice for a mistyped key is to add it with `+`, which would hide the mistake."""
    if key := re.search(r"Could not override '([^']+)'", str(error)):
        return unknown_key(key[1])
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, choice = error.missing_cfg_file.rpartition("/")
        if choice.startswith("submitit"):
            return UserError("This needs Hydra's Submitit launcher. In bertune's folder, run: pip install \".[slurm]\"")
        hint = " Any other model goes by model.name=HUB_ID." if group == "model" else ""
        return UserError(f"There is no {group}={choice}. Choose from {', '.join(error.options)}.{hint}")
    if isinstance(error, OverrideParseException):
        return UserError(
            f"Cannot read the override {error.override!r}. Write key=value, and put an override "
            "with spaces or brackets in quotes for the shell: 'data.train=reviews (1).csv'."
        )
    if key := re.search(r"Ambiguous value for argument '(.+)'", str(error)):
        return UserError(f"{key[1]} gives several values. Add -m to sweep over them, or quote the one value.")
    if "does not support sweep type" in str(error):
        return UserError("-m takes lists of values. To search an interval, use `bertune tune`.")
    return UserError(first_line(error.__cause__ or error))
