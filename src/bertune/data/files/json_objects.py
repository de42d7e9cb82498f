"""The objects in a JSON or JSON Lines file, parsed one at a time."""

import json
import re
from collections.abc import Iterator
from itertools import chain

import ijson

from bertune.core.records import Record
from bertune.data.files.decoding import TextFile
from bertune.data.files.table import MAX_ROW, too_long
from bertune.errors import UserError, first_line

# Python's json module writes NaN and half surrogate pairs, and people type tabs. ijson refuses or garbles them.
_NONSTANDARD = re.compile(r"NaN|Infinity|\\u[dD][89a-fA-F]|\S\s*\t")
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*+"|NaN|-?Infinity')


def json_objects(file: TextFile) -> Iterator[tuple[int | None, Record]]:
    """Each object, with its line number if it is alone on one line."""
    lines = ((number, line) for number, line in enumerate(file.lines(MAX_ROW), 1) if line.strip())
    if (first := next(lines, None)) is None:
        return
    try:
        _loads(first[1])
    except (ValueError, RecursionError):  # the first value does not end with its line
        yield from _streamed(file, "item" if first[1].lstrip().startswith("[") else "")
        return
    for number, line in chain([first], lines):
        if len(line) >= MAX_ROW:
            raise too_long(file.origin, number)
        try:
            value = _loads(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise UserError(f"{file.origin}, line {number} is not valid JSON: {reason}.") from error
        if isinstance(value, list):
            yield from ((None, _checked(file.origin, number, item)) for item in value)
        else:
            yield number, _checked(file.origin, number, value)


def _loads(line: str) -> object:
    return json.loads(line.rstrip().removesuffix(","), strict=False)  # not strict, for a tab typed inside a string


def _streamed(file: TextFile, prefix: str) -> Iterator[tuple[None, Record]]:
    """The objects at ijson's `prefix`, which is "item" for those in an array and "" for those at the top."""
    number = 0

    def pieces() -> Iterator[bytes]:
        nonlocal number
        starts_line = True
        for piece in file.lines(MAX_ROW):
            number += starts_line
            if starts_line and len(piece) < MAX_ROW and _NONSTANDARD.search(piece):
                piece = _STRING_OR_CONSTANT.sub(_standard_json, piece)
            starts_line = piece.endswith("\n")
            if piece:
                yield piece.encode(errors="replace")

    def events() -> Iterator[tuple[str, str, object]]:
        for path, event, value in ijson.parse(ijson.from_iter(pieces()), multiple_values=True):
            if prefix and not path and event not in ("start_array", "end_array"):  # `items` would skip it
                raise ValueError("there is more after the array")
            yield path, event, value

    try:
        for value in ijson.items(events(), prefix):
            # ijson gives Decimals, and its `use_float` option refuses integers of more than 64 bits.
            yield None, _checked(file.origin, number, json.loads(json.dumps(value, default=float)))
    except (ijson.JSONError, ValueError, RecursionError) as error:
        raise UserError(f"{file.origin}, line {number} is not valid JSON: {first_line(error).rstrip('.')}.") from error


def _standard_json(token: re.Match[str]) -> str:
    return json.dumps(_loads(token[0]), ensure_ascii=False) if token[0].startswith('"') else "null"


def _checked(origin: str, line: int, value: object) -> Record:
    if not isinstance(value, dict):
        found = json.dumps(value, ensure_ascii=False)[:30]
        raise UserError(f'{origin}, line {line}: expected an object such as {{"text": "..."}}, but found {found}.')
    return value
