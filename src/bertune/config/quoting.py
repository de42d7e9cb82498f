"""Quoting the values that Hydra's grammar would refuse, such as `data.train=Prüfung (1).csv`."""

import re
from collections.abc import Iterator
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_PATHS = ("model.name", "model.extra_tokens", "data.source", "data.train", "data.validation", "data.test")
_KEY = r"[+~]*[A-Za-z_][A-Za-z0-9_./@-]*"
_CONTAINER = re.compile(r"(\[)(.*)(\])|(\{)(.*)(\})|((?:choice|sort|shuffle|tag)\()(.*)(\))", re.DOTALL)
# A quote opens a string only at the start of an item, so the apostrophe in `Ann's.csv` is an ordinary character.
_TOKEN = re.compile(r"""(?:^|(?<=[,\[{(:]))\s*(?:'(?:\\.|[^'])*'|"(?:\\.|[^"])*")|\\.|.""", re.DOTALL)


def split_overrides(line: str) -> list[str]:
    """The overrides in one string. A space ends a value only if another override follows."""
    return [part for part in re.split(rf"\s+(?={_KEY}=|~\w|--config-(?:dir|name)=)", line.strip()) if part]


def quoted(argument: str) -> str:
    """Quote an override's value if Hydra could not read it. Lists and sweeps keep their structure."""
    key, equals, value = argument.partition("=")
    if not equals or not re.fullmatch(_KEY, key):
        return argument
    if key.lstrip("+") in _PATHS and re.search(r"[,\[\]{}]", value) and _exists(value):  # a file, not a list
        return f"{key}={as_string(value)}"
    return argument if _is_readable(value) else f"{key}={','.join(map(_quoted_item, _items(value)))}"


def _quoted_item(item: str) -> str:
    if _is_readable(item):
        return item
    if container := _CONTAINER.fullmatch(item):
        opening, inside, closing = (part for part in container.groups() if part is not None)
        quote = _quoted_entry if opening == "{" else _quoted_item
        if _is_readable(rebuilt := opening + ",".join(map(quote, _items(inside))) + closing):
            return rebuilt
    return as_string(item)


def _quoted_entry(entry: str) -> str:
    key, colon, value = entry.partition(":")
    return key + colon + _quoted_item(value.strip())


def _items(value: str) -> Iterator[str]:
    """Split at the commas that are outside of brackets and quotes."""
    depth = start = 0
    for token in _TOKEN.finditer(value):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth = max(0, depth - 1)
        elif token[0] == "," and depth == 0:
            yield value[start : token.start()].strip()
            start = token.end()
    yield value[start:].strip()


def as_string(text: str) -> str:
    """`text` as a quoted string in Hydra's grammar."""
    if text.startswith("~/"):  # a shell does not expand it after `key=`, and Hydra would make a folder named ~
        text = f"{Path.home()}{text[1:]}"
    return QuotedString(text, Quote.single).with_quotes()


def _is_readable(value: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([f"key={value}"])
    except HydraException:
        return False
    return True


def _exists(path: str) -> bool:
    try:
        return Path(path).expanduser().exists()
    except (OSError, RuntimeError):  # too long for a name, or ~ names no user
        return False
