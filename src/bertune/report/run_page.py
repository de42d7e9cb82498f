"""What the report of one run shows. A run that did not finish shows what it has."""

from dataclasses import asdict

from bertune.report import views
from bertune.report.charts import Axis, Chart, Series
from bertune.report.curves import read_curves
from bertune.runs import Run
from bertune.runs.records import RefusedRecord, TrainedRecord


def run_page(run: Run) -> dict[str, object]:
    record = run.read_record()
    if isinstance(record, RefusedRecord):
        return {"record": record}
    task, curves, monitor = record.task, read_curves(run), record.monitor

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
        page |= {name: views.VIEWS[name](task, rows) for name in task.scorer.VIEWS}
        page["lengths"] = views.by_length(task, rows)
        page["cut"] = sum(row["cut"] for row in rows) / len(rows)
        page["mistakes"] = views.mistakes(task, rows, run.analysis["explanations"])
    return page
