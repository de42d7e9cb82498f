"""Remembering that the data's texts are to stay out of a report."""

from pathlib import Path
from typing import Any

from bertune.config.overrides import by_key

FOOTER = b"<footer>Made by bertune."  # as in templates/base.html
_FOOTER_WITHOUT_TEXTS = FOOTER + b" The data"


def page_omits_texts(folder: Path) -> bool:
    """Whether the folder's present report leaves the texts out. This is how `--no-texts` is remembered."""
    page = folder / "report.html"
    return page.is_file() and _FOOTER_WITHOUT_TEXTS in page.read_bytes()


def run_omits_texts(folder: Path, result: dict[str, Any]) -> bool:
    """A job that was refused before it began has no config, so its choice is looked for in its other records."""
    choices = [(result.get(part) or {}).get("report_texts") for part in ("config", "sweep")]
    choices.append(by_key(result.get("overrides", ())).get("report_texts"))
    return any(str(choice).lower() == "false" for choice in choices) or page_omits_texts(folder)
