"""Counting what a split's labels and predictions were, one record at a time."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

ClassSets = tuple[set[tuple], set[tuple]]  # what is true of a row and what was predicted; see `Task.class_sets`


@dataclass
class Outcomes:
    rows: int = 0
    first_label: Any = None
    first_prediction: Any = None
    labels_vary: bool = False
    predictions_vary: bool = False
    # By class, for tasks that have classes:
    true: Counter[str] = field(default_factory=Counter)
    predicted: Counter[str] = field(default_factory=Counter)
    right: Counter[str] = field(default_factory=Counter)

    def add(self, label: Any, prediction: Any, sets: ClassSets) -> None:
        if not self.rows:
            self.first_label, self.first_prediction = label, prediction
        self.rows += 1
        self.labels_vary |= label != self.first_label
        self.predictions_vary |= prediction != self.first_prediction
        true, predicted = sets
        for counter, members in ((self.true, true), (self.predicted, predicted), (self.right, true & predicted)):
            for member in members:
                counter[member[0]] += 1
