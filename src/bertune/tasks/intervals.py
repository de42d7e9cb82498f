"""How far a score would move on other rows like these: the bootstrap."""

from collections.abc import Collection, Sequence

import numpy as np

from bertune.records import Record
from bertune.tasks.base import Task

RESAMPLES = 500


def resample(task: Task, records: Sequence[Record], names: Collection[str]) -> dict[str, list[float]]:
    """Each metric on rows drawn with replacement.

    The draws depend on the number of rows alone, so two models' lists for one split are paired.
    """
    facts, measures, rng = task.facts(records), task.measures(), np.random.default_rng(0)
    if set(names) <= set(task.HEADLINES):
        facts = facts[: task.HEADLINE_FACTS]
    scores: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(RESAMPLES):
        rows = rng.integers(len(records), size=len(records))
        drawn = [fact[rows] for fact in facts]
        for name in names:
            scores[name].append(round(float(measures[name](*drawn)), 6))
    # A draw on which a metric is undefined, such as AUROC on one class, takes the others' median.
    return {name: np.nan_to_num(values, nan=np.nanmedian(values)).tolist() for name, values in scores.items()}


def intervals(
    task: Task, scores: dict[str, float], rows: int, resamples: dict[str, list[float]]
) -> dict[str, list[float]]:
    """95% intervals, by metric."""
    bounds = {name: np.percentile(values, [2.5, 97.5]) for name, values in resamples.items()}
    return {
        name: [round(float(end), 6) for end in ends]
        for name, ends in (bounds | task.exact_intervals(scores, rows)).items()
    }
