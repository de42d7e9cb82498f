"""From texts to packed batches.

Tokenising keeps every token, and truncation waits until a batch is packed. So one cached tokenisation
serves every length, and training can use a shorter one than scoring.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from tokenizers import Tokenizer

from bertune.batch import Batch
from bertune.data.cleaning import clean
from bertune.data.rows import Text

Tokens = Sequence[np.ndarray]  # the ids of one text, or of each in a pair, without special tokens


@dataclass(frozen=True)
class TextSettings:
    """What prediction must do to a text to treat it as training did."""

    clean: bool
    max_length: int
    truncation: str


def truncate(ids: np.ndarray, keep: int, how: str) -> np.ndarray:
    if len(ids) <= keep:
        return ids
    head = {"head": keep, "tail": 0, "head_tail": keep // 4}[how]
    return np.concatenate([ids[:head], ids[len(ids) - (keep - head) :]])


def share_room(tokens: Tokens, room: int) -> list[int]:
    """How many tokens each text may keep. In a pair the longer gives way first, as in transformers."""
    if len(tokens) == 1:
        return [room]
    first, second = map(len, tokens)
    shorter = min(first, second, room // 2)
    return [shorter, room - shorter] if first <= second else [room - shorter, shorter]


class Template:
    """Where a tokenizer puts its special tokens around one text or two, learnt by trying it."""

    def __init__(self, backend: Tokenizer, texts: int) -> None:
        probe = backend.encode("a", "a" if texts == 2 else None)
        ids, segments = np.array(probe.ids), np.array(probe.type_ids)
        own = np.flatnonzero(np.array(probe.special_tokens_mask) == 0)
        starts = own[:: len(own) // texts]
        cuts = np.stack([starts, starts + len(own) // texts], axis=1).ravel()
        self.specials = len(ids) - len(own)
        self._gaps = np.split(ids, cuts)[::2]  # the special tokens before, between and after the texts
        self._second = int(starts[-1]) - len(own) // texts  # special tokens before the last text
        self._segments = segments

    def fill(self, texts: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """The ids and segment ids of a whole sequence."""
        parts = [self._gaps[0]]
        for text, gap in zip(texts, self._gaps[1:], strict=True):
            parts += [text, gap]
        ids = np.concatenate(parts)
        segments = np.zeros_like(ids)
        if len(texts) == 2:
            segments[self._second + len(texts[0]) :] = self._segments[-1]
        return ids, segments


class TextEncoder:
    def __init__(self, tokenizer: Any, settings: TextSettings) -> None:
        self.tokenizer, self.settings = tokenizer, settings
        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True  # a typed "[SEP]" is text like any other
        self.templates = {texts: Template(self._backend, texts) for texts in (1, 2)}

    def digest(self) -> str:
        """A hash of all that `tokenize` depends on."""
        return xxhash.xxh3_128_hexdigest(f"{self.settings.clean}{self._backend.to_str()}".encode())

    def tokenize(self, texts: Sequence[Text]) -> list[Tokens]:
        parts = [clean(part) if self.settings.clean else part for text in texts for part in text]
        encodings = iter(self._backend.encode_batch_fast(parts, add_special_tokens=False))
        return [[np.array(next(encodings).ids, dtype=np.int32) for _ in text] for text in texts]

    def pack(self, sequences: Sequence[Tokens], rows: np.ndarray, max_length: int) -> Batch:
        filled = []
        for tokens in sequences:
            template = self.templates[len(tokens)]
            keeps = share_room(tokens, max_length - template.specials)
            cut = [truncate(ids, keep, self.settings.truncation) for ids, keep in zip(tokens, keeps, strict=True)]
            filled.append(template.fill(cut))
        ids, segments = zip(*filled, strict=True)
        return Batch.pack(ids, segments, rows)
