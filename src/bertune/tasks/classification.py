"""One label for each text or pair."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bertune.config.schema import HeadConfig, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.labels import class_names, class_notes, count_classes, label_matcher
from bertune.data.rows import Rows, list_rows
from bertune.errors import UserError
from bertune.tasks.base import Example, SequenceOutput, Task, mean_over_windows
from bertune.tasks.metrics.classification import ClassificationScorer
from bertune.tasks.probabilities import (
    MAX_LOGITS,
    Probabilities,
    as_array,
    as_plain,
    fit_temperature,
    safe_log,
    softmax,
)


class SingleLabelTask(Task[str]):
    """What classification and multiple choice share: an answer is a softmax over `labels`, and can be calibrated."""

    def labels_of(self, rows: Rows) -> list[str]:
        return rows.convert_labels(label_matcher(rows.usable_labels, self.labels))

    @classmethod
    def count_labels(cls, rows: Rows) -> dict[str, int]:
        """Counts every labelled row, even one without a text."""
        return count_classes(() if rows.labels is None else rows.labels)

    def label_notes(self, rows: Rows, declared: bool = False) -> list[str]:
        return class_notes(rows.usable_labels, self.labels, rows.table.origin, declared)

    def strata(self, labels: Iterable[str]) -> np.ndarray:
        return np.array([self.label_index[label] for label in labels])

    def _answer(self, probabilities: np.ndarray) -> Record:
        prediction = self.labels[probabilities.argmax()]
        return {"prediction": prediction, "probabilities": Probabilities(self.label_index, probabilities)}

    def _probabilities(self, record: Record) -> np.ndarray:
        return as_array(record["probabilities"], self.label_index)

    def example_output(self) -> Record:
        return as_plain(self._answer(np.ones(len(self.labels))))

    def logit_margin(self, answer: Record) -> float:
        padded = np.concatenate([[0.0], self._probabilities(answer)])  # so that a lone class has a runner-up
        second, first = np.partition(padded, -2)[-2:]
        return math.log(first / second) if second else math.inf

    def confidence(self, answer: Record) -> float | None:
        return answer["probabilities"][answer["prediction"]]

    def temperature(self, records: Sequence[Record]) -> float:
        records = records[:: math.ceil(len(records) * len(self.labels) / MAX_LOGITS)]
        row = np.dtype((np.float32, (len(self.labels),)))
        logits = np.fromiter((safe_log(self._probabilities(record)) for record in records), row, len(records))
        return fit_temperature(logits, self.strata(record["label"] for record in records))

    def with_temperature(self, record: Record, temperature: float) -> Record:
        if temperature == 1:
            return record
        return record | self._answer(softmax(safe_log(self._probabilities(record).astype(float)) / temperature))


@dataclass(frozen=True)
class Classification(SingleLabelTask):
    NAME = "classification"
    SCORER = ClassificationScorer

    @classmethod
    def check_head(cls, head: HeadConfig) -> None:
        """Every setting of the head applies."""

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        declared = options.labels or rows.table.classes.get(rows.columns.label)
        return cls(declared or class_names(rows.usable_labels, rows.table.origin))

    def check_training(self, labels: np.ndarray, numbers: np.ndarray, origin: str) -> list[str]:
        classes = self.strata(labels)
        if classes.min() == classes.max():
            raise UserError(
                f"Every training row of {origin} has the label {labels[0]!r}. Training needs two classes or more."
            )
        if not (lone := np.bincount(classes)[classes] == 1).any():
            return []
        return [
            f"{origin}: only one row has the label {labels[lone][0]!r}. Check the rows whose label "
            f"occurs once, for a typo or a footer ({list_rows(numbers[lone])})."
        ]

    def head_spec(self) -> HeadSpec:
        return HeadSpec("SequenceClassification", "softmax", len(self.labels))

    def encode(self, example: Example[str]) -> list[Encoded]:
        return [example.as_sequence(lambda label: np.array(self.label_index[label]))]

    def answer(self, text: Text, tokens: list[Tokens], results: list[SequenceOutput], encoder: TextEncoder) -> Record:
        if len(results) == 1:
            return self._answer(results[0].outputs[0])
        # Averaging logits, and not probabilities, lets one confident window outweigh several uncertain ones.
        logits = mean_over_windows([SequenceOutput(sequence, safe_log(outputs)) for sequence, outputs in results])
        return self._answer(softmax(logits))

    def explained_weights(self, answer: Record) -> np.ndarray:
        """The predicted class's logit, minus the mean of the other logits weighted by their probabilities."""
        predicted = self.label_index[answer["prediction"]]
        others = np.nan_to_num(self._probabilities(answer)).astype(float) + 1e-12
        others[predicted] = 0
        weights = -others / others.sum()
        weights[predicted] = 1
        return weights
