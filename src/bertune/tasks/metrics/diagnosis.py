"""Warnings about a model that has learnt little, with the likely cause where the data shows one."""

from collections.abc import Mapping
from statistics import mean
from typing import Any, NamedTuple

from bertune.data.labels import listed
from bertune.tasks.base import Task
from bertune.tasks.metrics.scorer import Outcomes

ONE_CLASS = "predicts one class"
MISSED_SHARE = 0.25  # warn if this share of the classes is never predicted
MISSED_ROWS = 5  # unless they have fewer rows than this in all, when it may be bad luck
IMBALANCE = 2  # classes are imbalanced if some have this many times the training rows of others


class ModelWarning(NamedTuple):
    remark: str  # a short form that follows "The model". It quotes no data, so it can be shown anywhere
    message: str


def diagnose(
    task: Task,
    scores: Mapping[str, float],
    outcomes: Outcomes,
    noun: str,
    class_rows: Mapping[str, int],
    advice: str = "",
) -> list[ModelWarning]:
    """Warnings about these scores. The last one ends with the `advice`.

    `noun` is what to call a row. `class_rows` counts the training rows by class, and is empty unless class weights
    could be suggested as a remedy.
    """
    if task.scorer.LABELS_MUST_VARY and not outcomes.labels_vary:
        return []
    if outcomes.labels_vary and not outcomes.predictions_vary:
        remark = ONE_CLASS if "confusion" in task.scorer.VIEWS else "gives one answer"
        answer = task.show(outcomes.first_prediction)
        warnings = [ModelWarning(remark, f"The model answers {answer!r} for every {noun}.")]
    else:
        warnings = _missed_classes(task, outcomes, noun)
        if comparison := task.scorer.at_chance(scores, outcomes):
            message = f"The model is no better than chance on these {noun}s: {comparison}."
            warnings.append(ModelWarning("is no better than chance", message))
    if warnings:
        parts = (warnings[-1].message, _imbalance(outcomes, class_rows), advice)
        warnings[-1] = warnings[-1]._replace(message=" ".join(filter(None, parts)))
    return warnings


def _missed_classes(task: Task, outcomes: Outcomes, noun: str) -> list[ModelWarning]:
    missed = {name: rows for name, rows in outcomes.true.most_common() if not outcomes.predicted[name]}
    if "classes" not in task.scorer.VIEWS or len(missed) < MISSED_SHARE * len(outcomes.true):
        return []
    if sum(missed.values()) < MISSED_ROWS:
        return []
    count = f"{len(missed):,} of the {len(outcomes.true):,} classes"
    message = f"The model never predicts {count} in these {noun}s ({listed(list(map(repr, missed)))})."
    return [ModelWarning("never predicts some classes", message)]


def _imbalance(outcomes: Outcomes, class_rows: Mapping[str, int]) -> str:
    """Imbalance is the cause if the classes that the model neglects are the ones that were rare in training."""
    neglected = [name for name, rows in outcomes.true.items() if outcomes.predicted[name] < rows / 2]
    favoured = outcomes.predicted.keys() - neglected
    if not (class_rows and neglected and favoured):
        return ""
    rare, common = (mean(class_rows[name] for name in names) for names in (neglected, favoured))
    if common <= rare or common < IMBALANCE * rare:
        return ""
    return (
        f"The training data is imbalanced: the classes that the model favours have {common:,.0f} rows on average, "
        f"and those that it neglects {rare:,.0f}. Try head.class_weights=balanced, or add rows of the rare classes."
    )


def remarks(result: Mapping[str, Any]) -> list[str]:
    """A short form of each of a run's warnings. Older runs stored none, and had only one kind of warning."""
    return result.get("remarks") or [ONE_CLASS for _ in result.get("warnings", ())]
