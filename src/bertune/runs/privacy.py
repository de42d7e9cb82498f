"""Whether the user has chosen to keep the data's texts out of a report."""

from pathlib import Path

from bertune.config.overrides import by_key
from bertune.runs.records import JobRecord, RunRecord

FOOTER = b"<footer>Made by bertune."  # as in templates/base.html
_FOOTER_WITHOUT_TEXTS = FOOTER + b" The data"


def page_omits_texts(folder: Path) -> bool:
    """Whether the folder's present report leaves the texts out. This is how `--no-texts` is remembered."""
    page = folder / "report.html"
    return page.is_file() and _FOOTER_WITHOUT_TEXTS in page.read_bytes()


def run_omits_texts(folder: Path, record: JobRecord) -> bool:
    """A job that was refused before it began has no config, so its overrides and its sweep's note count too."""
    choices = [
        record.config.report_texts if isinstance(record, RunRecord) else None,
        record.sweep.report_texts if record.sweep else None,
        by_key(record.overrides).get("report_texts"),
    ]
    return any(str(choice).lower() == "false" for choice in choices) or page_omits_texts(folder)
