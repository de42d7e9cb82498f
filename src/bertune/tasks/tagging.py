"""Entities in a text. Every token is tagged, and a word takes the tag of its first token."""

from dataclasses import dataclass, replace
from typing import Self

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
from bertune.data.labels import count_classes, label_key, label_matcher, spelling_notes
from bertune.data.rows import Rows, text_columns
from bertune.data.words import TokenWords, Words
from bertune.errors import UserError
from bertune.tasks.base import Example, SequenceOutput, Task
from bertune.tasks.labels.entities import Annotations, decode_tags, make_entity
from bertune.tasks.metrics.spans import EntityScorer
from bertune.tasks.reader import ColumnRank, SpanReader

_WORD_NAMES = ({"tokens", "token", "words", "word"},)
_TAG_NAMES = ({"entities", "spans", "ner"}, {"tag", "label"})


def _text_rank(column: Column) -> ColumnRank:
    return (3, 0) if name_rank(column.name, _WORD_NAMES) and holds_flat_lists(column.cells) else column.text_rank()


class TaggingReader(SpanReader):
    def label_rank(self, column: Column) -> ColumnRank:
        named = name_rank(column.name, _TAG_NAMES)
        return ("ner" in column.name.casefold(), named) if column.is_list or named else None

    def columns(self, table: Table, options: FileOptions, need: Need) -> Columns:
        if options.text_pair is not None:
            raise UserError("task=tagging reads one text a row, and no pair.")
        found = choose_columns(table, options, need, _text_rank, self.label_rank)
        spans = found.label and not holds_flat_lists(table.cells[found.label])
        # Character offsets refer to the original text, so prefer that column to a list of its words.
        if spans and not options.text and "text" in table.cells.column_names:
            return replace(found, text="text")
        return found

    def texts(self, table: Table, columns: Columns) -> pa.Table:
        return text_columns(with_word_lists(table, columns.text), columns)

    def read(self, table: Table, options: FileOptions, need: Need) -> Rows:
        text = self.columns(table, options, need).text
        return super().read(with_word_lists(table, text), replace(options, text=text), need)


@dataclass(frozen=True)
class Tagging(Task[list[Record]]):
    """`labels` are the tags: O, and a B- and an I- for each type."""

    numbered_tags: list[str] | None = None  # what the integers in the training file stood for
    whole_words: bool = True  # False if entities are often part of a word, as where prepositions attach to names

    NAME = "tagging"
    SCORER = EntityScorer
    reader = TaggingReader()
    FIELDS = ("text",)
    PER_TOKEN = USES_SPANS = True
    PIPELINE = "token-classification"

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
        return list(dict.fromkeys(name for tag in self.labels for name, _, _ in decode_tags([tag])))

    def labels_of(self, rows: Rows) -> list[list[Record]]:
        name_of, found = label_matcher([], self._types), Annotations(rows, self.numbered_tags or self.labels)
        return rows.convert(lambda row: [span | {"label": name_of(span["label"])} for span in row], found.entities)

    def label_notes(self, rows: Rows, declared: bool = False) -> list[str]:
        found = Annotations(rows, self.numbered_tags or self.labels)
        return spelling_notes(found.types, self._types, rows.table.origin) + found.notes(self.whole_words)

    def head_spec(self) -> HeadSpec:
        return HeadSpec("TokenClassification", "tags", len(self.labels))

    def loss_terms(self, windows: Windows) -> np.ndarray:
        return windows.kept

    def encode(self, example: Example[list[Record]]) -> list[Encoded]:
        (tokens,) = example.tokens
        sequence = example.framing.frame([tokens.ids], example.start)
        sequence = sequence._replace(output_tokens=sequence.text_positions)
        if example.label is None:
            return [sequence]
        targets = np.zeros(len(sequence.kept), np.int64)
        for entity in example.label:
            if (inside := self.label_index.get(f"I-{entity['label']}")) is not None:  # a stock model may lack the tag
                first = tokens.spans[:, 1].searchsorted(entity["start"], "right") - example.start
                end = tokens.spans[:, 0].searchsorted(entity["end"]) - example.start
                targets[max(first, 0) : max(end, 0)] = inside
                targets[max(first, 0) : max(min(first + 1, end), 0)] -= 1  # the B- tag comes just before the I- tag
        return [sequence._replace(targets=targets)]

    def answer(self, text: Text, tokens: list[Tokens], results: list[SequenceOutput], encoder: TextEncoder) -> Record:
        spans = tokens[0].spans
        probabilities = np.zeros((len(spans), len(self.labels)))
        for (
            sequence,
            outputs,
        ) in results:  # where windows overlap, each weighs more the further a token is from its edge
            depth = np.arange(1, len(outputs) + 1)
            probabilities[sequence.kept] += outputs * np.minimum(depth, depth[::-1])[:, None]
        probabilities /= probabilities.sum(1, keepdims=True)

        words = TokenWords(text[0], spans, self.whole_words)
        by_word = probabilities[words.first_tokens]
        tags, scores = [self.labels[index] for index in by_word.argmax(1)], by_word.max(1)
        entities = [
            make_entity(text[0], name, *words.extent(first, last)) | {"score": float(scores[first : last + 1].mean())}
            for name, first, last in decode_tags(tags)
        ]
        return {"prediction": entities}

    def example_output(self) -> Record:
        return {"prediction": [make_entity("a", "a", 0, 1) | {"score": 1.0}]}

    def fields(self, text: Text) -> Record:
        return {"text": str(text[0])} | ({"tokens": text[0].words} if isinstance(text[0], Words) else {})

    def text_from_record(self, record: Record) -> Text:
        return self.text_from_input(record["tokens" if "tokens" in record else "text"])

    def text_from_input(self, given: str | Text | list[str]) -> Text:
        """A list is the words of one text."""
        return (Words.join(given),) if isinstance(given, list) else super().text_from_input(given)

    def show(self, value: list[Record]) -> str:
        return ", ".join(f"{entity['text']} ({entity['label']})" for entity in value) or "no entity"
