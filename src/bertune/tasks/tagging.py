"""Entities in a text. Every token is tagged, and a word takes the tag of its first token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from bertune.config.schema import FileOptions, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Column, Columns, Need, Table, choose_columns
from bertune.data.files.heuristics import name_rank
from bertune.data.files.word_lists import holds_flat_lists, with_word_lists
from bertune.data.framing import Windows
from bertune.data.labels import count_classes, label_key, namer, spelling_notes
from bertune.data.rows import Rows, text_columns
from bertune.data.words import TokenWords, Words
from bertune.errors import UserError
from bertune.tasks.base import Example, Metric, Piece, Task
from bertune.tasks.entities import Annotations, entity, runs
from bertune.tasks.maths import f1

_WORD_NAMES = ({"tokens", "token", "words", "word"},)
_TAG_NAMES = ({"entities", "spans", "ner"}, {"tag", "label"})


def _text_rank(column: Column) -> tuple[int, int] | None:
    return (3, 0) if name_rank(column.name, _WORD_NAMES) and holds_flat_lists(column.cells) else column.text_rank()


def _label_rank(column: Column) -> tuple[int, int] | None:
    named = name_rank(column.name, _TAG_NAMES)
    return ("ner" in column.name.casefold(), named) if column.is_list or named else None


@dataclass(frozen=True)
class Tagging(Task):
    """`labels` are the tags: O, and a B- and an I- for each type."""

    numbered_tags: list[str] | None = None  # what the integers in the training file stood for
    whole_words: bool = True  # False if entities are often part of a word, as where prepositions attach to names

    NAME = "tagging"
    METRICS: ClassVar = {"f1": Metric("entity f1"), "precision": Metric("precision"), "recall": Metric("recall")}
    HEADLINES = ("f1", "precision", "recall")
    FIELDS = ("text",)
    PER_TOKEN = USES_SPANS = True
    PIPELINE = "token-classification"
    VIEWS = ("classes",)
    GRADE = "share exactly right"

    @classmethod
    def columns(cls, table: Table, options: FileOptions, need: Need) -> Columns:
        if options.text_pair is not None:
            raise UserError("task=tagging reads one text a row, and no pair.")
        found = choose_columns(table, options, need, _text_rank, _label_rank)
        spans = found.label and not holds_flat_lists(table.cells[found.label])
        # Spans count the characters of the text as it was written, and not of its words joined up again.
        if spans and not options.text and "text" in table.cells.column_names:
            return replace(found, text="text")
        return found

    @classmethod
    def texts(cls, table: Table, columns: Columns) -> pa.Table:
        return text_columns(with_word_lists(table, columns.text), columns)

    @classmethod
    def read(cls, table: Table, options: FileOptions, need: Need) -> Rows:
        text = cls.columns(table, options, need).text
        return super().read(with_word_lists(table, text), replace(options, text=text), need)

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        numbered = options.labels or rows.table.classes.get(rows.columns.label)
        found = Annotations(rows, numbered or [])
        if not found.types:
            raise UserError(f"No row of {rows.table.origin} has an entity, so there is nothing to learn.")
        declared = [tag[2:] for tag in numbered or () if tag[1:2] == "-"]
        types = {label_key(name): name for name in [*count_classes(found.types), *declared]}
        tags = ["O", *(f"{prefix}-{name}" for name in sorted(types.values()) for prefix in "BI")]
        return cls(tags, numbered, found.whole_words)

    @property
    def _types(self) -> list[str]:
        return list(dict.fromkeys(name for tag in self.labels for name, _, _ in runs([tag])))

    def labels_of(self, rows: Rows) -> list[list[Record]]:
        name_of, found = namer([], self._types), Annotations(rows, self.numbered_tags or self.labels)
        return rows.convert(lambda row: [one | {"label": name_of(one["label"])} for one in row], found.entities)

    def label_notes(self, rows: Rows, declared: bool = False) -> list[str]:
        found = Annotations(rows, self.numbered_tags or self.labels)
        return spelling_notes(found.types, self._types, rows.table.origin) + found.notes(self.whole_words)

    def head_spec(self) -> HeadSpec:
        return HeadSpec("TokenClassification", "tags", len(self.labels))

    def loss_terms(self, windows: Windows) -> np.ndarray:
        return windows.kept

    def encode(self, example: Example) -> list[Encoded]:
        (tokens,) = example.tokens
        sequence = example.framing.frame([tokens.ids], example.start)
        targets = None if example.label is None else np.zeros(len(sequence.kept), np.int64)
        for one in example.label or ():
            if f"I-{one['label']}" in self.labels:  # a stock model may name its tags otherwise
                first = tokens.spans[:, 1].searchsorted(one["start"], "right") - example.start
                end = tokens.spans[:, 0].searchsorted(one["end"]) - example.start
                assert targets is not None
                targets[max(first, 0) : max(end, 0)] = self.labels.index(f"I-{one['label']}")
                targets[max(first, 0) : max(min(first + 1, end), 0)] -= 1  # its B- tag
        return [sequence._replace(picks=sequence.places, targets=targets)]

    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record:
        spans = tokens[0].spans
        probabilities = np.zeros((len(spans), len(self.labels)))
        for sequence, outputs in pieces:  # a window counts for most where it has context on both sides
            depth = np.arange(1, len(outputs) + 1)
            probabilities[sequence.kept] += outputs * np.minimum(depth, depth[::-1])[:, None]
        probabilities /= probabilities.sum(1, keepdims=True)

        words = TokenWords(text[0], spans, self.whole_words)
        by_word = probabilities[words.first_tokens]
        tags, scores = [self.labels[index] for index in by_word.argmax(1)], by_word.max(1)
        entities = [
            entity(text[0], name, *words.extent(first, last)) | {"score": float(scores[first : last + 1].mean())}
            for name, first, last in runs(tags)
        ]
        return {"prediction": entities}

    def example_output(self) -> Record:
        return {"prediction": [entity("a", "a", 0, 1) | {"score": 1.0}]}

    def fields(self, text: Text) -> Record:
        return {"text": str(text[0])} | ({"tokens": text[0].words} if isinstance(text[0], Words) else {})

    def text_of(self, record: Record) -> Text:
        return self.text_from(record.get("tokens", record["text"]))

    def text_from(self, given: Any) -> Text:
        return (Words.join(given) if isinstance(given, list) else given,)

    def facts(self, records: Sequence[Record]) -> tuple[Any, ...]:
        sets = map(self.class_sets, records)
        return tuple(np.array([(len(true & found), len(found), len(true)) for true, found in sets]).T)

    def measures(self) -> dict[str, Callable[..., Any]]:
        return {
            "f1": lambda right, found, true: f1(right.sum(), found.sum(), true.sum()),
            "precision": lambda right, found, _: right.sum() / max(found.sum(), 1),
            "recall": lambda right, _, true: right.sum() / max(true.sum(), 1),
        }

    def class_sets(self, record: Record) -> tuple[set[tuple], set[tuple]]:
        true, found = ({(e["label"], e["start"], e["end"]) for e in record[key]} for key in ("label", "prediction"))
        return true, found

    def grade(self, record: Record) -> float:
        return float(not self.error_severity(record))

    def error_severity(self, record: Record) -> float:
        return len(set.symmetric_difference(*self.class_sets(record)))

    def show(self, value: list[Record]) -> str:
        return ", ".join(f"{one['text']} ({one['label']})" for one in value) or "no entity"
