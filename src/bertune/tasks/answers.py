"""The answers to a question, from the forms in which people store them."""

import re
from typing import Any

from bertune.core.records import Record
from bertune.data.labels import tidy
from bertune.data.lists import is_written_list, parse_list


def read_answers(label: Any, context: str) -> list[Record]:
    """Each answer's `text`, and its `start` in the context."""
    return [_locate(text, start, context) for text, start in _given(label, context)]


def has_moved(label: Any, context: str) -> bool:
    """Whether an answer is not where the file says that it is."""
    return any(start not in (None, _locate(text, start, context)["start"]) for text, start in _given(label, context))


def _parsed(cell: Any, context: str) -> Any:
    """A cell that looks like a list is one, unless the context has that very text, such as "[1]"."""
    return parse_list(cell) if isinstance(cell, str) and is_written_list(cell) and cell not in context else cell


def _given(label: Any, context: str) -> list[tuple[str, int | None]]:
    """From {text: [...], answer_start: [...]}, a list of {text, answer_start}, or an answer's text alone."""
    label = _parsed(label, context)
    try:
        if isinstance(label, dict) and isinstance(texts := _parsed(label["text"], context), list):
            starts = _parsed(label.get("answer_start"), "") or [None] * len(texts)
            label = [{"text": text, "start": start} for text, start in zip(texts, starts, strict=True)]
        answers = []
        for one in label if isinstance(label, list) else [label]:
            answer = one if isinstance(one, dict) else {"text": one}
            if tidy(answer["text"]):
                text, start = str(answer["text"]), tidy(answer.get("answer_start", answer.get("start")))
                indent = len(text) - len(text.lstrip())
                answers.append((text.strip(), int(start) + indent if start.isdecimal() else None))
    except (KeyError, TypeError) as error:
        raise ValueError(f"{label!r:.80} is not an answer: give its text, and perhaps its answer_start.") from error
    return answers


def _locate(text: str, start: int | None, context: str) -> Record:
    """Offsets drift when a file is edited, so the nearest occurrence counts. Without one, whole words come first."""
    if start is not None and context.startswith(text, start):
        return {"text": text, "start": start}
    pattern = r"\r?\n".join(map(re.escape, re.split(r"\r?\n", text)))
    if not (matches := list(re.finditer(f"(?=({pattern}))", context))):
        raise ValueError(f"the answer {text[:80]!r} does not occur in its context.")
    whole = re.search(rf"(?<!\w){pattern}(?!\w)", context)
    near = start if start is not None else whole.start() if whole else 0
    nearest = min(matches, key=lambda match: abs(match.start() - near))
    return {"text": nearest[1], "start": nearest.start()}
