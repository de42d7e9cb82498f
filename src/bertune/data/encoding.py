"""From texts to tokens.

Tokenising keeps every token; `data.framing` truncates later. So one cached tokenisation serves every maximum length,
and training can use a shorter one than scoring.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash
from tokenizers import Encoding, Tokenizer

from bertune.data.cleaning import clean, remove_cleaning

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Text = tuple[str, ...]  # a row's texts: one, a pair, or a context and its candidates


class Tokens(NamedTuple):
    """The tokens of one text, without special tokens."""

    ids: np.ndarray
    spans: np.ndarray  # [tokens, 2]: where each starts and ends in the text. Empty unless asked for


NO_SPANS = np.empty((0, 2), np.int32)


@dataclass(frozen=True)
class TextSettings:
    """What prediction must do to a text to treat it as training did."""

    clean: bool
    max_length: int
    truncation: str
    typed_specials: bool = False  # whether a typed "[SEP]" is the special token, rather than text like any other


def stock_settings(tokenizer: "PreTrainedTokenizerBase", longest: int) -> TextSettings:
    """The settings with which transformers' `pipeline(..., truncation=True)` reads texts."""
    side = "head" if tokenizer.truncation_side == "right" else "tail"
    return TextSettings(False, min(tokenizer.model_max_length, longest), side, not tokenizer.split_special_tokens)


class Template:
    """Where a tokenizer puts its special tokens around one text or two, found by encoding a sample."""

    def __init__(self, backend: Tokenizer, texts: int) -> None:
        probe = backend.encode("a", "a" if texts == 2 else None)
        ids, segments = np.array(probe.ids), np.array(probe.type_ids)
        ordinary = np.flatnonzero(np.array(probe.special_tokens_mask) == 0)
        starts = ordinary[:: len(ordinary) // texts]
        cuts = np.stack([starts, starts + len(ordinary) // texts], axis=1).ravel()
        self.specials = len(ids) - len(ordinary)
        self._gaps = np.split(ids, cuts)[::2]  # the special tokens before, between and after the texts
        self._second_segment = segments[-1] if texts == 2 else 0

    def fill(self, texts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, int]:
        """The ids and segment ids of a whole sequence, and where its last text begins."""
        parts = [self._gaps[0]]
        for text, gap in zip(texts, self._gaps[1:], strict=True):
            parts += [text, gap]
        ids = np.concatenate(parts)
        text_start, segments = len(ids) - len(parts[-1]) - len(parts[-2]), np.zeros_like(ids)
        segments[text_start:] = self._second_segment
        return ids, segments, text_start


class TextEncoder:
    """A tokenizer with a run's text settings. It has no weights: the neural encoders are in `nn.encoders`."""

    def __init__(self, backend: Tokenizer, settings: TextSettings) -> None:
        self.backend, self.settings = backend, settings
        if settings.clean:
            remove_cleaning(backend)  # `cleaned` does it, so that spans refer to the cleaned text
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = not settings.typed_specials
        self.templates = {texts: Template(backend, texts) for texts in (1, 2)}
        self.specials = {token.content: i for i, token in backend.get_added_tokens_decoder().items() if token.special}

    def __reduce__(self) -> tuple[type["TextEncoder"], tuple[Tokenizer, TextSettings]]:
        """Copies go through `__init__`, since a copied tokenizer forgets `encode_special_tokens`."""
        return type(self), (self.backend, self.settings)

    @classmethod
    def like(cls, tokenizer: "PreTrainedTokenizerBase", settings: TextSettings) -> "TextEncoder":
        """An encoder that works on a copy of a transformers tokenizer, so that the original is not changed."""
        return cls(Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()), settings)

    @cached_property
    def digest(self) -> str:
        """A hash of all that `tokenize` depends on."""
        return xxhash.xxh3_128_hexdigest(f"{self.settings.clean}{self.backend.to_str()}".encode())

    @cached_property
    def ordinary_ids(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.backend.get_vocab_size()), list(self.specials.values()))

    def cleaned(self, text: str) -> str:
        text = text.encode(errors="replace").decode()  # no tokenizer takes half a surrogate pair
        return clean(text) if self.settings.clean else text

    def tokenize(self, texts: Sequence[Text], spans: bool = False) -> list[list[Tokens]]:
        """With `spans`, which is slower, each token also gets its character offsets in the cleaned text."""
        encode = self.backend.encode_batch if spans else self.backend.encode_batch_fast
        encodings = iter(encode([self.cleaned(part) for text in texts for part in text], add_special_tokens=False))

        def tokens(encoding: Encoding) -> Tokens:
            offsets = np.array(encoding.offsets, np.int32) if spans and len(encoding) else NO_SPANS
            return Tokens(np.array(encoding.ids, np.int32), offsets)

        return [[tokens(next(encodings)) for _ in text] for text in texts]
