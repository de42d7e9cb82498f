"""From examples to predictions. Validation and `predict` both go through this, so they always agree."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np

from bertune.core.records import Record
from bertune.core.sequences import Encoded, group_by_length
from bertune.core.terminal import Bar
from bertune.data.encoding import Text
from bertune.tasks.base import SequenceOutput
from bertune.tasks.examples import Examples

MIN_SAFE_MARGIN = 0.08  # a margin between logits that is a few times the error of half precision
MAX_RECOMPUTED = 0.05  # the share of rows; without a limit, all of an untrained model's would be recomputed


class Engine(Protocol):
    """Runs a network, in torch or in ONNX Runtime."""

    batch_tokens: int  # how many tokens to give it at once
    computes_on_padding: bool  # whether it spends time on padding
    workers: int  # how many batches to give it in parallel

    def uses_half_precision(self, tokens: int) -> bool:
        """Whether a job of this many tokens runs in half precision."""

    def __call__(self, sequences: Sequence[Encoded], half: bool) -> list[np.ndarray]:
        """The head's activations for each sequence, [outputs, columns]."""


def inference_tokens(device_type: str) -> int:
    """The size of a batch for torch: it fits in a CPU's cache, or keeps a GPU busy."""
    return 2048 if device_type == "cpu" else 16384


class Scoring:
    """Collects the network's outputs for some examples, and then turns them into one answer a row."""

    def __init__(self, engine: Engine, examples: Examples) -> None:
        self.engine, self.examples = engine, examples
        self.outputs: dict[int, list[SequenceOutput]] = {}  # by the example's index
        self.tokens = int(examples.lengths.sum())
        self.half_precision = engine.uses_half_precision(self.tokens)

    def add(self, sequences: Sequence[Encoded], indices: np.ndarray, outputs: Sequence[np.ndarray]) -> None:
        """Keep the outputs of some sequences. `indices` says which example each sequence belongs to."""
        self.outputs |= {index: [] for index in indices.tolist()}
        for index, sequence, output in zip(indices.tolist(), sequences, outputs, strict=True):
            self.outputs[index].append(self.examples.task.compact_output(SequenceOutput(sequence, output)))

    def run_all(self, bar: Bar | None) -> None:
        batches = self._batches(np.arange(len(self.examples)))
        with ThreadPoolExecutor(self.engine.workers) as pool:
            run = pool.map if self.engine.workers > 1 else map
            for _, batch in zip(run(self._run, batches), batches, strict=True):
                if bar:
                    self.advance(bar, batch)

    def advance(self, bar: Bar, indices: np.ndarray) -> None:
        """Count these examples on a progress bar that shows rows."""
        rows_begun = int(np.count_nonzero(self.examples.windows.starts[indices] == 0))
        bar.advance(rows_begun, effort=self.examples.lengths[indices].sum() / self.tokens * len(self.examples.tokens))

    def finished_rows(self) -> np.ndarray:
        """The rows that have outputs for all of their examples."""
        rows = self.examples.windows.rows
        return np.setdiff1d(rows, np.delete(rows, list(self.outputs)))

    def answers(self, texts: Iterable[Text], rows: np.ndarray | None = None) -> list[Record]:
        """One for each of the `rows`, by default all, with its `label` if it has one.

        Rows near a decision boundary are computed again in fp32, so that rounding never decides an answer.
        """
        texts = list(texts)
        rows = np.arange(len(texts)) if rows is None else rows
        answers = [self._answer(row, text) for row, text in zip(rows.tolist(), texts, strict=True)]
        if self.half_precision:
            margins = np.array([self.examples.task.logit_margin(answer) for answer in answers])
            closest = np.argsort(margins, kind="stable")[: 4 + int(MAX_RECOMPUTED * len(answers))]
            close = closest[margins[closest] < MIN_SAFE_MARGIN]
            indices = [index for row in np.sort(rows[close]) for index in self.examples.of_row(row)]
            for batch in self._batches(np.array(indices, int)):
                self._run(batch, full_precision=True)
            for place in close.tolist():
                answers[place] = self._answer(int(rows[place]), texts[place])
        return answers

    def _batches(self, indices: np.ndarray) -> list[np.ndarray]:
        size = self.engine.batch_tokens
        max_padding = size // 16 if self.engine.computes_on_padding else size
        return [indices[group] for group in group_by_length(self.examples.lengths[indices], max_padding, size)]

    def _run(self, indices: np.ndarray, full_precision: bool = False) -> None:
        sequences, example_indices = self.examples.encode(indices)
        self.add(sequences, example_indices, self.engine(sequences, self.half_precision and not full_precision))

    def _answer(self, row: int, text: Text) -> Record:
        examples = self.examples
        outputs = [output for index in examples.of_row(row) for output in self.outputs[index]]
        answer = examples.task.answer(text, examples.tokens[row], outputs, examples.encoder)
        return answer if examples.labels is None else {"label": examples.labels[row]} | answer
