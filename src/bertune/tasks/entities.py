"""Entities, from tags on words or from spans of characters as people store them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from bertune.records import Record


def entity(text: str, label: str, start: int, end: int) -> Record:
    return {"label": label, "start": int(start), "end": int(end), "text": text[start:end]}


def runs(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each entity's type, first word and last word, as conlleval reads them.

    An entity goes on through I- tags of its type, and an I- tag after anything else begins one. So this
    reads IOB1 and BIO alike, and BIOES and BILOU too.
    """
    kind, first = None, 0
    for place, tag in enumerate([*tags, "O"]):
        prefix, _, name = tag.partition("-") if tag[1:2] == "-" else ("I", "", None if tag == "O" else tag)
        if kind is not None and (name != kind or prefix in "BSU"):
            yield kind, first, place - 1
            kind = None
        if kind is None:
            kind, first = name, place
        if kind is not None and prefix in "ELSU":
            yield kind, first, place
            kind = None


def from_spans(text: str, spans: Sequence[Any]) -> list[Record]:
    """Spans are {start, end, label} or [start, end, label]. White space at their ends is left out."""
    entities = []
    for span in spans:
        try:
            start, end, label = span if isinstance(span, list) else (span["start"], span["end"], span["label"])
            start, end = int(start), int(end)
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{span!r:.80} is not a span: give its start, end and label.") from None
        if not (0 <= start < end <= len(text) and (part := text[start:end]).strip()):
            raise ValueError(f"the span {start} to {end} holds no word of a text of {len(text)} characters.")
        if isinstance(span, dict) and str(span.get("text") or part).split() != part.split():
            raise ValueError(
                f"the span {start} to {end} holds {part[:40]!r}, and not its own text {span['text']!r:.40}."
            )
        start += len(part) - len(part.lstrip())
        entities.append(entity(text, str(label), start, start + len(part.strip())))
    entities.sort(key=lambda one: one["start"])
    for first, second in pairwise(entities):
        if second["start"] < first["end"]:
            raise ValueError(f"the spans {first['text']!r} and {second['text']!r} overlap, and a word takes one tag.")
    return entities
