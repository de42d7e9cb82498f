"""Telling whether two jobs have the same settings, even if one was stored by an older bertune or on another machine."""

import json
from collections.abc import Collection, Iterator
from dataclasses import MISSING, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from bertune.config.schema import Config

NO_EFFECT = ("logger", "checkpoint", "keep_best", "report_texts")  # on the model
DATA_PATHS = ("data.source", "data.train", "data.validation", "data.test")
PATHS = ("model.name", *DATA_PATHS)  # a run stores them as absolute paths
LOOKED_UP = ("data.source", "data.revision", "model.revision")  # a run stores what they turned out to be


def identity(config: dict[str, Any]) -> str:
    """The settings that shape the model, as one string."""
    return json.dumps({key: value for key, value in config.items() if key not in NO_EFFECT}, sort_keys=True)


def flatten(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that shape the model, by dotted key. A key that is newer than `config` gets its default."""
    return {key: value for key, value in _leaves(Config, config) if key.partition(".")[0] not in NO_EFFECT}


def _leaves(schema: Any, values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in fields(schema):
        if is_dataclass(field.type):
            yield from _leaves(field.type, values.get(field.name, {}), f"{prefix}{field.name}.")
        else:
            value = values.get(field.name, None if field.default is MISSING else field.default)
            yield prefix + field.name, None if value == {} else value


@dataclass(frozen=True)
class Settings:
    values: dict[str, Any]  # from `flatten`
    overrides: dict[str, str]  # what the user typed, by key

    @property
    def identity(self) -> str:
        """Equal for settings that were given in the same form. A key that is at its default plays no part."""
        defaults = flatten({})
        return identity({key: value for key, value in self.values.items() if value != defaults[key]})

    def matches(self, other: "Settings", ignored: Collection[str] = ()) -> bool:
        return all(self.agrees_on(key, other) for key in self.values if key not in ignored)

    def agrees_on(self, key: str, other: "Settings") -> bool:
        """Whether the values are equal, or are two forms of one choice: as typed and as stored, or on two machines."""
        ours, theirs = self.values[key], other.values[key]
        if ours == theirs and type(ours) is type(theirs):  # to Lightning, 1 is one batch and 1.0 is all of them
            return True
        if key not in (*PATHS, *LOOKED_UP):
            return False
        if key in PATHS and ours and theirs and _absolute(ours) == _absolute(theirs):
            return True

        origins = (key, key.partition(".")[0], "experiment")  # the overrides that can have set it
        if any(self.overrides.get(origin) != other.overrides.get(origin) for origin in origins):
            return False
        if key in self.overrides and "${" not in self.overrides[key]:
            return True
        if ours is None or theirs is None:
            return key in LOOKED_UP
        shorter, longer = sorted((Path(ours).parts, Path(theirs).parts), key=len)
        return longer[-len(shorter) :] == shorter  # a relative path from a config file, and its absolute form


def _absolute(path: str) -> Path:
    return Path(path).expanduser().resolve()
