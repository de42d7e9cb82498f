"""From examples to answers. A run's validation and every prediction go through this, and so agree."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np

from bertune.core.records import Record
from bertune.core.sequences import Encoded, group_by_length
from bertune.core.terminal import Bar
from bertune.data.encoding import Text
from bertune.tasks.base import Piece
from bertune.tasks.examples import Examples

CLOSE_CALL = 0.08  # in logits: a few times what half precision moves them by
MOST_REDONE = 0.05  # the share of rows; an untrained model has nothing but close calls


class Engine(Protocol):
    pass_tokens: int
    pads: bool  # whether it computes on the padding of a batch
    workers: int  # how many batches it should be given at once

    def rounds(self, tokens: int) -> bool:
        """Whether a job of this size runs in lower precision than the engine could give."""

    def __call__(self, sequences: Sequence[Encoded], rounded: bool) -> list[np.ndarray]:
        """The head's activations for each sequence, [outputs, columns]."""


class Scoring:
    """`run` each of the `batches`, here or on other ranks, and then take the `answers`."""

    def __init__(self, engine: Engine, examples: Examples) -> None:
        self.engine, self.examples = engine, examples
        self.pieces: dict[int, list[Piece]] = {}  # by example
        self.tokens = int(examples.lengths.sum())
        self._rounded = engine.rounds(self.tokens)

    def batches(self, chosen: np.ndarray | None = None) -> list[np.ndarray]:
        chosen, size = np.arange(len(self.examples)) if chosen is None else chosen, self.engine.pass_tokens
        waste = size // 16 if self.engine.pads else size
        return [chosen[group] for group in group_by_length(self.examples.lengths[chosen], waste, size)]

    def run(self, chosen: np.ndarray, exactly: bool = False) -> None:
        sequences, owners = self.examples.encode(chosen)
        self.pieces |= {int(example): [] for example in chosen}
        outputs = self.engine(sequences, self._rounded and not exactly)
        for owner, sequence, output in zip(owners.tolist(), sequences, outputs, strict=True):
            self.pieces[owner].append(self.examples.task.condense(Piece(sequence, output)))

    def run_all(self, bar: Bar | None) -> None:
        batches = self.batches()
        with ThreadPoolExecutor(self.engine.workers) as pool:
            done = pool.map(self.run, batches) if self.engine.workers > 1 else map(self.run, batches)
            for _, batch in zip(done, batches, strict=True):
                if bar:
                    self.advance(bar, batch)

    def advance(self, bar: Bar, batch: np.ndarray) -> None:
        """Count a batch on a bar of rows."""
        begun = int(np.count_nonzero(self.examples.windows.starts[batch] == 0))
        bar.advance(begun, effort=self.examples.lengths[batch].sum() / self.tokens * len(self.examples.tokens))

    def answers(self, texts: Iterable[Text]) -> list[Record]:
        """One for each row, with its `label` if it has one.

        Close calls are redone in full precision, so that rounding decides none of them.
        """
        texts = list(texts)
        answers = [self._answer(row, text) for row, text in enumerate(texts)]
        if self._rounded:
            margins = np.array([self.examples.task.margin(answer) for answer in answers])
            closest = np.argsort(margins, kind="stable")[: 4 + int(MOST_REDONE * len(answers))]
            close = closest[margins[closest] < CLOSE_CALL]
            for batch in self.batches(np.flatnonzero(np.isin(self.examples.windows.rows, close))):
                self.run(batch, exactly=True)
            for row in close:
                answers[row] = self._answer(row, texts[row])
        return answers

    def _answer(self, row: int, text: Text) -> Record:
        examples = self.examples
        pieces = [piece for example in examples.of_row(row) for piece in self.pieces[example]]
        answer = examples.task.answer(text, examples.tokens[row], pieces, examples.encoder)
        return answer if examples.labels is None else {"label": examples.labels[row]} | answer
