"""Fast, trustworthy fine-tuning of BERT on labelled text."""

from importlib import import_module
from typing import TYPE_CHECKING

from bertune.errors import UserError

if TYPE_CHECKING:
    from bertune.api import train
    from bertune.inference.predictor import load
    from bertune.training.datamodule import TextDataModule
    from bertune.training.module import FineTuneModule

__version__ = "0.2.0"
__all__ = ["FineTuneModule", "TextDataModule", "UserError", "load", "train"]

# Imported on first use, because torch takes seconds and `bertune --help` should not.
_MODULES = {
    "FineTuneModule": "bertune.training.module",
    "TextDataModule": "bertune.training.datamodule",
    "load": "bertune.inference.predictor",
    "train": "bertune.api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'bertune' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
