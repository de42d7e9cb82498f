"""From labels as people write them to class names and indices."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from bertune.errors import UserError, counted

MAX_CLASSES = 10_000

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)
_WHOLE = re.compile(r"\+?(-?\d+)(\.0+)?", re.ASCII)
_FULL_STOP = re.compile(r"(?<=\w)\.$")
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"  # these come along when text is pasted
# The quotes and dashes that autocorrect puts in place of typed ones.
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----", _INVISIBLE)
_WIDE_OR_NARROW = re.compile("[\uff00-\uffef]+")  # letters as East Asian keyboards type them
_ENGLISH_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"}
# Matches those errors and their translations, LibreOffice's Err:502, and the #### of a column that is too narrow.
_SPREADSHEET_ERROR = re.compile(r"#(?:[¡¿]?[\w/. ]{2,24}[!?]|[^\W\d]/[^\W\d]|NV|YOK|GETTING_DATA|#{3,})|ERR:\d{3}")
_MISSING_WORDS = {"na", "n/a", "nan", "null", "<na>", "\\n"}  # as R, pandas and databases write a missing value


def listed(items: Sequence[object], most: int = 10) -> str:
    """The first few items, for a message."""
    return ", ".join(map(str, items[:most])) + (", ..." if len(items) > most else "")


def tidy(value: object) -> str:
    """A label as a string with its spacing normalised: `1`, `1.0` and ` 1` all give "1". A blank label gives ""."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = " ".join(str(value).split()).strip(_INVISIBLE + " ")
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def label_key(label: object) -> str:
    """The normal form of a label. Two spellings name the same class exactly if their keys are equal.

    It ignores case, spacing, invisible characters, the style of quotes and dashes, a full stop at the end, and how
    Unicode composes letters and how wide it makes them. NFKC alone would go too far, and turn "10²" into "102".
    """
    plain = _WIDE_OR_NARROW.sub(lambda letters: unicodedata.normalize("NFKC", letters[0]), tidy(label))
    plain = unicodedata.normalize("NFC", plain.translate(_AS_TYPED))
    return tidy(_FULL_STOP.sub("", plain)).casefold()


def is_spreadsheet_error(cell: object) -> bool:
    if not isinstance(cell, str):
        return False
    cell = cell.strip().replace("Err:", "ERR:")
    return _SPREADSHEET_ERROR.fullmatch(cell) is not None and cell == cell.upper()


def find_spreadsheet_errors(cells: Sequence[object]) -> list[int]:
    """The positions of errors such as #N/A. In a column of hashtags only the English ones count: "#WOW!" is a tag."""
    values = {cell for cell in cells if isinstance(cell, str)}
    errors = set(filter(is_spreadsheet_error, values))
    if any(value.startswith("#") for value in values - errors):
        errors &= _ENGLISH_ERRORS
    return [position for position, cell in enumerate(cells) if isinstance(cell, str) and cell in errors]


def count_classes(labels: Iterable[str]) -> dict[str, int]:
    """The number of rows per class, sorted by class. Each class is named by its most common spelling."""
    spellings = Counter(label for label in labels if label)
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for spelling in sorted(spellings, key=lambda label: (spellings[label], label), reverse=True):
        composed = unicodedata.normalize("NFC", spelling)
        name = names.setdefault(label_key(spelling), composed if composed in spellings else spelling)
        counts[name] += spellings[spelling]
    numeric = all(_NUMBER.fullmatch(name) for name in counts)
    return {name: counts[name] for name in sorted(counts, key=float if numeric else str.casefold)}


def class_names(labels: Iterable[str], origin: str) -> list[str]:
    names = list(count_classes(labels))
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{origin} has {len(names):,} different labels, and the limit is {MAX_CLASSES:,}. "
            "If that is the wrong column, set data.label."
        )
    return names


def _are_indices(labels: Iterable[str], names: Sequence[str]) -> bool:
    """Whether the labels are indices into `names`, like 0 and 1 for the classes negative and positive."""
    if any(_NUMBER.fullmatch(name) for name in names):
        return False
    return {label.isascii() and label.isdigit() for label in set(labels)} == {True}


def label_matcher(labels: Sequence[str], names: Sequence[str]) -> Callable[[str], str]:
    """A function from any of a file's `labels` to its class's name. It raises a ValueError for an unknown label."""
    spellings = map(str, range(len(names))) if _are_indices(labels, names) else names
    exact = dict(zip(spellings, names, strict=True))  # a model may have two classes with one key
    by_key = {label_key(spelling): name for spelling, name in exact.items()}

    suggest_indices = any(map(_NUMBER.fullmatch, labels)) or names[:1] == ["LABEL_0"]
    hint = f" Indices from 0 to {len(names) - 1} work too, if every row has one." if suggest_indices else ""

    def name_of(label: str) -> str:
        if (name := exact.get(label) or by_key.get(label_key(label))) is None:
            raise ValueError(f"the label {label[:80]!r} is not one of {listed(names)}.{hint}")
        return name

    return name_of


def spelling_notes(labels: Iterable[str], names: Sequence[str], origin: str) -> list[str]:
    """Notes on which spellings were merged, and on which classes may stand for a missing label."""
    spellings, exact, by_key = Counter(labels), set(names), {label_key(name): name for name in names}
    merged = []
    for spelling, count in spellings.most_common():
        if spelling not in exact and (name := by_key.get(label_key(spelling))):
            looks_alike = unicodedata.normalize("NFC", spelling) == unicodedata.normalize("NFC", name)
            remark = ", with its accents encoded another way" if looks_alike else ""
            merged.append(f"{spelling[:60]!r} as {name[:60]!r} ({counted(count, 'time')}{remark})")
    notes = [f"{origin}: merged spellings of the same label: {listed(merged, 5)}."] if merged else []
    missing = [spelling for spelling in spellings if label_key(spelling) in _MISSING_WORDS]
    if missing and len(names) > 2:
        notes.append(
            f"{origin}: {missing[0]!r} is read as a class ({counted(spellings[missing[0]], 'row')}). "
            "If it stands for a missing label, empty those cells."
        )
    return notes


def class_notes(labels: Sequence[str], names: Sequence[str], origin: str, declared: bool) -> list[str]:
    """Notes on how labels were matched to classes. If the user `declared` the names, integers need no note."""
    notes = spelling_notes(labels, names, origin)
    if not declared and _are_indices(labels, names):
        reading = listed([f"{index} as {name}" for index, name in enumerate(names[:4])], 3)
        notes.insert(0, f"{origin} has integers for labels: reading {reading}.")
    return notes
