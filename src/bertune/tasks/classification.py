"""One label for each text or pair."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from bertune.config.schema import Config, HeadConfig, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.labels import class_names, class_notes, count_classes, namer
from bertune.data.rows import Rows, list_rows
from bertune.errors import UserError
from bertune.tasks.base import Metric, Piece, Task
from bertune.tasks.calibration import MOST_LOGITS, fit_temperature
from bertune.tasks.maths import beats_chance, log, pooled, softmax
from bertune.tasks.metrics.class_counts import ClassCounts, macro_auroc
from bertune.tasks.metrics.inputs import BlockMatrix, Facts
from bertune.tasks.metrics.outcomes import ClassSets, Outcomes
from bertune.tasks.probabilities import Probabilities, as_array, as_plain

USEFUL_RECALL = 0.2  # how far macro recall must be on the way from chance to 1, to make up for a poor accuracy


def accuracy_interval(accuracy: float, rows: int) -> tuple[float, float]:
    """Wilson's 95% interval."""
    z = 1.96
    centre = accuracy + z * z / (2 * rows)
    spread = z * math.sqrt(accuracy * (1 - accuracy) / rows + z * z / (4 * rows * rows))
    return max(0.0, centre - spread) / (1 + z * z / rows), (centre + spread) / (1 + z * z / rows)


@dataclass(frozen=True)
class Classification(Task):
    NAME = "classification"
    # Those that are per class are macro averages, also for two classes.
    METRICS: ClassVar = {
        "accuracy": Metric("accuracy"),
        "majority_accuracy": Metric("  majority class", 0),
        "f1": Metric("macro f1", macro=True),
        "precision": Metric("macro precision", macro=True),
        "recall": Metric("macro recall", macro=True),
        "mcc": Metric("mcc"),
        "auroc": Metric("auroc", macro=True),
        "loss": Metric("loss", -1),
    }
    HEADLINES: ClassVar[tuple[str, ...]] = ("accuracy", "f1")
    HEADLINE_FACTS = 2
    VIEWS: ClassVar[tuple[str, ...]] = ("confusion", "classes", "calibration")
    GRADE = "accuracy"

    @classmethod
    def check_head(cls, head: HeadConfig) -> None:
        """Every setting of the head applies."""

    def default_monitor(self, config: Config) -> str:
        """People's own data is often unbalanced, and accuracy would favour a model that ignores a rare class."""
        return self.HEADLINES[-1 if config.data.name == "file" else 0]

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        declared = options.labels or rows.table.classes.get(rows.columns.label)
        return cls(declared or class_names(rows.usable_labels, rows.table.origin))

    def labels_of(self, rows: Rows) -> list[str]:
        return rows.convert_labels(namer(rows.usable_labels, self.labels))

    @classmethod
    def count_labels(cls, rows: Rows) -> dict[str, int]:
        """Over every labelled row, even one without a text."""
        return count_classes(() if rows.labels is None else rows.labels)

    def label_notes(self, rows: Rows, declared: bool = False) -> list[str]:
        return class_notes(rows.usable_labels, self.labels, rows.table.origin, declared)

    def strata(self, labels: Any) -> np.ndarray:
        return np.array([self.label_index[label] for label in labels])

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

    def target(self, label: str) -> np.ndarray:
        return np.array(self.label_index[label])

    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record:
        if len(pieces) == 1:
            return self._answer(pieces[0].outputs[0])
        # Windows pool their logits, so that a sure one outweighs several that say little.
        return self._answer(softmax(pooled([Piece(sequence, log(outputs)) for sequence, outputs in pieces])))

    def _answer(self, probabilities: np.ndarray) -> Record:
        prediction = self.labels[probabilities.argmax()]
        return {"prediction": prediction, "probabilities": Probabilities(self.label_index, probabilities)}

    def _array(self, record: Record) -> np.ndarray:
        return as_array(record["probabilities"], self.label_index)

    def example_output(self) -> Record:
        return as_plain(self._answer(np.ones(len(self.labels))))

    def margin(self, answer: Record) -> float:
        second, first = np.partition(np.concatenate([[0.0], self._array(answer)]), -2)[-2:]
        return math.log(first / second) if second else math.inf

    def focus(self, answer: Record) -> np.ndarray | None:
        """The predicted class's logit, less those of its rivals by their probabilities."""
        mix = -np.nan_to_num(self._array(answer)).astype(float) - 1e-12
        mix[self.label_index[answer["prediction"]]] = 0
        return mix / -mix.sum() + (mix == 0)

    def temperature(self, records: Sequence[Record]) -> float:
        records = records[:: math.ceil(len(records) * len(self.labels) / MOST_LOGITS)]
        row = np.dtype((np.float32, (len(self.labels),)))
        logits = np.fromiter((log(self._array(record)) for record in records), row, len(records))
        return fit_temperature(logits, self.strata(record["label"] for record in records))

    def rescaled(self, record: Record, temperature: float) -> Record:
        if temperature == 1:
            return record
        return record | self._answer(softmax(log(self._array(record).astype(float)) / temperature))

    def facts(self, records: Sequence[Record]) -> Facts:
        """Each row's predicted class, its true class, that class's probability, and every class's."""
        probabilities = np.array([self._array(record) for record in records])
        predicted, true = np.nanargmax(probabilities, 1), self.strata(record["label"] for record in records)
        own, small = probabilities[np.arange(len(true)), true], np.min_scalar_type(len(self.labels))
        if np.isnan(probabilities).any():  # stored with only the likeliest classes, which is too few for AUROC
            probabilities = probabilities[:, :0]
        return predicted.astype(small), true.astype(small), own, BlockMatrix(probabilities)

    def measures(self) -> dict[str, Callable[..., Any]]:
        def from_counts(metric: Callable[[ClassCounts], float]) -> Callable[..., float]:
            return lambda predicted, true, *_: metric(ClassCounts.of(predicted, true, len(self.labels)))

        return {
            "accuracy": lambda predicted, true, *_: (predicted == true).mean(),
            "f1": from_counts(ClassCounts.macro_f1),
            "precision": from_counts(ClassCounts.macro_precision),
            "recall": from_counts(ClassCounts.macro_recall),
            "mcc": from_counts(ClassCounts.mcc),
            "auroc": lambda _, true, own, probabilities: macro_auroc(true, own, probabilities),
            "loss": lambda _, __, own, ___: -log(own).mean(dtype=float),
            "majority_accuracy": from_counts(ClassCounts.majority_accuracy),
        }

    def exact_intervals(self, scores: Mapping[str, float], rows: int) -> dict[str, tuple[float, float]]:
        return {"accuracy": accuracy_interval(scores["accuracy"], rows)}

    def at_chance(self, scores: Mapping[str, float], outcomes: Outcomes) -> str | None:
        """Class weights trade accuracy for the rare classes, so trailing the majority class is no fault in itself."""
        accuracy, majority, rows = scores["accuracy"], scores["majority_accuracy"], outcomes.rows
        true = np.array(list(outcomes.true.values())) / rows
        predicted = np.array([outcomes.predicted[name] for name in outcomes.true]) / rows
        # The accuracy of the same answers in a random order, and its variance, as in the test of Cohen's kappa.
        shuffled = true @ predicted
        variance = (shuffled + shuffled**2 - true * predicted @ (true + predicted)) / rows
        recall = np.mean([outcomes.right[name] / count for name, count in outcomes.true.items()])
        useful = recall - 1 / len(true) >= USEFUL_RECALL * (1 - 1 / len(true))
        guessing = not beats_chance(accuracy, shuffled, variance)
        if accuracy <= majority and (guessing or not useful):
            return f"its accuracy is {accuracy:.3f}, and always answering the majority class scores {majority:.3f}"
        if guessing:
            return f"its accuracy is {accuracy:.3f}, and guessing scores {shuffled:.3f}, give or take luck"
        return None

    def grade(self, record: Record) -> float:
        return float(record["prediction"] == record["label"])

    def error_severity(self, record: Record) -> float:
        return (1 - self.grade(record)) * record["probabilities"][record["prediction"]]

    def class_sets(self, record: Record) -> ClassSets:
        return {(record["label"],)}, {(record["prediction"],)}

    def confidence(self, answer: Record) -> float | None:
        return answer["probabilities"][answer["prediction"]]
