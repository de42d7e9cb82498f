"""A run's data: checked, labelled, and divided into training, validation and test."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import xxhash

from bertune.config import DataConfig
from bertune.data.files import Columns
from bertune.data.labels import class_indices, class_names
from bertune.data.rows import Rows, Text, iter_texts, like_training, list_rows
from bertune.data.sources import declared_classes, find_source, load_tables
from bertune.data.splits import hold_out, subset
from bertune.errors import UserError

EVAL_SUBSET_SEED = 0  # runs with different seeds are scored on the same rows


@dataclass(frozen=True)
class Split:
    source: pa.Table  # the texts of the whole table
    places: np.ndarray  # which of them are in this split, in rising order
    numbers: np.ndarray  # what the user calls those rows
    keys: np.ndarray
    targets: np.ndarray | None

    def __len__(self) -> int:
        return len(self.places)

    def select(self, chosen: np.ndarray) -> "Split":
        targets = None if self.targets is None else self.targets[chosen]
        return Split(self.source, self.places[chosen], self.numbers[chosen], self.keys[chosen], targets)

    def texts(self) -> Iterator[Text]:
        return iter_texts(self.source, self.places)

    def digest(self) -> str:
        """A hash of the exact texts, in order."""
        digest = xxhash.xxh3_128()
        for text in self.texts():
            for part in text:
                digest.update(f"{len(part)}:{part}".encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class Corpus:
    source: str
    form: str  # how the training file was read
    columns: Columns
    labels: list[str]
    splits: dict[str, Split]  # train, validation and perhaps test
    notes: list[str]  # what the user should know about the data


def load_corpus(config: DataConfig, seed: int) -> Corpus:
    tables = load_tables(config)
    train = Rows.of(tables.pop("train"), config, "required")
    assert train.labels is not None
    assert train.columns.label is not None
    labels = (
        config.labels
        or declared_classes(train.table, train.columns.label)
        or class_names(train.labels[train.usable()], train.table.origin)
    )

    rows = {"train": train}
    for name, table in tables.items():
        options = like_training(config, train.columns, table)
        rows[name] = Rows.of(table, options, "optional" if name == "test" else "required")
    notes = []
    if "test" in rows and _is_unlabelled(rows["test"], labels):
        rows["test"] = replace(rows["test"], labels=None)
        notes.append("The test split has no labels, so it gets predictions but no scores.")
    notes += [note for part in rows.values() for note in part.blank_notes()]
    notes += [part.column_note() for part in rows.values() if part.labels is not None and part.columns != train.columns]
    if config.labels is None:  # nobody has said what integers stand for
        notes += [note for part in rows.values() for note in part.index_notes(labels)]

    splits = {name: _to_split(part, labels) for name, part in rows.items()}
    notes += _lone_class_notes(splits["train"], labels, train.table.origin)
    if "validation" not in splits:
        splits["train"], splits["validation"] = _hold_out(splits["train"], config.validation_size)
    splits = {
        name: _limit(splits[name], name, config, seed) for name in ("train", "validation", "test") if name in splits
    }
    _check_classes(splits["train"], labels, train.table.origin)
    return Corpus(find_source(config), train.table.form, train.columns, labels, splits, notes + _overlap_notes(splits))


def _is_unlabelled(rows: Rows, names: list[str]) -> bool:
    """Benchmarks hide their test labels behind -1, which in other files is a class."""
    return rows.labels is None or set(rows.labels) <= {"", "-1"} - set(names)


def _to_split(rows: Rows, names: list[str]) -> Split:
    places = rows.usable()
    numbers, targets = rows.table.numbers[places], None
    if rows.labels is not None:
        targets = np.array(class_indices(rows.labels[places].tolist(), names, rows.table.origin, numbers))
    return Split(rows.texts, places, numbers, rows.keys[places], targets)


def _hold_out(split: Split, share: float) -> tuple[Split, Split]:
    assert split.targets is not None
    held = hold_out(split.keys, split.targets, share)
    if not held.any():
        raise UserError(
            "No class has two different texts, so none can be held out for validation. "
            "Add rows, or check that data.label is the right column."
        )
    return split.select(~held), split.select(held)


def _limit(split: Split, name: str, config: DataConfig, seed: int) -> Split:
    size, seed = (config.limit_train, seed) if name == "train" else (config.limit_eval, EVAL_SUBSET_SEED)
    return split.select(subset(split.keys, split.targets, size, seed))


def _check_classes(train: Split, names: list[str], origin: str) -> None:
    assert train.targets is not None
    if len(np.unique(train.targets)) < 2:
        raise UserError(
            f"Every training row from {origin} has the label {names[train.targets[0]]!r}. "
            "Training needs two classes or more."
        )


def _lone_class_notes(train: Split, names: list[str], origin: str) -> list[str]:
    assert train.targets is not None
    lone = np.bincount(train.targets)[train.targets] == 1
    if not lone.any():
        return []
    return [
        f"{origin}: only one row has the label {names[train.targets[lone][0]]!r}. Check the rows whose label "
        f"occurs once, for a typo or a footer ({list_rows(train.numbers[lone])})."
    ]


def _overlap_notes(splits: dict[str, Split]) -> list[str]:
    train = splits["train"].keys
    counts = {name: np.isin(split.keys, train).sum() for name, split in splits.items() if name != "train"}
    return [
        f"{count:,} of the {len(splits[name]):,} {name} texts also occur in training."
        for name, count in counts.items()
        if count
    ]
