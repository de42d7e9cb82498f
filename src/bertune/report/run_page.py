"""What the report of one run shows. A run that did not finish shows what it has."""

from typing import Any

from bertune.report import views
from bertune.report.charts import Axis, Chart, Series
from bertune.report.curves import read_curves
from bertune.runs import Run
from bertune.tasks import task_of
from bertune.tasks.metrics.diagnosis import remarks


def run_page(run: Run) -> dict[str, Any]:
    result = run.result
    if "config" not in result:  # it was refused before it began
        return {"result": result}
    task, curves, monitor = task_of(result), read_curves(run), result["monitor"]

    def curve(title: str, name: str, y: Axis, style: str = "line") -> Chart:
        return Chart(title, Axis("step", zero=True), y, [Series(*curves.get(name, ([], [])), style=style)])

    page: dict[str, Any] = {
        "result": result,
        "task": task,
        "remarks": remarks(result),
        "curves": [
            curve("Training loss", "train/loss", Axis("loss", zero=True)),
            curve(f"Validation {monitor}", f"validation/{monitor}", Axis(monitor), "line dots"),
            curve("Learning rate", "train/lr", Axis("rate", zero=True)),
        ],
    }
    if records := run.predictions("validation"):
        page |= {name: views.VIEWS[name](task, records) for name in task.scorer.VIEWS}
        page["lengths"] = views.by_length(task, records)
        page["cut"] = sum(record["cut"] for record in records) / len(records)
        page["mistakes"] = views.mistakes(task, records, run.analysis["explanations"])
    return page
