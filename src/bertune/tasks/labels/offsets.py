"""Checking that spans fit their texts, and converting their offsets where a file counts them in another way."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple
from unicodedata import combining

import numpy as np

from bertune.data.labels import tidy
from bertune.data.words import is_inside_word

MIN_MISFITS = 3  # with fewer, another way of counting could fit by luck


class Span(NamedTuple):
    start: int
    end: int
    label: str
    text: str | None  # what the file says that it holds, if it does

    @classmethod
    def of(cls, given: object) -> "Span":
        """From {start, end, label} or [start, end, label]."""
        try:
            match given:
                case {"start": start, "end": end, "label": label} | [start, end, label] if tidy(label):
                    own_text = given.get("text") if isinstance(given, dict) else None
                    return cls(int(tidy(start)), int(tidy(end)), tidy(label), str(own_text) if own_text else None)
        except ValueError:  # an offset is not a number
            pass
        raise ValueError(f"{given!r:.80} is not a span: give its start, end and label.")

    def holds_its_text(self, text: str) -> bool:
        return self.text is None or self.text.split() == text[self.start : self.end].split()

    def fits(self, text: str) -> bool:
        return not self.ends_off_boundary(text) and self.holds_its_text(text)

    def ends_off_boundary(self, text: str) -> int:
        """How many of its two ends are not at a word boundary."""
        if not 0 <= self.start < self.end <= len(text):
            return 2
        start_is_off = text[self.start].isspace() or is_inside_word(text, self.start)
        return start_is_off + (text[self.end - 1].isspace() or is_inside_word(text, self.end))


class Convention(NamedTuple):
    """A way in which a file's offsets may differ from Python's."""

    description: str
    widths: Callable[[str], Iterable[int]] | None = None  # what each character of a text counts for, if not 1
    start_shift: int = 0
    end_shift: int = 0

    def convert(self, text: str, spans: Sequence[Span]) -> list[Span]:
        if self is AS_GIVEN:
            return list(spans)
        offsets = np.array([(span.start + self.start_shift, span.end + self.end_shift) for span in spans], int)
        if self.widths and spans:
            counted = np.cumsum([0, *self.widths(text)])
            offsets = counted.searchsorted(offsets, "right") - 1 + (offsets > counted[-1])  # out of range stays so
        return [span._replace(start=start, end=end) for span, (start, end) in zip(spans, offsets.tolist(), strict=True)]


def _crlf_as_one(text: str) -> Iterable[int]:
    return (pair != ("\r", "\n") for pair in pairwise(" " + text))


def _lf_as_two(text: str) -> Iterable[int]:
    return (1 + (char == "\n" and before != "\r") for before, char in pairwise(" " + text))


AS_GIVEN = Convention("count characters")
OTHER_CONVENTIONS = (
    Convention("count a Windows line break as one character", _crlf_as_one),
    Convention("count each line break as two characters", _lf_as_two),
    Convention("count an emoji as two characters, as JavaScript does", lambda text: (1 + (c > "\uffff") for c in text)),
    Convention("count bytes of UTF-8", lambda text: (len(char.encode(errors="replace")) for char in text)),
    Convention("count a letter and its accents as one character", lambda text: (not combining(char) for char in text)),
    Convention("end at a span's last character, and not after it", end_shift=1),
    Convention("count from 1, and end at a span's last character", start_shift=-1),
    Convention("count from 1", start_shift=-1, end_shift=-1),
)


def detect_convention(rows: Sequence[tuple[str, list[Span]]]) -> Convention:
    """`AS_GIVEN`, unless spans fail to fit their texts, and one other way of counting makes nearly all of them fit."""
    misfits = [(text, [span]) for text, spans in rows for span in spans if not span.fits(text)]
    if len(misfits) < MIN_MISFITS:
        return AS_GIVEN
    tolerated = len(misfits) / 4
    promising = [convention for convention in OTHER_CONVENTIONS if _count_misfits(misfits, convention) <= tolerated]
    remaining = {convention: _count_misfits(rows, convention) for convention in promising}
    best = min(remaining, key=remaining.__getitem__, default=None)
    if best is None or remaining[best] > tolerated:
        return AS_GIVEN
    # In a script without spaces any offset fits, so a few misfits are no reason to move many spans that fit.
    moved = sum(old != new for text, spans in rows for old, new in zip(spans, best.convert(text, spans), strict=True))
    return best if len(misfits) > moved / 2 else AS_GIVEN


def _count_misfits(rows: Iterable[tuple[str, list[Span]]], convention: Convention) -> int:
    return sum(not span.fits(text) for text, spans in rows for span in convention.convert(text, spans))
