"""Telling whether two jobs have the same settings, even if one was stored by an older bertune or on another machine."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, fields, is_dataclass
from operator import attrgetter
from pathlib import Path

from bertune.config.overrides import DATA_PATHS
from bertune.config.schema import Config

NO_EFFECT = ("logger", "checkpoint", "keep_best", "report_texts")  # settings that do not change the model
PATHS = ("model.name", *DATA_PATHS)  # a run stores them as absolute paths
LOOKED_UP = ("data.source", "data.revision", "model.revision")  # may be given as null; a run stores what it found


def identity(config: Mapping[str, object]) -> str:
    """The settings that affect the model, as one string."""
    return json.dumps({key: value for key, value in config.items() if key not in NO_EFFECT}, sort_keys=True)


def flatten(config: Config) -> dict[str, object]:
    """The settings that affect the model, by dotted key."""
    values = {key: attrgetter(key)(config) for key, _ in _leaves()}
    return {key: None if value == {} else value for key, value in values.items()}


def _leaves() -> Iterator[tuple[str, Field]]:
    for section in fields(Config):
        if section.name in NO_EFFECT:
            continue
        if is_dataclass(section.type):
            yield from ((f"{section.name}.{field.name}", field) for field in fields(section.type))
        else:
            yield section.name, section


@dataclass(frozen=True)
class Settings:
    values: dict[str, object]  # from `flatten`
    overrides: dict[str, str]  # what the user typed, by key

    @property
    def identity(self) -> str:
        """Equal for identical settings. Keys at their default are left out, so adding a new key changes nothing."""
        defaults = {key: None if field.default is MISSING else field.default for key, field in _leaves()}
        return identity({key: value for key, value in self.values.items() if value != defaults[key]})

    def matches(self, other: "Settings", ignored: Collection[str] = ()) -> bool:
        return all(self.agrees_on(key, other) for key in self.values if key not in ignored)

    def agrees_on(self, key: str, other: "Settings") -> bool:
        """Whether the values are equal, or name the same thing, as a relative path and its stored absolute form do."""
        ours, theirs = self.values[key], other.values[key]
        if ours == theirs and type(ours) is type(theirs):  # to Lightning, 1 is one batch and 1.0 is all of them
            return True
        if key not in (*PATHS, *LOOKED_UP):
            return False
        if key in PATHS and ours and theirs and _absolute(str(ours)) == _absolute(str(theirs)):
            return True

        origins = (key, key.partition(".")[0], "experiment")  # the overrides that can have set it
        if any(self.overrides.get(origin) != other.overrides.get(origin) for origin in origins):
            return False
        if key in self.overrides and "${" not in self.overrides[key]:
            return True
        if ours is None or theirs is None:
            return key in LOOKED_UP
        shorter, longer = sorted((Path(str(ours)).parts, Path(str(theirs)).parts), key=len)
        return longer[-len(shorter) :] == shorter  # a relative path from a config file, and its absolute form


def _absolute(path: str) -> Path:
    return Path(path).expanduser().resolve()
