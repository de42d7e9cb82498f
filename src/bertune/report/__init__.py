"""From the files of runs to `report.html`: one file that needs no network. Nothing here imports torch."""

from pathlib import Path

from bertune.errors import UserError
from bertune.report.jobs import find_jobs
from bertune.report.page import render
from bertune.report.ranking import rank
from bertune.report.run_page import run_page
from bertune.report.sweep_page import sweep_page
from bertune.runs import Run
from bertune.storage import replacing


def write_report(folder: Path, texts: bool = True) -> Path:
    """For a run, or for all the runs below `folder`. Without `texts`, the page quotes nothing from the data."""
    if (run := Run(folder)).exists:
        page = render("run.html", run_page(run), folder, texts)
    elif jobs := find_jobs(folder):
        page = render("sweep.html", sweep_page(rank(jobs)), folder, texts)
        for job in () if texts else jobs:  # the page links to theirs
            write_report(job.run.path, texts)
    else:
        raise UserError(f"There is no run in or below {folder}.")
    with replacing(file := folder / "report.html") as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return file
