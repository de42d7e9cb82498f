"""The best of several candidates for a context. Each candidate is read as a pair with the context."""

import re
import string
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bertune.config.schema import FileOptions, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Columns, Need, Table
from bertune.data.framing import Framing, Windows
from bertune.data.labels import class_names, label_key
from bertune.data.rows import Rows
from bertune.errors import UserError
from bertune.tasks.base import Example, SequenceOutput
from bertune.tasks.classification import SingleLabelTask
from bertune.tasks.metrics.classification import ChoiceScorer
from bertune.tasks.probabilities import softmax
from bertune.tasks.reader import Reader

_CANDIDATE = re.compile(r"((choice|option|ending|candidate|answer|sol|alternative)[ _-]?(\d+|[a-h])|[a-h])", re.I)


class ChoiceReader(Reader):
    HAS_CHOICES = True

    def columns(self, table: Table, options: FileOptions, need: Need) -> Columns:
        names = table.cells.column_names
        named = filter(_CANDIDATE.fullmatch, names)
        choices = options.choices or sorted(named, key=lambda name: (len(name), name.lower()))
        if len(choices) < 2:
            raise UserError(
                f"{table.origin}: name two or more columns of candidates, with data.choices=[a,b] (or --choices a b). "
                f"Its columns are {', '.join(names[:30])}."
            )
        found = super().columns(table, replace(options, choices=choices), need)
        if options.text is None and options.text_pair is None and "question" in names and found.text != "question":
            return replace(found, text_pair="question")
        return found


@dataclass(frozen=True)
class Choice(SingleLabelTask):
    """A row's texts are its context, in one part or two, and then its candidates. `labels` has one for each."""

    NAME = "choice"
    SCORER = ChoiceScorer
    reader = ChoiceReader()
    PIPELINE = None

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        """Labels may count the candidates from 0, from 1 or from A, or give their columns' names."""
        choices, table = rows.columns.choices or [], rows.table
        seen = class_names(rows.usable_labels, table.origin)
        from_0, from_1 = ([str(first + place) for place in range(len(choices))] for first in (0, 1))
        if options.labels:
            namings = [options.labels]
        else:
            letters = list(string.ascii_uppercase[: len(choices)])
            possible = [table.classes.get(rows.columns.label) or choices, from_0, from_1, letters]
            namings = [names for names in possible if set(map(label_key, seen)) <= set(map(label_key, names))]
        fitting = [names for names in namings if len(names) == len(choices)]
        if not fitting or fitting[:2] == [from_0, from_1]:
            raise UserError(
                f"{table.origin}: the labels {', '.join(seen[:10])} do not say which of the {len(choices)} candidates "
                "is meant. Give each candidate's label, in order, with data.labels=[...]."
            )
        return cls(fitting[0])

    def labels_of(self, rows: Rows) -> list[str]:
        if rows.columns.choices and (found := len(rows.columns.choices)) != len(self.labels):
            raise UserError(f"{rows.table.origin} has {found} candidates a row, and training had {len(self.labels)}.")
        return super().labels_of(rows)

    def head_spec(self) -> HeadSpec:
        return HeadSpec("MultipleChoice", "choice")

    def framing(self, encoder: TextEncoder, max_length: int) -> Framing:
        if encoder.settings.truncation == "windows":
            raise UserError("task=choice cannot read in windows. Use head, tail or head_tail.")
        return super().framing(encoder, max_length)

    def windows(self, framing: Framing, lengths: np.ndarray) -> Windows:
        context = lengths[:, : -len(self.labels)].sum(1)
        pairs = [framing.windows(np.column_stack([context, choice])) for choice in lengths.T[-len(self.labels) :]]
        return pairs[0]._replace(lengths=np.sum([pair.lengths for pair in pairs], 0))

    def encode(self, example: Example[str]) -> list[Encoded]:
        count = len(self.labels)
        context = np.concatenate([tokens.ids for tokens in example.tokens[:-count]])
        return [
            example.framing.frame([context, candidate.ids])._replace(
                targets=None if example.label is None else np.array([[name == example.label]], np.float32)
            )
            for name, candidate in zip(self.labels, example.tokens[-count:], strict=True)
        ]

    def answer(self, text: Text, tokens: list[Tokens], results: list[SequenceOutput], encoder: TextEncoder) -> Record:
        return self._answer(softmax(np.array([result.outputs[0, 0] for result in results])))

    def fields(self, text: Text) -> Record:
        return super().fields(text[: -len(self.labels)]) | {"choices": list(text[-len(self.labels) :])}

    def text_from_record(self, record: Record) -> Text:
        return (*super().text_from_record(record), *record["choices"])
