"""What the report of one run shows. A run that did not finish shows what it has."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from bertune.core.records import Record
from bertune.report.charts import Axis, Chart, Series
from bertune.runs import Run
from bertune.runs.records import RefusedRecord, TrainedRecord
from bertune.tasks.base import Task
from bertune.tasks.metrics.scorer import f1

MATRIX_CLASSES, LISTED_CLASSES, SCATTERED_ROWS = 16, 100, 2000
MISTAKES, MISTAKE_CHARACTERS = 20, 1500
CONFIDENCE_BINS, LENGTH_BINS = 10, 5


def run_page(run: Run) -> dict[str, object]:
    record = run.read_record()
    if isinstance(record, RefusedRecord):
        return {"record": record}
    task, curves, monitor = record.task, run.curves(), record.monitor

    def curve(title: str, name: str, y: Axis, style: str = "line") -> Chart:
        return Chart(title, Axis("step", zero=True), y, [Series(*curves.get(name, ([], [])), style=style)])

    page: dict[str, object] = {
        "record": record,
        "trained": isinstance(record, TrainedRecord),
        "settings": asdict(record.config),
        "task": task,
        "curves": [
            curve("Training loss", "train/loss", Axis("loss", zero=True)),
            curve(f"Validation {monitor}", f"validation/{monitor}", Axis(monitor), "line dots"),
            curve("Learning rate", "train/lr", Axis("rate", zero=True)),
        ],
    }
    if rows := run.predictions("validation"):
        page |= {name: VIEWS[name](task, rows) for name in task.scorer.VIEWS}
        page["lengths"] = _by_length(task, rows)
        page["cut"] = sum(row["cut"] for row in rows) / len(rows)
        page["mistakes"] = _mistakes(task, rows, run.analysis["explanations"])
    return page


def confusion(task: Task, records: Sequence[Record]) -> dict[str, object]:
    """The confusion matrix. With many classes, it shows only those that are confused most often."""
    counts = Counter((record["label"], record["prediction"]) for record in records)
    confused = [name for pair, _ in counts.most_common() if pair[0] != pair[1] for name in pair]
    shown = list(dict.fromkeys([*confused, *task.labels]))[:MATRIX_CLASSES]
    labels, totals = [name for name in task.labels if name in shown], Counter(record["label"] for record in records)
    rows = [[(counts[true, other], counts[true, other] / (totals[true] or 1)) for other in labels] for true in labels]
    return {"labels": labels, "rows": rows, "complete": len(labels) == len(task.labels)}


def classes(task: Task, records: Sequence[Record]) -> dict[str, object]:
    """Precision, recall and F1 for each class, the weakest first."""
    outcomes = task.scorer.count_outcomes(records)
    true, found, right = outcomes.true, outcomes.predicted, outcomes.right
    scores = {name: f1(right[name], found[name], true[name]) for name in true | found}
    rows = [
        {
            "name": name,
            "precision": right[name] / (found[name] or 1),
            "recall": right[name] / (true[name] or 1),
            "f1": scores[name],
            "support": true[name],
        }
        for name in sorted(scores, key=lambda name: (scores[name], name))[:LISTED_CLASSES]
    ]
    return {"rows": rows, "count": len(scores)}


def calibration(task: Task, records: Sequence[Record]) -> Chart:
    """Accuracy against confidence. Bins hold equally many rows, since a good model's confidences crowd near 1."""
    pairs = np.array([(task.confidence(record), task.scorer.grade(record)) for record in records])
    bins = np.array_split(pairs[pairs[:, 0].argsort(kind="stable")], max(1, min(CONFIDENCE_BINS, len(pairs) // 10)))
    confidence, accuracy = np.array([part.mean(0) for part in bins]).T
    ends = [min(confidence.min(), accuracy.min()), 1]
    gap = np.average(np.abs(confidence - accuracy), weights=list(map(len, bins)))
    series = [Series(ends, ends, style="guide", colour=None), Series(confidence, accuracy, style="line dots")]
    caption = f"A perfectly calibrated model lies on the dashed line. The mean gap is {100 * gap:.1f} points."
    return Chart("Calibration", Axis("confidence"), Axis(task.scorer.GRADE), series, caption)


def scatter(task: Task, records: Sequence[Record]) -> Chart:
    shown = records[:: math.ceil(len(records) / SCATTERED_ROWS)]
    true, predicted = ([record[key] for record in shown] for key in ("label", "prediction"))
    ends = [min(true), max(true)]
    series = [Series(true, predicted, style="cloud"), Series(ends, ends, style="guide", colour=None)]
    return Chart("Prediction against label", Axis("label"), Axis("prediction"), series)


VIEWS = {view.__name__: view for view in (confusion, classes, calibration, scatter)}


def _by_length(task: Task, records: Sequence[Record]) -> list[dict[str, object]]:
    lengths, grades, cut = np.array([(row["length"], task.scorer.grade(row), row["cut"]) for row in records]).T
    bins = np.quantile(lengths, np.arange(1, LENGTH_BINS) / LENGTH_BINS).searchsorted(lengths)
    return [
        {
            "shortest": int(lengths[chosen].min()),
            "longest": int(lengths[chosen].max()),
            "rows": int(chosen.sum()),
            "grade": grades[chosen].mean(),
            "cut": cut[chosen].mean(),
        }
        for chosen in (bins == number for number in np.unique(bins))
    ]


def _mistakes(task: Task, records: Sequence[Record], explanations: dict[str, list[Record]]) -> list[dict[str, object]]:
    return [
        {
            "row": record["row"],
            "label": task.show(record["label"]),
            "prediction": task.show(record["prediction"]),
            "confidence": task.confidence(record),
            "texts": [_shortened(text) for text in task.text_from_record(record)],
            "words": _shaded(explanations.get(str(record["row"]), [])),
        }
        for record in task.scorer.worst(records)[:MISTAKES]
    ]


def _shortened(text: str) -> str:
    half = MISTAKE_CHARACTERS // 2
    return text if len(text) <= MISTAKE_CHARACTERS else f"{text[:half]} [...] {text[-half:]}"


def _shaded(words: list[Record]) -> list[Record]:
    heaviest = max((abs(word["weight"]) for word in words), default=0) or 1
    return [word | {"shade": round(word["weight"] / heaviest, 2)} for word in words]
