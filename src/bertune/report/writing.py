"""Writing `report.html` without replacing a page that the user has edited."""

import base64
import functools
import hashlib
import shlex
from collections.abc import Mapping
from pathlib import Path

import jinja2

from bertune.core.overwriting import adopt, claim, may_replace, writing
from bertune.core.terminal import duration
from bertune.errors import UserError
from bertune.report.run_page import run_page
from bertune.report.sweep_page import sweep_page
from bertune.runs import Run
from bertune.runs.jobs import find_jobs
from bertune.runs.privacy import FOOTER, page_omits_texts, run_omits_texts
from bertune.runs.ranking import rank
from bertune.tasks.metrics.intervals import format_interval

TEMPLATES = Path(__file__).parent / "templates"


def write_report(folder: Path, texts: bool = True, restore_texts: bool = False) -> Path:
    """Write the report of a run, or of all the runs below `folder`. An edited page is left as it is.

    Without `texts`, the page quotes nothing from the data. That choice holds for later pages too, as does the run's
    own `report_texts=false`, unless `restore_texts` is set.
    """
    if (run := Run(folder)).exists:
        texts = restore_texts or (texts and not run_omits_texts(folder, run.read_record()))
        page = _render("run.html", run_page(run), folder, texts)
    elif jobs := find_jobs(folder):
        texts = restore_texts or (texts and not page_omits_texts(folder))
        page = _render("sweep.html", sweep_page(rank(jobs)), folder, texts)
        if not texts:  # the page links to its jobs' reports, so those must leave the texts out too
            for path in _runs_showing_texts(folder):
                write_report(path, texts=False)
    else:
        raise UserError(f"There is no run in or below {folder}.")
    if may_replace(file := _report_file(folder)):
        with writing(file) as draft:
            draft.write_text(page, encoding="utf-8", errors="replace")
    return file


def claim_report(folder: Path, texts: bool, force: bool) -> None:
    """Refuse early if `write_report` would later find an edited page. With `force`, allow it to replace the page."""
    claim(_report_file(folder), force)
    if not Run(folder).exists and (not texts or page_omits_texts(folder)):
        for path in _runs_showing_texts(folder):
            claim(_report_file(path), force)


def _runs_showing_texts(folder: Path) -> list[Path]:
    return [job.run.path for job in find_jobs(folder) if not page_omits_texts(job.run.path)]


def _report_file(folder: Path) -> Path:
    """A page from bertune 0.1 has no checksum, so it is recognised by its footer."""

    def is_ours(file: Path) -> bool:
        page = file.read_bytes()
        return FOOTER in page and page.rstrip().endswith(b"</html>")

    Run(folder).keep_checksums()
    adopt(file := folder / "report.html", is_ours)
    return file


@functools.cache
def _environment() -> jinja2.Environment:
    """Every value is escaped, and the page may run no script but its own."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    script = environment.get_template("sort.js").render().encode()
    environment.globals["script_hash"] = base64.b64encode(hashlib.sha256(script).digest()).decode()
    environment.filters |= {
        "duration": duration,
        "shell": shlex.join,
        "count": "{:,}".format,
        "score": "{:.4f}".format,
        "share": "{:.1%}".format,
        "interval": format_interval,
    }
    return environment


def _render(template: str, content: Mapping[str, object], folder: Path, texts: bool) -> str:
    return _environment().get_template(template).render(content, name=folder.resolve().name, texts=texts)
