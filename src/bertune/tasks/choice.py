"""The best of several candidates for a context. Each candidate is read as a pair with the context."""

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bertune.config.schema import FileOptions, HeadConfig, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Columns, Need, Table, choose_columns
from bertune.data.framing import Framing, Windows
from bertune.data.labels import class_names, label_key
from bertune.data.rows import Rows
from bertune.errors import UserError
from bertune.tasks.base import Example, Piece, Task
from bertune.tasks.classification import Classification
from bertune.tasks.maths import beats_chance, softmax
from bertune.tasks.metrics.outcomes import Outcomes

_CANDIDATE = re.compile(r"((choice|option|ending|candidate|answer|sol|alternative)[ _-]?(\d+|[a-h])|[a-h])", re.I)


@dataclass(frozen=True)
class Choice(Classification):
    """A row's texts are its context, in one part or two, and then its candidates. `labels` name their places."""

    NAME = "choice"
    HEADLINES = ("accuracy",)
    HAS_CHOICES = True
    PIPELINE = None
    VIEWS = ("calibration",)

    @classmethod
    def check_head(cls, head: HeadConfig) -> None:
        super(Classification, cls).check_head(head)

    @classmethod
    def columns(cls, table: Table, options: FileOptions, need: Need) -> Columns:
        names = table.cells.column_names
        choices = options.choices or sorted(
            filter(_CANDIDATE.fullmatch, names), key=lambda one: (len(one), one.lower())
        )
        if len(choices) < 2:
            raise UserError(
                f"{table.origin}: name two or more columns of candidates, with data.choices=[a,b] (or --choices a b). "
                f"Its columns are {', '.join(table.cells.column_names[:30])}."
            )
        found = choose_columns(table, replace(options, choices=choices), need)
        if options.text is None and options.text_pair is None and "question" in names and found.text != "question":
            return replace(found, text_pair="question")
        return found

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        """Labels may count the candidates from 0, from 1 or from A, or give their columns' names."""
        choices, table = rows.columns.choices or [], rows.table
        seen = class_names(rows.usable_labels, table.origin)
        readings = [
            options.labels or table.classes.get(rows.columns.label) or choices,
            *([str(first + place) for place in range(len(choices))] for first in (0, 1)),
            list(string.ascii_uppercase[: len(choices)]),
        ]
        fitting = [
            names
            for names in readings[: 1 if options.labels else None]
            if len(names) == len(choices)
            and (options.labels or set(map(label_key, seen)) <= set(map(label_key, names)))
        ]
        if not fitting or fitting[:2] == readings[1:3]:
            raise UserError(
                f"{table.origin}: the labels {', '.join(seen[:10])} do not say which of the {len(choices)} candidates "
                "is meant. Give each candidate's label, in order, with data.labels=[...]."
            )
        return cls(fitting[0])

    def check_training(self, labels: np.ndarray, numbers: np.ndarray, origin: str) -> list[str]:
        """The model never sees a candidate's place, so the right one may always come first."""
        return []

    def head_spec(self) -> HeadSpec:
        return HeadSpec("MultipleChoice", "choice")

    def framing(self, encoder: TextEncoder, max_length: int) -> Framing:
        if encoder.settings.truncation == "windows":
            raise UserError("task=choice cannot read in windows. Use head, tail or head_tail.")
        return super().framing(encoder, max_length)

    def windows(self, framing: Framing, lengths: np.ndarray) -> Windows:
        context = lengths[:, : -len(self.labels)].sum(1)
        pairs = [framing.windows(np.column_stack([context, one])) for one in lengths.T[-len(self.labels) :]]
        return pairs[0]._replace(lengths=np.sum([pair.lengths for pair in pairs], 0))

    def encode(self, example: Example) -> list[Encoded]:
        count = len(self.labels)
        context = np.concatenate([tokens.ids for tokens in example.tokens[:-count]])
        return [
            example.framing.frame([context, candidate.ids])._replace(
                targets=None if example.label is None else np.array([[name == example.label]], np.float32)
            )
            for name, candidate in zip(self.labels, example.tokens[-count:], strict=True)
        ]

    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record:
        return self._answer(softmax(np.array([piece.outputs[0, 0] for piece in pieces])))

    def focus(self, answer: Record) -> None:
        return None

    def at_chance(self, scores: Mapping[str, float], outcomes: Outcomes) -> str | None:
        """The model never sees a candidate's place, so it cannot gain by favouring the commonest."""
        guessing = 1 / len(self.labels)
        if beats_chance(scores["accuracy"], guessing, guessing * (1 - guessing) / outcomes.rows):
            return None
        return f"its accuracy is {scores['accuracy']:.3f}, and guessing scores {guessing:.3f}, give or take luck"

    def fields(self, text: Text) -> Record:
        return Task.fields(self, text[: -len(self.labels)]) | {"choices": list(text[-len(self.labels) :])}

    def text_of(self, record: Record) -> Text:
        return (*super().text_of(record), *record["choices"])
