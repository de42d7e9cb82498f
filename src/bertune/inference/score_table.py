"""Scores with their uncertainty, as a table for the terminal or a model card."""

from collections.abc import Mapping, Sequence

from bertune.tasks import Task
from bertune.tasks.metrics.intervals import format_interval


def score_rows(
    task: Task, metrics: Mapping[str, Mapping[str, float]], intervals: Mapping[str, Mapping[str, Sequence[float]]]
) -> list[list[str]]:
    """A header and a row for each metric, with a column for each split that was scored."""
    lines = [["", *metrics]]
    for name, metric in task.scorer.METRICS.items():
        if any(name in scores for scores in metrics.values()):
            cells = [f"{scores[name]:.4f}" if name in scores else "-" for scores in metrics.values()]
            lines.append([metric.title, *cells])
        if any(bounds := [intervals.get(split, {}).get(name) for split in metrics]):
            lines.append(["  95% interval", *(format_interval(ends) if ends else "-" for ends in bounds)])
    return lines
