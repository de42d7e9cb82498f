"""What the report of several runs shows."""

import statistics
from collections import defaultdict

import numpy as np

from bertune.report.charts import Axis, Chart, Series
from bertune.report.leaderboard import describe, remark
from bertune.runs.ranking import ComparableRuns, Ranking

COLOURED = 6  # how many of the best groups get a colour; the others are grey
MAX_CATEGORIES = 6


def sweep_page(ranking: Ranking) -> dict[str, object]:
    sections = [
        {
            "table": table,
            "charts": _charts(table),
            "effects": [_effect(table, key) for key in ranking.varied],
        }
        for table in ranking.tables
    ]
    return {"ranking": ranking, "sections": sections, "remark": remark}


def _charts(table: ComparableRuns) -> list[Chart]:
    losses, scores, costs = [], [], []
    for place, group in reversed(list(enumerate(table.groups))):  # the best is drawn last, on top
        name, colour = describe(group.settings), place if place < COLOURED else None
        for job in group.jobs:
            record = job.record
            steps, values = job.run.curves().get("train/loss", ([], []))
            # Jobs differ in their number of steps, so the x axis is time.
            seconds = np.array(steps) * record.train_seconds / record.train_steps
            losses.append(Series(seconds, values, name, "line", colour, most_points=25))
            times = [validation.train_seconds for validation in record.history]
            monitored = [validation.metrics[table.monitor] for validation in record.history]
            scores.append(Series(times, monitored, name, "line dots", colour))
            costs.append(Series([record.train_seconds], [record.score], name, "dots", colour))
    if all(len(series.xs) == 1 for series in scores):  # single points would only repeat the last chart
        scores = []
    charts = {
        "Training loss": ("loss", losses),
        f"Validation {table.monitor} while training": (table.monitor, scores),
        f"Best {table.monitor} against training time": (table.monitor, costs),
    }
    return [Chart(title, Axis("seconds", zero=True), Axis(y), series) for title, (y, series) in charts.items()]


def _effect(table: ComparableRuns, key: str) -> Chart:
    """Every job's score by its value of one setting, and the mean for each value."""
    scores: dict[str, list[float]] = defaultdict(list)
    for group in table.groups:
        scores[group.settings[key]] += [job.record.score for job in group.jobs]
    try:
        values = sorted(scores, key=float)
        numbers = list(map(float, values))
    except ValueError:
        values, numbers = sorted(scores), []
    # A few values are shown as categories, and many numbers on a numeric axis.
    places = numbers if len(numbers) > MAX_CATEGORIES else list(map(float, range(len(values))))
    counts = [len(scores[value]) for value in values]
    series = [
        Series(np.repeat(places, counts), np.concatenate([scores[value] for value in values]), "", "dots", None),
        Series(places, [statistics.fmean(scores[value]) for value in values], "mean", "line dots"),
    ]
    x = Axis("", names=() if places is numbers else [value[-18:] for value in values])
    return Chart(key, x, Axis(table.monitor), series if len(values) > 1 else [])
