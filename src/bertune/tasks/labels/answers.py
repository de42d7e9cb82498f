"""The answers to a question, from the forms in which people store them."""

import re
from collections.abc import Iterable

from bertune.core.records import Record
from bertune.data.labels import tidy
from bertune.data.lists import is_written_list, parse_list


def read_answers(label: object, context: str) -> list[Record]:
    """Each answer's `text`, and its `start` in the context."""
    return [_locate(text, start, context) for text, start in _written_answers(label, context)]


def has_moved(label: object, context: str) -> bool:
    """Whether an answer is not where the file says that it is."""
    answers = _written_answers(label, context)
    return any(start not in (None, _locate(text, start, context)["start"]) for text, start in answers)


def _parsed(cell: object, context: str) -> object:
    """Parse a cell that looks like a list, unless it occurs in the context, as a citation such as "[1]" may."""
    return parse_list(cell) if isinstance(cell, str) and is_written_list(cell) and cell not in context else cell


def _written_answers(label: object, context: str) -> list[tuple[str, int | None]]:
    """Each answer's text and start, from {text: [...], answer_start: [...]}, a list of dicts or a text."""
    label = _parsed(label, context)
    try:
        if isinstance(label, dict) and isinstance(texts := _parsed(label["text"], context), list):
            starts = _parsed(label.get("answer_start"), "") or [None] * len(texts)
            if not isinstance(starts, Iterable):
                raise TypeError("several texts need several starts")
            label = [{"text": text, "start": start} for text, start in zip(texts, starts, strict=True)]
        answers = []
        for item in label if isinstance(label, list) else [label]:
            answer = item if isinstance(item, dict) else {"text": item}
            if tidy(answer["text"]):
                text, start = str(answer["text"]), tidy(answer.get("answer_start", answer.get("start")))
                indent = len(text) - len(text.lstrip())
                answers.append((text.strip(), int(start) + indent if start.isdecimal() else None))
    except (KeyError, TypeError) as error:
        raise ValueError(f"{label!r:.80} is not an answer: give its text, and perhaps its answer_start.") from error
    return answers


def _locate(text: str, start: int | None, context: str) -> Record:
    """The occurrence nearest to `start`, since offsets drift when a file is edited. Without it, prefer whole words."""
    if start is not None and context.startswith(text, start):
        return {"text": text, "start": start}
    pattern = r"\r?\n".join(map(re.escape, re.split(r"\r?\n", text)))
    if not (matches := list(re.finditer(f"(?=({pattern}))", context))):
        raise ValueError(f"the answer {text[:80]!r} does not occur in its context.")
    whole = re.search(rf"(?<!\w){pattern}(?!\w)", context)
    near = start if start is not None else whole.start() if whole else 0
    nearest = min(matches, key=lambda match: abs(match.start() - near))
    return {"text": nearest[1], "start": nearest.start()}
