"""Tokenised rows as the examples that a task makes of them. Training and prediction share this."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from bertune.core.sequences import Encoded
from bertune.data.encoding import TextEncoder, Tokens
from bertune.tasks.base import Example, Task


class TokenTable(Protocol):
    lengths: np.ndarray  # [rows, texts]

    def __len__(self) -> int: ...
    def __getitem__(self, row: int, /) -> list[Tokens]: ...


class TokenList(list):
    """A table of tokens that is held in memory."""

    def __init__(self, rows: list[list[Tokens]]) -> None:
        super().__init__(rows)
        self.lengths = np.array([[len(tokens.ids) for tokens in row] for row in rows])


class Examples:
    def __init__(
        self, task: Task, encoder: TextEncoder, tokens: TokenTable, labels: Any = None, max_length: int | None = None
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
        endless = self.task.windows(self.task.framing(self.encoder, 2**30), self.tokens.lengths)
        return np.bincount(self.windows.rows, self.lengths) < endless.lengths

    def encode(
        self, chosen: Sequence[int] | np.ndarray, seed: tuple[int, ...] = ()
    ) -> tuple[list[Encoded], np.ndarray]:
        """The sequences of the chosen examples, and the example of each."""
        sequences, owners = [], []
        for index in chosen:
            row, start = self.windows.rows[index], int(self.windows.starts[index])
            label = None if self.labels is None else self.labels[row]
            own = self.task.encode(Example(self.tokens[row], start, label, self.framing, seed, self.tokens))
            sequences += own
            owners += [index] * len(own)
        return sequences, np.array(owners)
