"""What the user is told about a table. `bertune check` and training both take their notes from here."""

from bertune.data.rows import Rows, objects
from bertune.tasks.base import Task


def table_notes(rows: Rows, task: Task | None, declared: bool = False) -> list[str]:
    """Whatever was guessed, merged or left out in reading the rows.

    `task` is None if their labels are not used. `declared` is whether the user has named the classes.
    """
    label_notes = [] if task is None else task.label_notes(rows, declared)
    return [*rows.table.notes, *rows.left_out_notes(), *label_notes]


def training_notes(rows: Rows, task: Task, declared: bool = False) -> list[str]:
    """The `table_notes`, plus warnings about training on these rows. Raises if nothing can be learnt from them."""
    warnings = task.check_training(objects(task.labels_of(rows)), rows.usable_numbers, rows.table.origin)
    return table_notes(rows, task, declared) + warnings
