"""Warnings about a model that has learnt little, with the likely cause where the data shows one."""

from collections.abc import Mapping
from statistics import mean
from typing import Any, NamedTuple

from bertune.data.labels import listed
from bertune.tasks.base import Task
from bertune.tasks.metrics.outcomes import Outcomes

ONE_CLASS = "predicts one class"
MISSED_SHARE = 0.25  # of the classes
MISSED_ROWS = 5  # with fewer rows among them, classes go unpredicted by bad luck
IMBALANCE = 2  # times as many training rows


class Finding(NamedTuple):
    remark: str  # a few words that follow "The model", and quote nothing from the data
    message: str


def diagnose(
    task: Task,
    scores: Mapping[str, float],
    outcomes: Outcomes,
    noun: str,
    class_rows: Mapping[str, int],
    advice: str = "",
) -> list[Finding]:
    """`noun` is what to call a row. `class_rows` counts the training rows by class, if class weights are on offer.

    The last finding ends with its cause if that is imbalance, and then with the `advice`.
    """
    if not (outcomes.labels_vary or task.HAS_CHOICES):  # the right choice may always come first, and still be hard
        return []
    if outcomes.labels_vary and not outcomes.predictions_vary:
        remark = ONE_CLASS if "confusion" in task.VIEWS else "gives one answer"
        findings = [Finding(remark, f"The model answers {task.show(outcomes.first_prediction)!r} for every {noun}.")]
    else:
        findings = _missed_classes(task, outcomes, noun)
        if comparison := task.at_chance(scores, outcomes):
            findings.append(
                Finding(
                    "is no better than chance", f"The model is no better than chance on these {noun}s: {comparison}."
                )
            )
    if findings:
        parts = (findings[-1].message, _imbalance(outcomes, class_rows), advice)
        findings[-1] = findings[-1]._replace(message=" ".join(filter(None, parts)))
    return findings


def _missed_classes(task: Task, outcomes: Outcomes, noun: str) -> list[Finding]:
    missed = {name: rows for name, rows in outcomes.true.most_common() if not outcomes.predicted[name]}
    if "classes" not in task.VIEWS or len(missed) < MISSED_SHARE * len(outcomes.true):
        return []
    if sum(missed.values()) < MISSED_ROWS:
        return []
    count = f"{len(missed):,} of the {len(outcomes.true):,} classes"
    message = f"The model never predicts {count} in these {noun}s ({listed(list(map(repr, missed)))})."
    return [Finding("never predicts some classes", message)]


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
    """A short form of each of a run's warnings. Runs that have none stored could warn of one thing only."""
    return result.get("remarks") or [ONE_CLASS for _ in result.get("warnings", ())]
