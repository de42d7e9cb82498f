"""The values in `conf/`, read without Hydra. They are unchecked: pass a section to `schema.validate`."""

from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).parents[1]
# A wheel carries conf/ inside the package, and a checkout has it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def defaults() -> dict[str, Any]:
    """The values in `conf/config.yaml` itself, with no group's choice applied."""
    return _read(CONF / "config.yaml")


def preset(group: str, choice: str) -> dict[str, Any] | None:
    """`defaults()` with the values of `conf/GROUP/CHOICE.yaml` merged in, or None if there is no such choice."""
    if not (file := {file.stem: file for file in (CONF / group).glob("*.yaml")}.get(choice)):
        return None
    is_global = file.read_text(encoding="utf-8").startswith("# @package _global_")
    return _merged(defaults(), _read(file) if is_global else {group: _read(file)})


def _read(file: Path) -> dict[str, object]:
    values = yaml.safe_load(file.read_bytes()) or {}
    return {key: value for key, value in values.items() if key not in ("defaults", "hydra")}


def _merged(base: dict[str, object], changes: dict[str, object]) -> dict[str, object]:
    for key, value in changes.items():
        old = base.get(key)
        base[key] = _merged(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return base


def rate_for_new_weights(freeze: object, lora: object) -> float | None:
    """The default learning rate if no pretrained layer is trained. The rates in conf/ would barely move new weights."""
    if freeze == "all":
        return 1e-3
    return 5e-4 if lora else None
