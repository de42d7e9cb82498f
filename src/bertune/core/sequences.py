"""One input to the network, as NumPy arrays, and grouping inputs by length."""

from typing import NamedTuple

import numpy as np


class Encoded(NamedTuple):
    """One sequence, special tokens included. It gives one output, or one for each of its `output_tokens`.

    The "last text" is a row's only text or the second of a pair. It is the one that a window slides over.
    """

    ids: np.ndarray
    segments: np.ndarray  # 0 in the first text and 1 in the second
    text_start: int = 0  # where the last text begins in `ids`
    kept: range = range(0)  # which of that text's tokens are here, unless its middle was cut out
    output_tokens: np.ndarray | None = None  # the indices in `ids` of the tokens that give outputs
    targets: np.ndarray | None = None  # one for each output

    @property
    def output_count(self) -> int:
        return 1 if self.output_tokens is None else len(self.output_tokens)

    @property
    def text_positions(self) -> np.ndarray:
        """The indices in `ids` of the last text's tokens."""
        return self.text_start + np.arange(len(self.kept))


def group_by_length(lengths: np.ndarray, max_padding: int, max_tokens: int) -> list[np.ndarray]:
    """Indices of sequences in groups of similar length, longest first.

    Padded to its longest member, a group holds at most `max_padding` tokens of padding and, unless it is a
    single sequence, at most `max_tokens` tokens.
    """
    order = np.argsort(-lengths, kind="stable")
    cuts: list[int] = []
    width = padding = tokens = 0
    for index, length in enumerate(lengths[order].tolist()):
        padding, tokens = padding + width - length, tokens + width
        if index == 0 or padding > max_padding or tokens > max_tokens:
            cuts.append(index)
            width, padding, tokens = length, 0, length
    return np.split(order, cuts)[1:]
