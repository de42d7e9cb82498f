"""The words of a text, and which tokens belong to each.

Boundaries come from the text alone. A tokenizer's own word ids are too coarse: SentencePiece splits only at spaces,
so to it "Paris," is one word, and so is a whole Chinese sentence.
"""

from collections.abc import Iterable

import numpy as np
import regex

# A character of a script that has no spaces between words, such as Chinese, Japanese or Thai.
_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=Complex_Context}]"
# Korean has spaces, but attaches particles to names, so a name may end after any syllable.
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}--\p{{Hangul}}]"
_JOINER = r"[\p{Cf}--\u200b]"  # invisible within a word, like a soft hyphen; U+200B is a zero-width space
_CHARACTER = regex.compile(r"(?![\s\p{Cc}\p{Cf}])\X")  # a visible one, with its combining marks, or a whole emoji
_WORD = regex.compile(rf"{_LETTER}+(?:\p{{M}}+|{_JOINER}*{_LETTER}+)*|{_CHARACTER.pattern}", regex.V1)
_INSIDE_WORD = regex.compile(rf"(?<={_LETTER}\p{{M}}*){_LETTER}|(?<=\S)\p{{M}}", regex.V1)
_UNSPACED_CHARACTER = regex.compile(rf"(?={_UNSPACED})\X")
_PUNCTUATION = regex.compile(r"[\p{Terminal_Punctuation}\p{Ps}\p{Pe}\p{Quotation_Mark}…\p{Extended_Pictographic}]")


class Words(str):
    """A text that came split into words, joined by single spaces."""

    words: list[str]

    @classmethod
    def join(cls, words: Iterable[object]) -> "Words":
        parts = list(map(str, words))
        text = cls(" ".join(parts))
        text.words = parts
        return text

    @property
    def spans(self) -> np.ndarray:
        """Where each word starts and ends, [words, 2]."""
        lengths = np.array([len(word) for word in self.words], dtype=int)
        ends = (lengths + 1).cumsum() - 1
        return np.column_stack([ends - lengths, ends])


def word_spans(text: str, whole_words: bool = True) -> np.ndarray:
    """Where each word starts and ends, [words, 2].

    A word is a run of letters and digits. Each punctuation mark, symbol and emoji is a word of its own, and so is
    each character of a script without spaces. With `whole_words=False`, every character is.
    """
    if isinstance(text, Words):
        return text.spans
    pattern = _WORD if whole_words else _CHARACTER
    return np.array([match.span() for match in pattern.finditer(text)], int).reshape(-1, 2)


def is_inside_word(text: str, position: int) -> bool:
    """Whether cutting the text before the character at `position` would split a word."""
    return _INSIDE_WORD.match(text, position) is not None


def spaced_out(text: str) -> str:
    """The text with spaces around each character of a script that has none, so that `split` finds its words."""
    return _UNSPACED_CHARACTER.sub(r" \g<0> ", text)


class TokenWords:
    """A text's words, aligned with its tokens. Words that lie within a single token are merged into one.

    `offsets` say where each token starts and ends in the text, [tokens, 2].
    """

    spans: np.ndarray  # [words, 2]: where each word starts and ends in the text
    first_tokens: np.ndarray  # [words]: the first token that starts in each word
    word_ids: np.ndarray  # [tokens]: each token's word. A token of white space, such as a lone "▁", joins the next

    def __init__(self, text: str, offsets: np.ndarray, whole_words: bool = True) -> None:
        self._text, self._parts = text, word_spans(text, whole_words)  # parts are the words before merging
        starts, ends = offsets[:, 0], offsets[:, 1]
        first_part = self._parts[:, 1].searchsorted(starts, "right")
        last_part = self._parts[:, 0].searchsorted(ends) - 1
        visible = np.flatnonzero((starts < ends) & (first_part <= last_part))

        self._first_parts, positions = np.unique(first_part[visible], return_index=True)
        next_parts = np.append(self._first_parts, len(self._parts))[1:]
        self._last_parts = np.minimum(np.maximum.reduceat(last_part[visible], positions), next_parts - 1)

        self.spans = np.column_stack([self._parts[self._first_parts, 0], self._parts[self._last_parts, 1]])
        self.first_tokens = visible[positions]
        self.word_ids = np.minimum(self._first_parts.searchsorted(first_part), len(positions) - 1)

    def __len__(self) -> int:
        """The number of words. It is 0 if no token holds anything visible, and then all `word_ids` are -1."""
        return len(self.spans)

    def extent(self, first: int, last: int) -> tuple[int, int]:
        """Where an answer that runs from word `first` to word `last` starts and ends in the text.

        Punctuation that is there only because it shares a token with the answer, as in "2015.", is left out.
        """
        start, end = self._first_parts[first], self._last_parts[last]
        while start < self._last_parts[first] and self._is_punctuation(start):
            start += 1
        while end > max(start, self._first_parts[last]) and self._is_punctuation(end):
            end -= 1
        return int(self._parts[start, 0]), int(self._parts[end, 1])

    def _is_punctuation(self, part: int) -> bool:
        return _PUNCTUATION.match(self._text[self._parts[part, 0]]) is not None
