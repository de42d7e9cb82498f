"""From tokenised rows to the network's input sequences, for both training and prediction."""

from collections.abc import Sequence

import numpy as np

from bertune.core.sequences import Encoded
from bertune.data.encoding import TextEncoder, Tokens
from bertune.tasks.base import Example, Task, TokenTable


class TokenList(list[list[Tokens]]):
    """A `TokenTable` that is held in memory."""

    def __init__(self, rows: list[list[Tokens]]) -> None:
        super().__init__(rows)
        self.lengths = np.array([[len(tokens.ids) for tokens in row] for row in rows])


class Examples:
    """A split's examples: one for each row, or one for each window of a long row."""

    def __init__(
        self,
        task: Task,
        encoder: TextEncoder,
        tokens: TokenTable,
        labels: Sequence[object] | np.ndarray | None = None,
        max_length: int | None = None,
    ) -> None:
        self.task, self.encoder, self.tokens, self.labels = task, encoder, tokens, labels
        self.framing = task.framing(encoder, max_length or encoder.settings.max_length)
        self.windows = task.windows(self.framing, tokens.lengths)
        self.lengths = self.windows.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def of_row(self, row: int) -> range:
        return range(*self.windows.rows.searchsorted([row, row + 1]))

    def cut_rows(self) -> np.ndarray:
        """For each row, whether it lost tokens to the limit on length."""
        unlimited = self.task.windows(self.task.framing(self.encoder, 2**30), self.tokens.lengths)
        return np.bincount(self.windows.rows, self.lengths) < unlimited.lengths

    def encode(
        self, chosen: Sequence[int] | np.ndarray, seed: tuple[int, ...] = ()
    ) -> tuple[list[Encoded], np.ndarray]:
        """The sequences of the chosen examples, and for each sequence the index of its example."""
        sequences, example_indices = [], []
        for index in chosen:
            row, start = self.windows.rows[index], int(self.windows.starts[index])
            label = None if self.labels is None else self.labels[row]
            encoded = self.task.encode(Example(self.tokens[row], start, label, self.framing, seed, self.tokens))
            sequences += encoded
            example_indices += [index] * len(encoded)
        return sequences, np.array(example_indices)
