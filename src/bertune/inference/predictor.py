"""Predicting with a saved model."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bertune.config import PRECISIONS
from bertune.data.labels import class_indices, tidy
from bertune.data.rows import Text
from bertune.data.sampling import scoring_batches
from bertune.errors import UserError
from bertune.hardware import AUTOCAST_TYPES, choose_precision
from bertune.inference.saved import find_model, load_model
from bertune.nn.heads import Head
from bertune.tasks.classification import Classification
from bertune.terminal import Bar, quiet_libraries

CHUNK = 4096  # texts tokenised and sorted at a time


def load(path: str | os.PathLike[str], head: str | type[Head] | None = None, precision: str = "32") -> "Predictor":
    """Open a run, or its `model/` folder.

    `head` is needed only for a model trained with your own head class. `precision="auto"` is several times
    faster on hardware with bf16, at the price of probabilities that move in the second or third decimal.
    """
    return Predictor(find_model(Path(path).expanduser()), head, precision)


class Predictor:
    """Cleans and truncates texts as training did, and answers in the order given."""

    def __init__(self, folder: Path, head: str | type[Head] | None, precision: str) -> None:
        if precision not in PRECISIONS:
            raise UserError(f"The precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
        with quiet_libraries():
            classifier, self.encoder, self.manifest = load_model(folder, head)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.classifier = classifier.to(self.device)
        self.task = Classification(self.manifest.labels)
        self._half = AUTOCAST_TYPES[choose_precision(precision, self.device.type)]

    @property
    def labels(self) -> list[str]:
        return self.manifest.labels

    def predict(self, texts: str | Iterable[str | Sequence[str]]) -> list[dict[str, Any]]:
        """For each text or pair: its `text`, a `prediction`, and `probabilities` by label."""
        inputs = self._inputs(texts)
        answers = self.task.decode(self.probabilities(inputs, len(inputs)))
        return [
            dict(zip(("text", "text_pair"), text, strict=False)) | answer
            for text, answer in zip(inputs, answers, strict=True)
        ]

    def evaluate(self, texts: Iterable[str | Sequence[str]], labels: Iterable[object]) -> dict[str, float]:
        """Score the model. Labels are class names, or integers that count through them."""
        inputs, names = self._inputs(texts), [tidy(label) for label in labels]
        if not inputs or len(inputs) != len(names):
            raise UserError(f"Expected one label for each text, but got {len(names)} for {len(inputs)}.")
        targets = class_indices(names, self.labels, "labels", range(len(names)))
        return self.task.score(self.probabilities(inputs, len(inputs)), torch.tensor(targets))

    @torch.inference_mode()
    def probabilities(self, texts: Iterable[Text], count: int) -> Tensor:
        """[count, classes]"""
        result, remaining = torch.empty(count, len(self.labels)), iter(texts)
        max_length = self.manifest.text.max_length
        with closing(Bar("Predict", count)) as bar:
            for start in range(0, count, CHUNK):
                tokens = self.encoder.tokenize(list(islice(remaining, CHUNK)))
                lengths = np.array([min(sum(map(len, parts)) + 2, max_length) for parts in tokens])
                for rows in scoring_batches(lengths, self.device):
                    batch = self.encoder.pack([tokens[row] for row in rows], rows, max_length)
                    with torch.autocast(self.device.type, self._half, enabled=self._half is not None):
                        outputs = self.classifier(batch.moved(self.device))
                    result[start + rows] = self.classifier.head.probabilities(outputs).cpu()
                    bar.advance(len(rows), effort=lengths[rows].sum() / lengths.mean())
        return result

    def _inputs(self, texts: str | Iterable[str | Sequence[str]]) -> list[Text]:
        wanted = "a pair of strings" if self.manifest.pairs else "a string"
        inputs = []
        for place, text in enumerate([texts] if isinstance(texts, str) else texts):
            parts = tuple(text) if isinstance(text, tuple | list) else (text,)
            if len(parts) != 1 + self.manifest.pairs or not all(isinstance(part, str) for part in parts):
                raise UserError(f"This model takes {wanted} at a time, but input {place} is {text!r:.80}.")
            inputs.append(parts)
        return inputs
