"""Scores for predicted spans of a text: entities as seqeval scores them, and answers as SQuAD does."""

import re
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from bertune.core.records import Record
from bertune.data.words import spaced_out
from bertune.tasks.metrics.scorer import ClassSets, Metric, MetricInputs, Outcomes, Scorer, f1

CHANCE_F1 = 0.1  # what spans picked at random can reach
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class SpanScorer(Scorer):
    def at_chance(self, scores: Mapping[str, float], outcomes: Outcomes) -> str | None:
        if scores["f1"] >= CHANCE_F1:
            return None
        return f"its F1 is {scores['f1']:.3f}, and spans picked at random can reach {CHANCE_F1}"


class EntityScorer(SpanScorer):
    METRICS: ClassVar = {
        "f1": Metric("entity f1", lambda right, predicted, true: f1(right.sum(), predicted.sum(), true.sum())),
        "precision": Metric("precision", lambda right, predicted, true: right.sum() / max(predicted.sum(), 1)),
        "recall": Metric("recall", lambda right, predicted, true: right.sum() / max(true.sum(), 1)),
    }
    HEADLINES = ("f1", "precision", "recall")
    GRADE = "share exactly right"
    VIEWS = ("classes",)

    def metric_inputs(self, records: Sequence[Record]) -> MetricInputs:
        sets = map(self.class_sets, records)
        return tuple(np.array([(len(true & predicted), len(predicted), len(true)) for true, predicted in sets]).T)

    def grade(self, record: Record) -> float:
        return float(not self.error_severity(record))

    def error_severity(self, record: Record) -> float:
        true, predicted = self.class_sets(record)
        return len(true ^ predicted)

    def class_sets(self, record: Record) -> ClassSets:
        def entities(key: str) -> set[tuple]:
            return {(entity["label"], entity["start"], entity["end"]) for entity in record[key]}

        return entities("label"), entities("prediction")


def _normalized_words(answer: str) -> list[str]:
    """Without case, punctuation or articles, as in SQuAD. Each Chinese character is a word, as in MLQA."""
    return spaced_out(re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION))).split()


def match(prediction: str, answers: Sequence[str]) -> tuple[float, float]:
    """Exact match and F1, each against the answer that suits it best. With no answers, "" is right."""
    predicted, exact, overlap = _normalized_words(prediction), 0.0, 0.0
    for true in map(_normalized_words, answers or [""]):
        common = (Counter(predicted) & Counter(true)).total()
        exact = max(exact, float(predicted == true))
        overlap = max(overlap, exact, float(f1(common, len(predicted), len(true))))
    return exact, overlap


def _match_record(record: Record) -> tuple[float, float]:
    return match(record["prediction"], [answer["text"] for answer in record["label"]])


class AnswerScorer(SpanScorer):
    METRICS: ClassVar = {
        "f1": Metric("f1", lambda exact, overlap: overlap.mean()),
        "exact_match": Metric("exact match", lambda exact, overlap: exact.mean()),
    }
    HEADLINES = ("f1", "exact_match")
    GRADE = "F1"

    def metric_inputs(self, records: Sequence[Record]) -> MetricInputs:
        return tuple(np.array([_match_record(record) for record in records]).T)

    def grade(self, record: Record) -> float:
        return _match_record(record)[1]

    def error_severity(self, record: Record) -> float:
        return (1 - self.grade(record)) * record["score"]
