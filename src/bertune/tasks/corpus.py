"""A run's data: checked, labelled, and divided into training, validation and test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xxhash

from bertune.config.schema import Config, DataConfig
from bertune.data.files import Columns, Need, Table, read_table
from bertune.data.files.flags import FLAG_COLUMNS
from bertune.data.files.heuristics import LABEL_NAMES, fold, name_rank
from bertune.data.labels import tidy
from bertune.data.rows import Rows, like_training, objects
from bertune.data.sources import SPLITS, find_source, load_tables
from bertune.data.splits import Split, hold_out, subset
from bertune.errors import UserError
from bertune.tasks import TASK_TYPES, Task
from bertune.tasks.notes import table_notes, training_notes

EVAL_SUBSET_SEED = 0  # runs with different seeds are scored on the same rows


@dataclass(frozen=True)
class Corpus:
    source: str
    form: str  # how the training file was read
    columns: Columns
    task: Task
    splits: dict[str, Split]  # train, validation and perhaps test
    notes: list[str]  # what the user should know about the data

    @property
    def fingerprint(self) -> str:
        """Changes if any text, label or split does."""
        parts = [self.task.labels, *(split.fingerprint for split in self.splits.values())]
        return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def load_corpus(config: Config) -> Corpus:
    TASK_TYPES[config.task].check_head(config.head)
    return read_corpus(config.task, config.data, config.seed)


def read_corpus(task: str | Task, data: DataConfig, seed: int, tables: Mapping[str, Table] | None = None) -> Corpus:
    """Read the splits that `data` names. `tables` are splits that are already in memory, by name.

    A task that is given by name is fitted to the training rows. One that is already fitted is used as it is.
    """
    if isinstance(task, str) and task not in TASK_TYPES:
        raise UserError(f"There is no task {task}. Choose from {', '.join(TASK_TYPES)}.")
    task_class = TASK_TYPES[task] if isinstance(task, str) else type(task)
    given = dict(tables or {})
    if "test" not in task_class.reader.SOURCE_SPLITS:  # then a test split that the user gives is not read either
        data = replace(data, test=None)
        given.pop("test", None)
    tables = load_tables(data, {*task_class.reader.SOURCE_SPLITS, *given}, given)
    table = tables.pop("train")
    known = None if isinstance(task, str) else task.training_data
    train = task_class.reader.read(table, like_training(data, known.columns, table) if known else data, "required")
    if isinstance(task, str):
        task = task_class.fit(train, data)

    rows = {"train": train}
    for name, table in tables.items():
        options = like_training(data, train.columns, table)
        rows[name] = task_class.reader.read(table, options, _test_label(table, train) if name == "test" else "required")
    if unlabelled := "test" in rows and _is_unlabelled(rows["test"], task):
        rows["test"] = replace(rows["test"], labels=None, not_labels={})

    declared = data.labels is not None
    notes, splits = training_notes(train, task, declared), {"train": _to_split(rows.pop("train"), task)}
    for name, part in rows.items():
        labelled = not (unlabelled and name == "test")
        splits[name] = _to_split(part, task if labelled else None)
        notes += table_notes(part, task if labelled else None, declared)
        if not labelled:
            notes.append("The test split has no labels, so it gets predictions but no scores.")
        elif part.columns != train.columns:
            notes.append(part.column_note())
    splits["train"], filter_notes = task_class.reader.filter_training(splits["train"], train.table, data)
    if "validation" not in splits:
        splits["train"], splits["validation"] = _hold_out(splits["train"], task, data.validation_size)
    splits = {name: _limit(splits[name], name, task, data, seed) for name in SPLITS if name in splits}
    kept = splits["train"]
    assert kept.labels is not None
    task.check_training(kept.labels, kept.numbers, train.table.origin)  # a subset may have lost all classes but one
    notes = list(dict.fromkeys(notes + filter_notes + _overlap_notes(splits)))  # one file may serve as several splits
    source = train.table.origin if "train" in given else find_source(data)
    return Corpus(source, train.table.form, train.columns, task, splits, notes)


def read_new_data(task: Task, data: DataConfig, tables: Mapping[str, Table]) -> Corpus:
    """Only a validation or a test split, for a model that is trained already."""
    assert task.training_data is not None
    columns, splits, notes = task.training_data.columns, {}, []
    for name, file in (("validation", data.validation), ("test", data.test)):
        if not file:
            continue
        table = tables.get(name) or read_table(Path(file).expanduser(), data)
        options = like_training(data, columns, table)
        need: Need = "required" if name == "validation" else "optional" if options.label else "ignored"
        rows = task.reader.read(table, options, need)
        if len(rows.columns.texts) != len(columns.texts):
            raise UserError(f"{table.origin} must have the columns of texts that training had: {columns.texts}.")
        if unlabelled := name == "test" and _is_unlabelled(rows, task):
            rows = replace(rows, labels=None, not_labels={})
        splits[name] = _limit(_to_split(rows, None if unlabelled else task), name, task, data, EVAL_SUBSET_SEED)
        notes += table_notes(rows, None if unlabelled else task)
    return Corpus("", "", columns, task, splits, notes)


def _test_label(table: Table, train: Rows) -> Need:
    """Whether to look for labels in a test table. It must have training's label column, or a new one named like it."""
    own, trained = ({fold(name) for name in part.cells.column_names} for part in (table, train.table))
    labels = train.table.classes.get(FLAG_COLUMNS) or [str(train.columns.label)]
    labelled = own & set(map(fold, labels)) or any(name_rank(name, LABEL_NAMES) for name in own - trained)
    return "optional" if labelled or not (table.headed and train.table.headed) else "ignored"


def _is_unlabelled(rows: Rows, task: Task) -> bool:
    """Benchmarks write -1 for their secret test labels, so that counts as blank unless it is a class."""
    hidden = ["", *{"-1"}.difference(task.labels)]
    return rows.labels is None or all(tidy(label) in hidden for label in rows.labels)


def _to_split(rows: Rows, task: Task | None) -> Split:
    labels = None if task is None else objects(task.labels_of(rows))
    return Split(rows.texts, rows.usable, rows.usable_numbers, rows.keys[rows.usable], labels)


def _strata(split: Split, task: Task) -> np.ndarray:
    return np.zeros(len(split), int) if split.labels is None else task.strata(split.labels)


def _hold_out(split: Split, task: Task, share: float) -> tuple[Split, Split]:
    held = hold_out(split.keys, _strata(split, task), share)
    if not held.any():
        raise UserError(
            "There are too few different texts to hold any out for validation: no class has two. "
            "Add rows, or check that data.text and data.label are the right columns."
        )
    return split.select(~held), split.select(held)


def _limit(split: Split, name: str, task: Task, data: DataConfig, seed: int) -> Split:
    size = data.limit_train if name == "train" else data.limit_eval
    seed = seed if name == "train" else EVAL_SUBSET_SEED
    return split if size is None else split.select(subset(split.keys, _strata(split, task), size, seed))


def _overlap_notes(splits: dict[str, Split]) -> list[str]:
    train = splits["train"].keys
    counts = {name: np.isin(split.keys, train).sum() for name, split in splits.items() if name != "train"}
    return [
        f"{count:,} of the {len(splits[name]):,} {name} texts also occur in training."
        for name, count in counts.items()
        if count
    ]
