"""The settings that `bertune tune` searches: those in `conf/search/`, changed by the command line."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, get_args, get_type_hints

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override

from bertune.config.compose import Composed, as_user_errors, compose, split_location
from bertune.config.quoting import quoted
from bertune.config.schema import Config, parse_duration, validate
from bertune.errors import UserError
from bertune.runs.identity import flatten, identity

if TYPE_CHECKING:
    from optuna import Trial


@dataclass
class Choices:
    choices: list[str]  # as they would be typed in an override

    def __str__(self) -> str:
        return " or ".join(self.choices)

    def suggest(self, trial: "Trial", key: str) -> str:
        return trial.suggest_categorical(key, self.choices)


@dataclass
class Interval:
    low: float  # both ends are ints where the setting takes whole numbers
    high: float
    log: bool = False

    def __str__(self) -> str:
        return f"{self.low:.3g} to {self.high:.3g}"

    def suggest(self, trial: "Trial", key: str) -> str:
        if isinstance(self.low, int):
            return str(trial.suggest_int(key, self.low, int(self.high), log=self.log))
        return f"{trial.suggest_float(key, self.low, self.high, log=self.log):.3g}"


@dataclass
class Search:
    base: Composed  # the settings that are not searched
    space: dict[str, Choices | Interval]
    trials: int
    seconds: float

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> tuple["Search", Path]:
        """The search that a command line asks for, and its folder."""
        location, overrides = split_location(arguments)
        if refused := [argument for argument in overrides if argument.startswith(("-", "sweep=", "hydra/launcher="))]:
            raise UserError(f"tune does not take {refused[0]}: it runs its own trials here, one after another.")
        with as_user_errors():
            parsed = OverridesParser.create().parse_overrides(list(map(quoted, overrides)))
        given = {override.key_or_group for override in parsed}
        fixed = [str(override.input_line) for override in parsed if not override.is_sweep_override()]
        defaults = {"search": "default", "trainer.val_check_interval": 0.25}  # pruning needs validations in mid-epoch
        fixed += [f"{key}={value}" for key, value in defaults.items() if key not in given]
        base, settings = compose([*location, *fixed])

        search = dict(base.search or {})
        trials, time, specs = search.pop("trials", None), search.pop("time", None), search.pop("space", None) or {}
        if search or not isinstance(trials, int) or trials < 1 or not isinstance(specs, dict):
            raise UserError("search takes trials (a number above 0), time (such as 30m) and space.")
        space = {key: _from_config(key, spec, base) for key, spec in _leaves(specs) if key not in given}
        for override in filter(Override.is_sweep_override, parsed):
            space[override.get_key_element()] = _from_override(override)
        space = {key: _checked(key, span) if isinstance(span, Interval) else span for key, span in space.items()}
        if {"model.lora", "optim.lr"} <= space.keys() and "optim.lr" not in given:
            raise UserError("LoRA needs higher rates than the default search tries. Add optim.lr=interval(2e-4,2e-3).")
        if not space:
            raise UserError("Every key of the search space has been given one value, so there is nothing to search.")
        folder = Path(settings.run_dir if "hydra.run.dir" in given else settings.sweep_dir).expanduser().absolute()
        return cls(base, space, trials, parse_duration(str(time), "search.time") if time else math.inf), folder

    @property
    def signature(self) -> str:
        """Stored in the study, to tell whether a later command continues it: two JSON objects in a row."""
        return identity(self.base.values) + json.dumps(self.space, default=asdict)

    def continues(self, signature: str) -> bool:
        """Whether this is the search that stored `signature`. Settings that were added since then are ignored."""
        values, end = json.JSONDecoder().raw_decode(signature)
        stored_base, stored_specs = validate(Config, self.base.values | values), json.loads(signature[end:])
        space = {key: Choices(**spec) if "choices" in spec else Interval(**spec) for key, spec in stored_specs.items()}
        return identity(flatten(stored_base)) == identity(flatten(self.base.config())) and space == self.space

    def describe(self) -> str:
        return "; ".join(f"{key} {dimension}" for key, dimension in self.space.items())

    def defaults(self) -> dict[str, str | float]:
        """The configured values that lie in the space, for the first trial."""
        values: dict[str, str | float] = {}
        for key, dimension in self.space.items():
            match dimension, _configured(key, self.base):
                case Choices(choices), value if value is not None and str(value) in choices:
                    values[key] = str(value)
                case Interval(low, high), int() | float() as number if low <= number <= high:
                    values[key] = number
        return values

    def overrides(self, trial: "Trial") -> list[str]:
        suggested = (f"{key}={dimension.suggest(trial, key)}" for key, dimension in self.space.items())
        return [*self.base.overrides, *suggested]


def _leaves(node: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, child in node.items():
        if isinstance(child, dict) and not child.keys() & {"choices", "range", "times"}:
            yield from _leaves(child, f"{prefix}{name}.")
        elif child is not None:
            yield prefix + name, child


def _configured(key: str, base: Composed) -> object:
    """A key's value outside the search. For a group such as `head`, that is its name."""
    value: object = base.config()
    for name in key.split("."):
        value = getattr(value, name, None)
    return getattr(value, "name", value)


def _from_config(key: str, spec: object, base: Composed) -> Choices | Interval:
    match spec, _configured(key, base):
        case {"choices": list(choices)}, _:
            return Choices([choice if isinstance(choice, str) else json.dumps(choice) for choice in choices])
        case {"range": [int() | float(), int() | float()] as ends}, _:
            return Interval(float(min(ends)), float(max(ends)))
        case {"times": [int() | float(), int() | float()] as factors}, int() | float() as value:
            return Interval(min(factors) * value, max(factors) * value, log=True)
    raise UserError(f"search.space.{key} must be choices: [...], range: [low, high] or times: [low, high].")


def _from_override(override: Override) -> Choices | Interval:
    if isinstance(interval := override.value(), IntervalSweep):
        return Interval(float(interval.start or 0), float(interval.end or 0), "log" in interval.tags)
    return Choices(list(override.sweep_string_iterator()))


def _checked(key: str, interval: Interval) -> Interval:
    """The interval, with its ends rounded if the setting takes whole numbers."""
    kind: object = Config
    for name in key.split("."):
        kind = get_type_hints(kind).get(name) if isinstance(kind, type) else None
    kinds = set(get_args(kind) or [kind]) if kind else {float}  # an argument of a user's class has no declared type
    if not kinds & {int, float}:
        raise UserError(f"{key} is not a number, so it cannot take an interval.")
    if interval.low >= interval.high or (interval.log and interval.low <= 0):
        raise UserError(f"The interval of {key} must go from low to high, and on a log scale it must be above 0.")
    return interval if float in kinds else replace(interval, low=round(interval.low), high=round(interval.high))
