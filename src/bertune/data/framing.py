"""Fitting tokens into sequences of a limited length: by cutting them, or by sliding a window over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bertune.core.sequences import Encoded
from bertune.data.encoding import TextEncoder


class Windows(NamedTuple):
    """One entry per example. A row gives one example, or one for each window if truncation is "windows"."""

    rows: np.ndarray  # the row that the example comes from
    starts: np.ndarray  # the token of the row's last text at which it starts
    kept: np.ndarray  # how many tokens of that text it holds
    lengths: np.ndarray  # all its tokens, the special ones included


def truncate(ids: np.ndarray, keep: int, how: str) -> np.ndarray:
    if len(ids) <= keep:
        return ids
    head = {"tail": 0, "head_tail": keep // 4}.get(how, keep)
    return np.concatenate([ids[:head], ids[len(ids) - (keep - head) :]])


@dataclass(frozen=True)
class Framing:
    """Turns a row's tokens into model inputs: truncates them or cuts them into windows, and adds special tokens."""

    encoder: TextEncoder
    max_length: int
    truncation: str  # head, tail, head_tail or windows
    overlap: float = 1 / 3  # the share of a window that the next one repeats

    def _share_room(self, lengths: Sequence[int | np.ndarray]) -> tuple[int | np.ndarray, int | np.ndarray]:
        """How many tokens the first text of a pair keeps, and how many are left for the last text.

        The longer text is truncated first, as in transformers.
        """
        room = self.max_length - self.encoder.templates[len(lengths)].specials
        if len(lengths) == 1:
            return 0, room
        first, second = lengths
        first = np.minimum(first, np.maximum((room + (first > second)) // 2, room - second))
        return first, room - first

    def windows(self, lengths: np.ndarray) -> Windows:
        """The examples for rows whose texts have `lengths` tokens, [rows, texts]."""
        last = lengths[:, -1]
        first, width = (np.broadcast_to(part, last.shape) for part in self._share_room(list(lengths.T)))
        step = np.maximum(width - (width * self.overlap).astype(int), 1)
        overflow = np.maximum(last - width, 0) if self.truncation == "windows" else np.zeros_like(last)
        counts = 1 + -(-overflow // step)  # each row's number of windows; the division rounds up
        rows = np.arange(len(lengths)).repeat(counts)
        starts = (np.arange(len(rows)) - (counts.cumsum() - counts)[rows]) * step[rows]
        kept = np.minimum(last[rows] - starts, width[rows])
        return Windows(rows, starts, kept, self.encoder.templates[lengths.shape[1]].specials + first[rows] + kept)

    def frame(self, texts: Sequence[np.ndarray], start: int = 0) -> Encoded:
        """The sequence for one text or a pair, from token `start` of the last."""
        first, width = map(int, self._share_room([len(ids) for ids in texts]))
        last = truncate(texts[-1][start:], width, self.truncation)
        before = [truncate(ids, first, self.truncation) for ids in texts[:-1]]
        ids, segments, text_start = self.encoder.templates[len(texts)].fill([*before, last])
        return Encoded(ids, segments, text_start, range(start, start + len(last)))

    def sources(self, lengths: Sequence[int], start: int = 0) -> np.ndarray:
        """For each token of a sequence, its index among the tokens of all the row's texts; -1 for a special token."""
        # Frame the indices in place of token ids. They are negated, to tell them from the special tokens' ids.
        indices = np.split(-1 - np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
        return np.maximum(-1 - self.frame(indices, start).ids, -1)
