"""The span of a context that answers a question."""

import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from bertune.config.schema import FileOptions, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Column, Columns, Need, Table, choose_columns
from bertune.data.files.heuristics import fold
from bertune.data.rows import Rows, list_rows, objects
from bertune.data.words import TokenWords, spaced_out
from bertune.errors import UserError, counted
from bertune.tasks.answers import has_moved, read_answers
from bertune.tasks.base import Example, Metric, Piece, Task
from bertune.tasks.maths import f1, softmax

MAX_ANSWER_TOKENS = 30
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _words(answer: str) -> list[str]:
    """As SQuAD compares answers: without case, punctuation or articles. Chinese goes by character, as in MLQA."""
    return spaced_out(re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION))).split()


def match(predicted: str, answers: Sequence[str]) -> tuple[float, float]:
    """Exact match and F1, each against the answer that suits it best. No answers means that "" is right."""
    ours, pairs = _words(predicted), []
    for true in map(_words, answers or [""]):
        common = (Counter(ours) & Counter(true)).total()
        pairs.append((float(ours == true), float(ours == true or f1(common, len(ours), len(true)))))
    return max(exact for exact, _ in pairs), max(overlap for _, overlap in pairs)


def _label_rank(column: Column) -> tuple[int, int] | None:
    return (0, 0) if fold(column.name) in ("answers", "answer", "answer_text", "label") else None


@dataclass(frozen=True)
class QuestionAnswering(Task):
    """A window's outputs are for its [CLS], which stands for "not here", and for its part of the context."""

    may_abstain: bool = False  # whether some training questions had no answer

    NAME = "qa"
    METRICS: ClassVar = {"f1": Metric("f1"), "exact_match": Metric("exact match")}
    HEADLINES = ("f1", "exact_match")
    FIELDS = ("question", "context")
    IDENTITY = slice(1, None)
    PER_TOKEN = USES_SPANS = True
    PIPELINE = None
    GRADE = "F1"

    @classmethod
    def columns(cls, table: Table, options: FileOptions, need: Need) -> Columns:
        options = replace(options, text=options.text or "question", text_pair=options.text_pair or "context")
        return choose_columns(table, options, need, label_rank=_label_rank)

    @classmethod
    def read(cls, table: Table, options: FileOptions, need: Need) -> Rows:
        rows = super().read(table, options, need)
        if rows.labels is None or "answer_start" not in table.cells.column_names:
            return rows
        pairs = zip(rows.labels, table.cells["answer_start"].to_pylist(), strict=True)
        joined = (one if isinstance(one, dict | None) else {"text": one, "answer_start": at} for one, at in pairs)
        return replace(rows, labels=objects(joined))

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        answered = [bool(answers) for answers in cls().labels_of(rows)]
        if not any(answered):
            raise UserError(f"No question in {rows.table.origin} has an answer, so there is nothing to learn.")
        return cls(may_abstain=not all(answered))

    def labels_of(self, rows: Rows) -> list[list[Record]]:
        return rows.convert(read_answers, rows.usable_labels, (context for _, context in rows.usable_texts))

    def label_notes(self, rows: Rows, declared: bool = False) -> list[str]:
        moved = rows.convert(has_moved, rows.usable_labels, (context for _, context in rows.usable_texts))
        if not len(numbers := rows.usable_numbers[np.array(moved)]):
            return []
        return [
            f"{rows.table.origin}: answer_start does not point at the answer for {counted(len(numbers), 'question')} "
            f"({list_rows(numbers)}). Using the nearest place where the answer occurs."
        ]

    def head_spec(self) -> HeadSpec:
        return HeadSpec("QuestionAnswering", "span")

    def encode(self, example: Example) -> list[Encoded]:
        question, context = example.tokens
        sequence = example.framing.frame([question.ids, context.ids], example.start)
        sequence = sequence._replace(picks=np.concatenate([[0], sequence.places]))
        if example.label is None:
            return [sequence]
        winners = np.zeros(2, int)
        for answer in example.label[:1]:
            first = context.spans[:, 1].searchsorted(answer["start"], "right")
            last = context.spans[:, 0].searchsorted(answer["start"] + len(answer["text"])) - 1
            if sequence.kept.start <= first <= last < sequence.kept.stop:
                winners = 1 + np.array([first, last]) - example.start
        return [sequence._replace(targets=(np.arange(sequence.outputs)[:, None] == winners).astype(np.float32))]

    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record:
        words = TokenWords(text[1], tokens[1].spans)
        if not len(words):
            return self.example_output()
        logits, first, last, probability = max(map(_best_span, pieces))
        if self.may_abstain and (doubt := min(pieces, key=lambda one: one.outputs[0].sum())).outputs[0].sum() > logits:
            return self.example_output() | {"score": float(softmax(doubt.outputs, 0)[0].prod())}
        start, end = words.extent(words.word_ids[first], words.word_ids[last])  # an answer takes whole words
        return {"prediction": text[1][start:end], "start": start, "end": end, "score": probability}

    def example_output(self) -> Record:
        return {"prediction": "", "start": 0, "end": 0, "score": 0.0}

    def facts(self, records: Sequence[Record]) -> tuple[Any, ...]:
        return tuple(np.array([self._match(record) for record in records]).T)

    def measures(self) -> dict[str, Callable[..., Any]]:
        return {"f1": lambda _, overlap: overlap.mean(), "exact_match": lambda exact, _: exact.mean()}

    @staticmethod
    def _match(record: Record) -> tuple[float, float]:
        return match(record["prediction"], [answer["text"] for answer in record["label"]])

    def grade(self, record: Record) -> float:
        return self._match(record)[1]

    def error_severity(self, record: Record) -> float:
        return (1 - self.grade(record)) * record["score"]

    def show(self, value: str | list[Record]) -> str:
        text = value if isinstance(value, str) else " / ".join(dict.fromkeys(one["text"] for one in value))
        return text or "no answer"

    def confidence(self, answer: Record) -> float | None:
        return answer["score"]


def _best_span(piece: Piece) -> tuple[float, int, int, float]:
    """A window's best span: its summed logits, its first and last token in the context, and its probability."""
    starts, ends = piece.outputs[1:].T
    ahead = np.pad(ends, (0, MAX_ANSWER_TOKENS - 1), constant_values=-np.inf)
    sums = starts[:, None] + np.lib.stride_tricks.sliding_window_view(ahead, MAX_ANSWER_TOKENS)
    first, more = divmod(int(sums.argmax()), MAX_ANSWER_TOKENS)
    probabilities, kept = softmax(piece.outputs, 0)[1:], piece.sequence.kept
    return sums.max(), kept[first], kept[first + more], float(probabilities[first, 0] * probabilities[first + more, 1])
