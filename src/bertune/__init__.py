"""Fast, trustworthy fine-tuning of BERT on labelled text."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bertune.errors import UserError

if TYPE_CHECKING:
    from bertune.api import train
    from bertune.inference.predictor import load

__version__ = "0.2.0"
__all__ = ["UserError", "load", "train"]

# Imported on first use, because torch takes seconds and `bertune --help` should not.
_HOMES = {"load": "bertune.inference.predictor", "train": "bertune.api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bertune' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
