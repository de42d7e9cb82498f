"""From a table, or from a Python caller's lists, to the texts and labels that a model is given."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np

from bertune.config.schema import FileOptions
from bertune.core import terminal
from bertune.data.cleaning import clean
from bertune.data.encoding import Text
from bertune.data.files import Table
from bertune.data.files.passthrough import with_blank_rows
from bertune.data.frames import is_frame
from bertune.data.rows import Rows, describe_columns, iter_texts, like_training, list_rows
from bertune.errors import UserError, counted
from bertune.inference.manifest import Manifest
from bertune.tasks import Task


def table_texts(table: Table, options: FileOptions, manifest: Manifest) -> Iterator[Text]:
    """The texts of every row, in order and with the blank rows, for predicting."""
    reader = manifest.fitted_task.reader
    columns = reader.columns(table, _with_training_columns(options, table, manifest), "ignored")
    if len(columns.texts) not in manifest.text_counts:
        raise UserError(f"This model reads {manifest.text_counts[0]} texts a row, not {len(columns.texts)}.")
    terminal.note(f"{table.origin}: {describe_columns(columns)}.", "Reading", style="")
    cells = reader.texts(table, columns)
    note_blanks(iter_texts(cells), len(table.blank_rows))
    return with_blank_rows(table, iter_texts(cells), repeat(("",) * len(columns.texts)))


def labelled_table(table: Table, options: FileOptions, manifest: Manifest) -> tuple[Iterator[Text], list[object]]:
    """The texts and labels of the rows that have both, for evaluating."""
    task = manifest.fitted_task
    rows = task.reader.read(table, _with_training_columns(options, table, manifest), "required")
    labels = task.labels_of(rows)
    terminal.note(rows.column_note(), "Reading", style="")
    for note in [*rows.left_out_notes(), *task.label_notes(rows)]:
        terminal.note(note)
    return iter_texts(rows.texts, rows.usable), labels


def _with_training_columns(options: FileOptions, table: Table, manifest: Manifest) -> FileOptions:
    """Columns that the user has not named are those that the model was trained on, if the table has them."""
    if (trained := manifest.columns) is None:
        return options
    options = like_training(options, trained, table)
    if not manifest.fitted_task.PER_TOKEN and (trained.text_pair is None) != (options.text_pair is None):
        if options.text_pair is None:
            raise UserError(
                "This model was trained on pairs of texts: give --text and --text-pair "
                "(in Python, text= and text_pair=)."
            )
        raise UserError("This model was trained on single texts: leave out --text-pair (in Python, text_pair=).")
    return options


def listed_texts(given: Iterable[object], task: Task, counts: Sequence[int]) -> list[Text]:
    """A caller's texts, checked to have one of `counts` strings in each row. None and NaN become blank texts."""
    if is_frame(given) or isinstance(given, Mapping) or hasattr(given, "columns"):  # iterating would give its keys
        raise UserError("Give the texts themselves, such as table['text'], and not the whole table.")
    rows = [_row_parts(row, task) for row in ([given] if isinstance(given, str) else given)]
    count = len(next(filter(None, rows), ()))
    if count not in counts:
        count = counts[0]
    texts = []
    for index, row in enumerate(rows):
        parts = ("",) * count if row is None else tuple("" if _is_missing(part) else part for part in row)
        text = tuple(part for part in parts if isinstance(part, str))
        if not len(parts) == len(text) == count:
            wanted = {1: "a string", 2: "a pair of strings"}.get(count, f"a tuple of {count} strings")
            found = parts[0] if len(parts) == 1 else parts
            raise UserError(f"This model takes {wanted} at a time, but input {index} is {found!r:.80}.")
        texts.append(text)
    return texts


def _row_parts(row: object, task: Task) -> tuple[object, ...] | None:
    """None if the whole row is missing."""
    if isinstance(row, str | tuple | list):
        return task.text_from_input(row)
    return None if _is_missing(row) else (row,)


def labelled_lists(texts: list[Text], given: Iterable[object] | None, task: Task) -> tuple[list[Text], list[object]]:
    """The texts and checked labels of the rows that have both, for evaluating."""
    if not task.NEEDS_LABELS:
        given = [True] * len(texts)
    labels = [task.reader.read_label(None if _is_missing(cell) else cell) for cell in ([] if given is None else given)]
    if not texts or len(texts) != len(labels):
        raise UserError(f"Expected one label for each text, but got {len(labels)} for {len(texts)}.")
    usable = np.array([label is not None and all(map(clean, text)) for text, label in zip(texts, labels, strict=True)])
    kept, blank = np.flatnonzero(usable), np.flatnonzero(~usable)
    if not len(kept):
        raise UserError("No row has both a text and a label.")
    if len(blank):
        terminal.note(f"Left out {len(blank):,} with a blank text or label ({list_rows(blank)}).")
    texts = [texts[row] for row in kept]
    rows = Rows.given(texts, [labels[row] for row in kept])
    return texts, task.labels_of(replace(rows, table=replace(rows.table, numbers=kept)))  # errors cite these numbers


def note_blanks(texts: Iterable[Text], blank_rows: int = 0) -> None:
    if count := blank_rows + sum(not all(map(str.strip, text)) for text in texts):
        subject = counted(count, "of the texts is", "of the texts are")
        terminal.note(f"{subject} blank. Predictions for blank texts are meaningless.")


def _is_missing(value: object) -> bool:
    """Whether it is None, NaN or pandas' NA. If pandas has not been imported, no value can be its NA."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None)
