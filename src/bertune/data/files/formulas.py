"""The formula guard of CSV files: a leading apostrophe keeps a spreadsheet from running a text as a formula."""

import re

# A text that already looks guarded is guarded again, so that removing one apostrophe always restores it.
_FORMULA = re.compile(r"'*+(?![+-]?[\d.,]+(e[+-]?\d+|%)?\Z)\s*[=+\-@]", re.IGNORECASE)


def needs_guard(text: str) -> bool:
    """Whether the text starts as a formula does, ignoring leading apostrophes. A signed number does not count."""
    return _FORMULA.match(text) is not None


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and needs_guard(cell) else cell
