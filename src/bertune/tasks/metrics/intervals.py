"""95% confidence intervals for scores."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from bertune.tasks.base import Task
from bertune.tasks.metrics.scorer import Z_95, Metric, MetricInputs, Outcomes, Scorer

RESAMPLES = 500
LARGEST_DRAW = 100_000  # rows
FEWEST_ROWS = 10  # on fewer, a bootstrap alone cannot be trusted
UNSEEN_ROWS = Z_95**2  # about 4 pseudo-observations, as in Wilson's interval


def resample(task: Task, inputs: MetricInputs, names: Collection[str]) -> dict[str, list[float]]:
    """Each metric on rows drawn with replacement: the bootstrap.

    The draws depend only on the number of rows, so two models' lists for one split are paired. For a very large
    split each draw takes only some rows, and the spread is scaled down to match (the m-out-of-n bootstrap).
    """
    scorer, rng = task.scorer, np.random.default_rng(0)
    rows = len(inputs[0])
    size = min(rows, LARGEST_DRAW)
    needed = inputs[: scorer.HEADLINE_INPUTS] if set(names) <= set(scorer.HEADLINES) else inputs
    scores = {name: np.empty(RESAMPLES) for name in names}
    for draw in range(RESAMPLES):
        chosen = rng.integers(rows, size=size)
        drawn = [column[chosen] for column in needed]
        for name in names:
            scores[name][draw] = scorer.METRICS[name].compute(*drawn)
    for name, values in scores.items():
        values[np.isnan(values)] = np.nanmedian(values)  # undefined on that draw, as AUROC is on one class
        if size < rows:
            values[:] = scorer.METRICS[name].compute(*needed) + (values - values.mean()) * math.sqrt(size / rows)
    return {name: values.round(6).tolist() for name, values in scores.items()}


def intervals(
    scorer: Scorer, scores: Mapping[str, float], outcomes: Outcomes, resamples: Mapping[str, Sequence[float]]
) -> dict[str, list[float]]:
    """An interval for each metric. A loss has no upper bound to widen it towards, so it gets none on very few rows."""
    bounds = {}
    for name, values in resamples.items():
        low, high = np.percentile(values, [2.5, 97.5])
        if scorer.METRICS[name].sign > 0:
            lowest, highest = _with_unseen_rows(scores[name], _sample_size(name, scorer.METRICS[name], outcomes))
            bounds[name] = min(low, lowest), min(1.0, max(high, highest))
        elif outcomes.rows >= FEWEST_ROWS and low < high:
            bounds[name] = low, high
    bounds |= scorer.exact_intervals(scores, outcomes.rows)
    return {name: [round(float(end), 6) for end in ends] for name, ends in bounds.items()}


def _with_unseen_rows(score: float, sample_size: float) -> tuple[float, float]:
    """The score if about four more rows were all wrong, and if they were all right.

    A bootstrap only redraws the rows that it has, so if all are right its interval has no width. These ends allow
    for rows that the sample missed. At a score of 0 or 1 they are Wilson's interval, and with plenty of
    right and wrong rows they lie inside the bootstrap's and change nothing.
    """
    unseen = UNSEEN_ROWS / (sample_size + UNSEEN_ROWS)
    return score * (1 - unseen), score * (1 - unseen) + unseen


def _sample_size(name: str, metric: Metric, outcomes: Outcomes) -> float:
    """How many observations a metric rests on. For entity F1 on a thousand rows with three entities, that is 3."""
    if not (outcomes.true or outcomes.predicted):
        return outcomes.rows
    counts = list((outcomes.predicted if name == "precision" else outcomes.true).values())
    if counts and metric.macro:  # every class weighs the same, so the rare ones decide
        return min(outcomes.rows, len(counts) ** 2 / sum(1 / count for count in counts))
    return min(outcomes.rows, sum(counts))


def format_interval(ends: Sequence[float]) -> str:
    """With three decimals, or as many more as it takes for the ends to differ."""
    low, high = ends
    digits = next((digits for digits in (3, 4, 5) if round(low, digits) != round(high, digits)), 6)
    return f"{low:.{digits}f} to {high:.{digits}f}"
