"""A run's curves, from `logs/`."""

import csv
import math

from bertune.runs import Run


def read_curves(run: Run) -> dict[str, tuple[list[int], list[float]]]:
    """The steps and values of each logged metric. Where a resumed run repeats a step, the later value counts."""
    curves: dict[str, dict[int, float]] = {}
    for file in sorted(run.path.glob("logs/version_*/metrics.csv"), key=lambda path: (len(str(path)), path)):
        with file.open(encoding="utf-8", newline="") as lines:
            for row in csv.DictReader(lines):
                for name, value in row.items():
                    if name.startswith(("train/", "validation/")) and value and row["step"]:
                        curves.setdefault(name, {})[int(row["step"])] = float(value)
    finite = {name: sorted(step for step in curve if math.isfinite(curve[step])) for name, curve in curves.items()}
    return {name: (steps, [curves[name][step] for step in steps]) for name, steps in finite.items()}
