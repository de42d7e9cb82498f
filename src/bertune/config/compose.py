"""Composing settings with Hydra, and explaining Hydra's errors."""

import argparse
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.conf import HydraConf
from hydra.core.config_search_path import SearchPathQuery
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bertune.config.hydra_state import own_hydra
from bertune.config.overrides import DATA_PATHS, by_key
from bertune.config.presets import CONF, rate_for_new_weights
from bertune.config.quoting import quoted
from bertune.config.schema import Config, unknown_key, validate
from bertune.config.user_configs import PRIMARY, composed_files, location_arguments
from bertune.errors import UserError, first_line

if TYPE_CHECKING:
    from lightning import Callback

HEAD_KEYS = ("head", "head._target_", "experiment")  # sweeping over one of these may change the head's class
_SWEEP_OVERRIDE = re.compile(r"[+~]*(sweep=|search[.=]|keep_best=)")


@dataclass
class Composed:
    """The settings that Hydra composed, as plain, unchecked data."""

    values: dict[str, Any]
    overrides: list[str]  # the arguments that would repeat it as a single run
    search: dict[str, object] | None

    @classmethod
    def of(cls, config: DictConfig, state: HydraConf) -> "Composed":
        """`state` is the config's `hydra` node, and the Hydra that composed it must still be running."""
        config = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        overrides = [override for override in state.overrides.task if not _SWEEP_OVERRIDE.match(override)]
        rate_files = [file for file in composed_files(state) if file.sets("optim.lr")]
        user_chose_rate = "optim.lr" in by_key(overrides) or (rate_files and rate_files[-1].is_users)
        rate = rate_for_new_weights(OmegaConf.select(config, "model.freeze"), OmegaConf.select(config, "model.lora"))
        if rate and not user_chose_rate:
            OmegaConf.update(config, "optim.lr", rate, force_add=True)
        values: Any = OmegaConf.to_container(config, resolve=True)
        search = values.pop("search", None)
        return cls(values, [*location_arguments(state), *overrides], search)

    def config(self) -> Config:
        return validate(Config, self.values)


@dataclass
class HydraSettings:
    multirun: bool
    run_dir: str
    sweep_dir: str


def compose(arguments: Iterable[str]) -> tuple[Composed, HydraSettings]:
    """Compose a run's settings, and Hydra's own. Besides overrides, it takes `--config-dir` and `--config-name`."""
    location, overrides = _parse_location(arguments)
    with own_hydra(), as_user_errors():
        hydra.version.setbase("1.3")
        # `hydra.initialize_config_dir` has no counterpart of --config-dir, so this follows `hydra.main`.
        search_path = create_config_search_path(str(CONF))
        if location.config_dir:
            if not (folder := Path(location.config_dir).expanduser().absolute()).is_dir():
                raise UserError(f"The config folder {folder} does not exist.")
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
        Hydra.create_main_hydra2("bertune", search_path)
        config = hydra.compose(location.config_name, list(map(quoted, overrides)), return_hydra_config=True)
        state = config.hydra  # read here, while the resolvers that it needs are registered
        settings = HydraSettings(state.mode == RunMode.MULTIRUN, str(state.run.dir), str(state.sweep.dir))
        return Composed.of(config, state), settings


def split_location(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate Hydra's `--config-dir` and `--config-name` from the overrides."""
    location, overrides = _parse_location(arguments)
    return [f"--{name.replace('_', '-')}={value}" for name, value in vars(location).items() if value], overrides


def _parse_location(arguments: Iterable[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--config-name", "-cn", default=PRIMARY)
    try:
        return parser.parse_known_args(list(arguments))
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from error


def head_classes(fixed: Sequence[str], swept: Mapping[str, Iterable[str]]) -> set[str]:
    """The custom head classes that a command names, with its `fixed` overrides and any value of a `swept` key."""
    return {name for values in _variants(fixed, swept, HEAD_KEYS) if (name := values["head"].get("_target_"))}


def data_files(fixed: Sequence[str], swept: Mapping[str, Iterable[str]]) -> set[str]:
    """Like `head_classes`, for the paths and Hub ids of the data."""
    variants = _variants(fixed, swept, ("data", "experiment", *DATA_PATHS))
    return {str(name) for values in variants for key in DATA_PATHS if (name := values["data"].get(key.split(".")[1]))}


def _variants(
    fixed: Sequence[str], swept: Mapping[str, Iterable[str]], keys: Collection[str]
) -> Iterator[dict[str, Any]]:
    """The settings from the `fixed` overrides alone, and then with each swept value of one of the `keys`."""
    variants = [[f"{key}={value}"] for key in swept if key.lstrip("+") in keys for value in swept[key]]
    for variant in [[], *variants]:
        with suppress(UserError):  # the job with these settings reports the mistake
            yield compose([*fixed, *variant])[0].values


def build_callbacks(config: Config) -> list["Callback"]:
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
def as_user_errors() -> Iterator[None]:
    """Turn Hydra's errors into a UserError."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise _explain(error) from error


def _explain(error: HydraException | OmegaConfBaseException) -> UserError:
    """Hydra's own advice for a mistyped key is to add it with `+`, which would hide the mistake."""
    if key := re.search(r"Could not override '([^']+)'", str(error)):
        return unknown_key(key[1])
    if name := re.search(r"Cannot find primary config '(.+?)'", str(error)):
        return UserError(f"There is no config named {name[1]}. Give its folder with --config-dir.")
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, choice = error.missing_cfg_file.rpartition("/")
        if choice.startswith("submitit"):
            return UserError("This needs Hydra's Submitit launcher. In bertune's folder, run: pip install \".[slurm]\"")
        hint = " For any other model, give model.name=HUB_ID." if group == "model" else ""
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
