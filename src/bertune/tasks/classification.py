"""One label for each text or pair."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bertune.blueprint import Blueprint
from bertune.config import Config, TaskOptions
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.labels import class_names, count_classes, index_notes, namer
from bertune.data.rows import Rows, list_rows
from bertune.errors import UserError
from bertune.records import Record
from bertune.tasks.base import Metric, Piece, Task
from bertune.tasks.calibration import fit_temperature
from bertune.tasks.maths import f1, log, pooled, softmax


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
        "f1": Metric("macro f1"),
        "precision": Metric("macro precision"),
        "recall": Metric("macro recall"),
        "mcc": Metric("mcc"),
        "auroc": Metric("auroc"),
        "loss": Metric("loss", -1),
    }
    HEADLINES: ClassVar[tuple[str, ...]] = ("accuracy", "f1")
    HEADLINE_FACTS = 2
    VIEWS: ClassVar[tuple[str, ...]] = ("confusion", "classes", "calibration")
    GRADE = "accuracy"

    @classmethod
    def check(cls, config: Config) -> None:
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

    def label_notes(self, rows: Rows) -> list[str]:
        return index_notes(rows.usable_labels, self.labels, rows.table.origin)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def strata(self, labels: Any) -> np.ndarray:
        return np.array([self._index[label] for label in labels])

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

    def blueprint(self) -> Blueprint:
        return Blueprint("SequenceClassification", "softmax", len(self.labels))

    def target(self, label: str) -> np.ndarray:
        return np.array(self._index[label])

    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record:
        if len(pieces) == 1:
            return self._answer(pieces[0].outputs[0])
        # Windows pool their logits, so that a sure one outweighs several that say little.
        return self._answer(softmax(pooled([Piece(sequence, log(outputs)) for sequence, outputs in pieces])))

    def _answer(self, probabilities: np.ndarray) -> Record:
        by_label = dict(zip(self.labels, probabilities.tolist(), strict=True))
        return {"prediction": self.labels[probabilities.argmax()], "probabilities": by_label}

    def specimen(self) -> Record:
        return self._answer(np.ones(len(self.labels)))

    def margin(self, answer: Record) -> float:
        *_, second, first = sorted([0.0, *answer["probabilities"].values()])
        return math.log(first / second) if second else math.inf

    def focus(self, answer: Record) -> np.ndarray | None:
        """The predicted class's logit, less those of its rivals by their probabilities."""
        mix = -np.array(list(answer["probabilities"].values())) - 1e-12
        mix[self._index[answer["prediction"]]] = 0
        return mix / -mix.sum() + (mix == 0)

    def _probabilities(self, records: Sequence[Record]) -> np.ndarray:
        return np.array([list(record["probabilities"].values()) for record in records])

    def calibrated(self, records: list[Record]) -> tuple[float, list[Record]]:
        logits = log(self._probabilities(records))
        temperature = fit_temperature(logits, self.strata(record["label"] for record in records))
        if temperature == 1:
            return 1.0, records
        scaled = softmax(logits / temperature)
        return temperature, [record | self._answer(row) for record, row in zip(records, scaled, strict=True)]

    def facts(self, records: Sequence[Record]) -> tuple[Any, ...]:
        import torch

        probabilities = self._probabilities(records)
        targets = self.strata(record["label"] for record in records)
        return tuple(map(torch.from_numpy, (probabilities.argmax(1), targets, probabilities)))

    def measures(self) -> dict[str, Callable[..., Any]]:
        from torchmetrics.functional import classification as metrics

        classes = len(self.labels)

        def macro(metric: Callable[..., Any]) -> Callable[..., Any]:
            return lambda predicted, true, _: metric(predicted, true, classes, "macro", validate_args=False)

        def macro_f1(predicted: Any, true: Any, *_: Any) -> Any:
            # The bootstrap calls this 500 times, and torchmetrics would build a whole confusion matrix for each.
            predicted, true = predicted.numpy(), true.numpy()
            counts = [np.bincount(one, minlength=classes) for one in (true[predicted == true], predicted, true)]
            return f1(*counts)[counts[1] + counts[2] > 0].mean()

        def mcc(predicted: Any, true: Any, _: Any) -> Any:
            # Undefined, and so 0, where either side has one class. torchmetrics invents a value there.
            varied = len(predicted.unique()) > 1 and len(true.unique()) > 1
            return metrics.multiclass_matthews_corrcoef(predicted, true, classes) if varied else 0

        def auroc(_: Any, true: Any, probabilities: Any) -> Any:
            if len(present := true.unique()) == 1:  # a class with no rows has no curve
                return np.nan
            return np.mean([metrics.binary_auroc(probabilities[:, k], true == k) for k in present])

        return {
            "accuracy": lambda predicted, true, *_: (predicted == true).numpy().mean(),
            "f1": macro_f1,
            "precision": macro(metrics.multiclass_precision),
            "recall": macro(metrics.multiclass_recall),
            "mcc": mcc,
            "auroc": auroc,
            "loss": lambda _, true, probabilities: -log(probabilities.gather(1, true[:, None]).numpy()).mean(),
            "majority_accuracy": lambda _, true, __: true.bincount().max() / len(true),
        }

    def exact_intervals(self, scores: dict[str, float], rows: int) -> dict[str, tuple[float, float]]:
        return {"accuracy": accuracy_interval(scores["accuracy"], rows)}

    def grade(self, record: Record) -> float:
        return float(record["prediction"] == record["label"])

    def blunder(self, record: Record) -> float:
        return (1 - self.grade(record)) * record["probabilities"][record["prediction"]]

    def class_sets(self, record: Record) -> tuple[set[tuple], set[tuple]]:
        return {(record["label"],)}, {(record["prediction"],)}

    def confidence(self, answer: Record) -> float | None:
        return answer["probabilities"][answer["prediction"]]
