"""Entities, from tags on words or from spans of characters as people store them."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypeGuard

import numpy as np

from bertune.core.records import Record
from bertune.data.files.conll import TAG
from bertune.data.labels import label_key, tidy
from bertune.data.lists import is_written_list, parse_list
from bertune.data.rows import Rows, list_rows
from bertune.data.words import Words, is_inside_word
from bertune.errors import UserError, counted
from bertune.tasks.labels.offsets import Span, detect_convention

MAX_IN_WORDS = 0.05  # if more of the training spans start or end inside a word, the model tags parts of words
MAX_MISALIGNED = 0.1  # a file is refused if more of its spans run from inside one word into another


def make_entity(text: str, label: str, start: int, end: int) -> Record:
    return {"label": label, "start": int(start), "end": int(end), "text": text[start:end]}


def decode_tags(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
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


def _from_tags(text: str, tags: Sequence[object], numbered: Sequence[str]) -> list[Record]:
    """`numbered` are the tags that integers stand for."""
    words = (text if isinstance(text, Words) else Words.join(text.split(" "))).spans
    if len(tags) != len(words):
        raise ValueError(f"there are {len(tags)} tags for {len(words)} words.")
    spelled = {tag: _spell_tag(tidy(tag), numbered) for tag in dict.fromkeys(tags)}
    # So that I-per continues an entity that B-PER began.
    keys = {tag: spelling[:2] + label_key(spelling[2:]) for tag, spelling in spelled.items()}
    return [
        make_entity(text, spelled[tags[first]][2:], words[first, 0], words[last, 1])
        for _, first, last in decode_tags([keys[tag] for tag in tags])
    ]


def _spell_tag(given: str, numbered: Sequence[str]) -> str:
    tag = numbered[int(given)] if given.isdecimal() and int(given) < len(numbered) else given
    if not TAG.fullmatch(tag := tag[:1].upper() + tag[1:]):
        hint = " Say what the integers stand for, with data.labels=[O,B-PER,...]." if given.isdecimal() else ""
        raise ValueError(f"{given!r} is not a tag such as O, B-PER or I-PER.{hint}")
    return tag


def _from_spans(text: str, spans: Sequence[Span]) -> list[Record]:
    """Check the spans, and trim the white space at their ends."""
    entities = []
    for span in spans:
        start, end = span.start, span.end
        if not (0 <= start < end <= len(text) and (part := text[start:end]).strip()):
            raise ValueError(f"the span {start} to {end} holds no word of a text of {len(text)} characters.")
        if not span.holds_its_text(text):
            raise ValueError(f"the span {start} to {end} holds {part[:40]!r}, and not its own text {span.text!r:.40}.")
        start += len(part) - len(part.lstrip())
        entities.append(make_entity(text, span.label, start, start + len(part.strip())))
    entities.sort(key=lambda entity: entity["start"])
    for first, second in pairwise(entities):
        if second["start"] < first["end"]:
            raise ValueError(f"the spans {first['text']!r} and {second['text']!r} overlap, and a word takes one tag.")
    return entities


def _tags_or_spans(label: object) -> Sequence[object]:
    if isinstance(label, str):
        label = parse_list(label) if is_written_list(label) else label
        if isinstance(label, list) and len(label) == 1 and isinstance(label[0], str):  # as in [B-PER O]
            label = label[0]
    if isinstance(label, str):
        return re.findall(r"[^\s,;|]+", label)
    if not isinstance(label, list | tuple | np.ndarray):
        raise ValueError(f"the label {label!r:.80} is neither a list of tags nor one of spans.")
    return list(map(Span.of, label)) if any(isinstance(item, dict | list | tuple) for item in label) else list(label)


def _are_spans(label: Sequence[object]) -> TypeGuard[list[Span]]:
    return not label or isinstance(label[0], Span)


class Annotations:
    """The entities of a table's usable rows, with their types as the table spells them."""

    def __init__(self, rows: Rows, numbered_tags: Sequence[str]) -> None:
        self._origin, texts = rows.table.origin, [text for (text,) in rows.usable_texts]
        labels = rows.convert_labels(_tags_or_spans)
        with_spans = [(text, label) for text, label in zip(texts, labels, strict=True) if _are_spans(label)]
        self.convention = detect_convention(with_spans)
        self.moved: list[int] = []  # a row number for each span whose offsets were converted
        self.in_words: list[int] = []  # a row number for each span that starts or ends inside a word
        self._misaligned: list[tuple[int, Span, str]] = []

        def read(number: int, text: str, label: Sequence[object]) -> list[Record]:
            if _are_spans(label):
                return self._read_spans(number, text, label)
            return _from_tags(text, label, numbered_tags)

        self.entities: list[list[Record]] = rows.convert(read, rows.usable_numbers, texts, labels)
        self.types = [entity["label"] for row in self.entities for entity in row]
        if len(self._misaligned) > MAX_MISALIGNED * len(self.types):
            number, span, part = self._misaligned[0]
            raise UserError(
                f"{rows.table.origin}, row {number}: the span {span.start} to {span.end} holds {part[:40]!r}, and "
                f"{len(self._misaligned):,} of the {len(self.types):,} spans miss their words like that. "
                "Were the texts changed after they were labelled? "
                "Offsets must count the characters of the text as the file has it."
            )

    @property
    def whole_words(self) -> bool:
        """Whether nearly all the entities are made of whole words."""
        return len(self.in_words) - len(self._misaligned) <= MAX_IN_WORDS * len(self.types)

    def _read_spans(self, number: int, text: str, given: list[Span]) -> list[Record]:
        spans = self.convention.convert(text, given)
        entities = _from_spans(text, spans)
        self.moved += [number for old, new in zip(given, spans, strict=True) if old != new]
        for span in spans:
            part = text[span.start : span.end]
            if is_inside_word(text, span.start) or is_inside_word(text, span.end):
                self.in_words.append(number)
                # Part of one word may be meant, as in "Parisian". Parts of two words are a sign of shifted offsets.
                if span.ends_off_boundary(text) == 2 and part.split() != [part]:
                    self._misaligned.append((number, span, part))
        return entities

    def notes(self, whole_words: bool) -> list[str]:
        """`whole_words` is whether the model tags words, rather than parts of them."""
        origin, notes = self._origin, []
        if self.moved:
            notes.append(
                f"{origin}: moved {counted(len(self.moved), 'span')} ({list_rows(sorted(set(self.moved)))}). "
                f"They fit their words only if the file's offsets {self.convention.description}."
            )
        if self.in_words:
            spans = counted(len(self.in_words), "span starts or ends", "spans start or end")
            outcome = "so the model tags parts of words too"
            if whole_words:
                outcome = "and the model, which tags whole words, cannot match that. Check the offsets"
            notes.append(f"{origin}: {spans} inside a word ({list_rows(sorted(set(self.in_words)))}), {outcome}.")
        return notes
