"""Showing scores with their uncertainty and their baseline."""

import math
from typing import Any

from bertune import terminal

SHOWN_METRICS = ("accuracy", "f1", "precision", "recall", "mcc", "auroc", "loss")


def accuracy_interval(accuracy: float, rows: int) -> tuple[float, float]:
    """Wilson's 95% interval."""
    z = 1.96
    centre = accuracy + z * z / (2 * rows)
    spread = z * math.sqrt(accuracy * (1 - accuracy) / rows + z * z / (4 * rows * rows))
    return (centre - spread) / (1 + z * z / rows), (centre + spread) / (1 + z * z / rows)


def show_scores(metrics: dict[str, dict[str, Any]], rows: dict[str, int]) -> None:
    """A column for each split that was scored."""
    lines = [["", *metrics]]
    for name in SHOWN_METRICS:
        cells = [f"{scores[name]:.4f}" if name in scores else "-" for scores in metrics.values()]
        lines.append([name if name not in ("f1", "precision", "recall") else f"macro {name}", *cells])
        if name == "accuracy":
            intervals = (accuracy_interval(scores[name], rows[split]) for split, scores in metrics.items())
            lines.append(["  95% interval", *(f"{low:.3f}-{high:.3f}" for low, high in intervals)])
            lines.append(["  majority class", *(f"{scores['majority_accuracy']:.4f}" for scores in metrics.values())])
    terminal.table(lines)
