"""Hashes and class counts of a run's training rows, for the warnings of a later evaluation.

The file is beside `model/` and not in it: that folder may be published, and a hash can confirm a guessed text.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from bertune.core.storage import replacing
from bertune.data.cleaning import clean
from bertune.data.encoding import Text
from bertune.data.rows import text_key
from bertune.errors import UserError, first_line
from bertune.runs import Run

FILE = "training_rows.npz"


@dataclass(frozen=True)
class TrainingRows:
    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # of the texts, sorted
    class_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # if the task has class weights

    @classmethod
    def of(cls, texts: Iterable[Text], class_rows: Iterable[int]) -> "TrainingRows":
        keys = (text_key(map(clean, text)) for text in texts)
        return cls(np.sort(np.fromiter(keys, np.uint64)), np.fromiter(class_rows, int))

    def write(self, run: Run) -> None:
        with replacing(run.path / FILE) as draft, draft.open("wb") as file:
            np.savez(file, hashes=self.hashes, class_rows=self.class_rows)

    @classmethod
    def beside(cls, model: Path | None) -> "TrainingRows":
        """Empty for a model outside its run, and for a run that did not store them."""
        if model is None or model != Run(model.parent).model or not (file := model.parent / FILE).is_file():
            return cls()
        try:
            with np.load(file) as stored:
                return cls(stored["hashes"], stored["class_rows"])
        except (ValueError, KeyError, EOFError, BadZipFile) as error:
            raise UserError(f"{file} is damaged: {first_line(error)}. Delete it to evaluate without it.") from error

    def __contains__(self, text: Text) -> bool:
        key = np.uint64(text_key(map(clean, text)))
        index = self.hashes.searchsorted(key)
        return bool(index < len(self.hashes) and self.hashes[index] == key)
