"""The span of a context that answers a question."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bertune.config.schema import FileOptions, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Column, Columns, Need, Table
from bertune.data.files.heuristics import fold
from bertune.data.rows import Rows, list_rows, objects
from bertune.data.words import TokenWords
from bertune.errors import UserError, counted
from bertune.tasks.base import Example, SequenceOutput, Task
from bertune.tasks.labels.answers import has_moved, read_answers
from bertune.tasks.metrics.spans import AnswerScorer
from bertune.tasks.probabilities import softmax
from bertune.tasks.reader import ColumnRank, SpanReader

MAX_ANSWER_TOKENS = 30


class QuestionReader(SpanReader):
    GROUP_BY = slice(1, None)  # the context

    def label_rank(self, column: Column) -> ColumnRank:
        return (0, 0) if fold(column.name) in ("answers", "answer", "answer_text", "label") else None

    def columns(self, table: Table, options: FileOptions, need: Need) -> Columns:
        options = replace(options, text=options.text or "question", text_pair=options.text_pair or "context")
        return super().columns(table, options, need)

    def read(self, table: Table, options: FileOptions, need: Need) -> Rows:
        rows = super().read(table, options, need)
        if rows.labels is None or "answer_start" not in table.cells.column_names:
            return rows
        pairs = zip(rows.labels, table.cells["answer_start"].to_pylist(), strict=True)
        joined = (cell if isinstance(cell, dict | None) else {"text": cell, "answer_start": at} for cell, at in pairs)
        return replace(rows, labels=objects(joined))


@dataclass(frozen=True)
class QuestionAnswering(Task[list[Record]]):
    """A window has start and end logits for [CLS], which means "no answer here", and for its tokens of the context."""

    may_abstain: bool = False  # whether some training questions had no answer

    NAME = "qa"
    SCORER = AnswerScorer
    reader = QuestionReader()
    FIELDS = ("question", "context")
    PER_TOKEN = USES_SPANS = True
    PIPELINE = None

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

    def encode(self, example: Example[list[Record]]) -> list[Encoded]:
        question, context = example.tokens
        sequence = example.framing.frame([question.ids, context.ids], example.start)
        sequence = sequence._replace(output_tokens=np.concatenate([[0], sequence.text_positions]))
        if example.label is None:
            return [sequence]
        positions = np.zeros(2, int)  # of the answer's start and end; [CLS] unless this window holds all of it
        if example.label:
            answer = example.label[0]  # the others count only in scoring
            first = context.spans[:, 1].searchsorted(answer["start"], "right")
            last = context.spans[:, 0].searchsorted(answer["start"] + len(answer["text"])) - 1
            if sequence.kept.start <= first <= last < sequence.kept.stop:
                positions = 1 + np.array([first, last]) - example.start
        return [sequence._replace(targets=(np.arange(sequence.output_count)[:, None] == positions).astype(np.float32))]

    def answer(self, text: Text, tokens: list[Tokens], results: list[SequenceOutput], encoder: TextEncoder) -> Record:
        words = TokenWords(text[1], tokens[1].spans)
        if not len(words):
            return self.example_output()
        logits, first, last, probability = max(map(_best_span, results))
        if self.may_abstain:  # there is no answer if the [CLS] of every window outscores the best span
            lowest = min(results, key=lambda result: result.outputs[0].sum())
            if lowest.outputs[0].sum() > logits:
                return self.example_output() | {"score": float(softmax(lowest.outputs, 0)[0].prod())}
        start, end = words.extent(words.word_ids[first], words.word_ids[last])  # an answer takes whole words
        return {"prediction": text[1][start:end], "start": start, "end": end, "score": probability}

    def example_output(self) -> Record:
        return {"prediction": "", "start": 0, "end": 0, "score": 0.0}

    def show(self, value: str | list[Record]) -> str:
        text = value if isinstance(value, str) else " / ".join(dict.fromkeys(answer["text"] for answer in value))
        return text or "no answer"

    def confidence(self, answer: Record) -> float | None:
        return answer["score"]


def _best_span(result: SequenceOutput) -> tuple[float, int, int, float]:
    """A window's best span: its summed logits, its first and last token in the context, and its probability."""
    starts, ends = result.outputs[1:].T
    padded_ends = np.pad(ends, (0, MAX_ANSWER_TOKENS - 1), constant_values=-np.inf)
    sums = starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded_ends, MAX_ANSWER_TOKENS)
    first, distance = divmod(int(sums.argmax()), MAX_ANSWER_TOKENS)
    last, kept, probabilities = first + distance, result.sequence.kept, softmax(result.outputs, 0)[1:]
    return sums.max(), kept[first], kept[last], float(probabilities[first, 0] * probabilities[last, 1])
