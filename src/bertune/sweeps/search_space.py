"""What `bertune tune` searches: `conf/search/`, changed by the command line."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar, get_args, get_type_hints

from hydra.core.override_parser.overrides_parser import OverridesParser

from bertune.config.compose import Composed, compose, explained, to_config
from bertune.config.quoting import quoted
from bertune.config.schema import Config, parse_duration
from bertune.errors import UserError
from bertune.runs.identity import flatten, identity


@dataclass
class Search:
    base: Composed  # the settings that are not searched
    space: dict[str, dict[str, Any]]  # by key: its `choices`, or its `low`, `high` and `log`
    trials: int
    seconds: float

    HELP: ClassVar[str] = """Search for good settings, giving up on weak trials early. It takes train's overrides:

  bertune tune model=bert_tiny data=sst2                 the space in conf/search/default.yaml
  bertune tune data.batch_size=32                        one value takes a key out of the space
  bertune tune head=softmax,bce 'optim.lr=tag(log,interval(1e-5,1e-4))'     several put it in
  bertune tune search.trials=20 search.time=1h           how much to try
  bertune tune hydra.sweep.dir=DIR ...                   where; the same command again continues
  bertune tune --force ...                               replace edited or foreign files in that folder"""

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> tuple["Search", Path]:
        """The search, and its folder."""
        if odd := [one for one in arguments if one.startswith(("-", "sweep=", "hydra/launcher="))]:
            raise UserError(
                f"tune does not take {odd[0]}: it runs its own trials here, one after another. "
                "For configs of your own, give hydra.searchpath=[DIR]."
            )
        with explained():
            parsed = OverridesParser.create().parse_overrides(list(map(quoted, arguments)))
        given = {override.key_or_group for override in parsed}
        fixed = [str(override.input_line) for override in parsed if not override.is_sweep_override()]
        fixed += ["search=default"] * ("search" not in given)
        fixed += ["trainer.val_check_interval=0.25"] * ("trainer.val_check_interval" not in given)  # to prune by
        base, settings = compose(fixed)

        search = dict(base.search or {})
        trials, time, space = search.pop("trials", None), search.pop("time", None), search.pop("space", None) or {}
        if search or not isinstance(trials, int) or trials < 1:
            raise UserError("search takes trials (a number above 0), time (such as 30m) and space.")
        dimensions = {key: _dimension(key, spec, base) for key, spec in _leaves(space) if key not in given}
        dimensions |= {one.get_key_element(): _swept(one) for one in parsed if one.is_sweep_override()}
        dimensions = {key: spec if "choices" in spec else _checked(key, spec) for key, spec in dimensions.items()}
        if not dimensions:
            raise UserError("Every key of the search space has been given one value, so there is nothing to search.")
        folder = Path(settings.run_dir if "hydra.run.dir" in given else settings.sweep_dir).expanduser().absolute()
        return cls(base, dimensions, trials, parse_duration(str(time), "search.time") if time else math.inf), folder

    @property
    def signature(self) -> str:
        return identity(self.base.values) + json.dumps(self.space)

    def continues(self, signature: str) -> bool:
        """Whether it is the search that left `signature`, perhaps before some of today's settings existed."""
        values, end = json.JSONDecoder().raw_decode(signature)
        then, now = to_config(self.base.values | values), self.base.config()
        same_base = identity(flatten(asdict(then))) == identity(flatten(asdict(now)))
        return same_base and json.loads(signature[end:]) == self.space

    def describe(self) -> str:
        return "; ".join(
            f"{key} "
            + (" or ".join(spec["choices"]) if "choices" in spec else f"{spec['low']:.3g} to {spec['high']:.3g}")
            for key, spec in self.space.items()
        )

    def defaults(self) -> dict[str, Any]:
        """The configured values that lie in the space, for the first trial."""
        values = {key: _configured(key, self.base) for key in self.space}
        return {
            key: str(value) if "choices" in spec else value
            for key, spec in self.space.items()
            if (value := values[key]) is not None
            and (str(value) in spec["choices"] if "choices" in spec else spec["low"] <= value <= spec["high"])
        }

    def overrides(self, trial: Any) -> list[str]:
        def value(key: str, spec: dict[str, Any]) -> str:
            if "choices" in spec:
                return trial.suggest_categorical(key, spec["choices"])
            whole = isinstance(spec["low"], int)
            return str(trial.suggest_int(key, **spec)) if whole else f"{trial.suggest_float(key, **spec):.3g}"

        return [*self.base.overrides, *(f"{key}={value(key, spec)}" for key, spec in self.space.items())]


def _leaves(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, child in node.items():
        if isinstance(child, dict) and not child.keys() & {"choices", "range", "times"}:
            yield from _leaves(child, f"{prefix}{name}.")
        elif child is not None:
            yield prefix + name, child


def _configured(key: str, base: Composed) -> Any:
    settings: Any = base.config()
    value = reduce(lambda node, name: getattr(node, name, None), key.split("."), settings)
    return getattr(value, "name", value)


def _dimension(key: str, spec: Any, base: Composed) -> dict[str, Any]:
    try:
        if "choices" in spec:
            return {
                "choices": [choice if isinstance(choice, str) else json.dumps(choice) for choice in spec["choices"]]
            }
        if "range" in spec:
            return dict(zip(("low", "high"), sorted(map(float, spec["range"])), strict=True))
        ends = sorted(factor * _configured(key, base) for factor in spec["times"])
        return dict(zip(("low", "high"), ends, strict=True)) | {"log": True}
    except (TypeError, ValueError, KeyError) as error:
        raise UserError(
            f"search.space.{key} must be choices: [...], range: [low, high] or times: [low, high]."
        ) from error


def _checked(key: str, interval: dict[str, Any]) -> dict[str, Any]:
    """With whole ends where the setting takes whole numbers."""
    kind: Any = Config
    for name in key.split("."):
        kind = get_type_hints(kind).get(name) if isinstance(kind, type) else None
    kinds = set(get_args(kind) or [kind]) if kind else {float}  # a key of a user's class has no declared type
    if (
        not kinds & {int, float}
        or interval["low"] >= interval["high"]
        or (interval.get("log") and interval["low"] <= 0)
    ):
        raise UserError(f"{key} must be a number to take an interval, which must rise, and on a log scale be above 0.")
    return interval if float in kinds else interval | {end: round(interval[end]) for end in ("low", "high")}


def _swept(override: Any) -> dict[str, Any]:
    if not override.is_interval_sweep():
        return {"choices": list(override.sweep_string_iterator())}
    interval = override.value()
    return {"low": float(interval.start), "high": float(interval.end), "log": "log" in interval.tags}
