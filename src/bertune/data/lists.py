"""Lists that a table holds as text, in the spellings that JSON, Python, pandas, NumPy, R and SQL give them."""

import ast
import json
import re
import warnings
from collections import deque
from contextlib import suppress

_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_CALL = r"(?:np\.\w+|array|list|set|frozenset|tensor|c|character)\("  # as in array([1, 2]), np.str_('a') or c("a")
_LIST = re.compile(rf"""\[.*\]|\{{.*\}}|{_CALL}.*\)|\(\s*(?:(?:["'(\[{{]|\d+\s*,|{_CALL}).*)?\)""", re.DOTALL)
# An item that starts with a quote or a bracket. The quotes in [rock 'n' roll] start none.
_NESTED_OR_QUOTED = re.compile(rf"""(?:^|,|\b(?:nan|None|\d+)\s)\s*(?:u?["']|[\[{{]|{_CALL})|^\s*\(|[\]}}]""")
_TOKEN = re.compile(
    rf"""(?P<setting>dtype=(?:{_QUOTED}|[\w.]+)|shape=\([\d, ]*\))
    |u?(?P<quoted>{_QUOTED})
    |(?P<open>{_CALL}|[\[({{])
    |(?P<close>[\])}}])
    |(?P<colon>(?<=["']):)
    |(?P<bare>[^\s,\[\](){{}}]+)""",
    re.VERBOSE | re.DOTALL,
)
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,17})", re.ASCII)
_NUMBERS = re.compile(r"(?:\s*(?:-?[\d.]+|True|False)(?!\S))*\s*")  # as NumPy prints them, without commas


def is_written_list(cell: str) -> bool:
    """Whether the cell looks like a list, or like a dict. A word in parentheses, such as "(other)", does not."""
    return _LIST.fullmatch(cell.strip()) is not None


def parse_list(cell: str) -> list[object] | dict[str, object]:
    """The value of a cell that `is_written_list`. Tuples, sets and arrays come back as lists.

    `ast.literal_eval` is not enough: it refuses array(...), and reads NumPy's ['a' 'b'] as ['ab'].
    """
    cell = cell.strip()
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    try:
        if cell[0] in "[{" and not _NESTED_OR_QUOTED.search(inside := cell[1:-1]):
            parts = inside.split() if _NUMBERS.fullmatch(inside) else inside.split(",")
            return [_unquoted_value(part.strip()) for part in parts if part.strip()]
        tokens = deque(token for token in _TOKEN.finditer(cell) if token.lastgroup != "setting")
        value = _pop_value(tokens)
        if tokens:
            raise ValueError("more follows its closing bracket")
    except (ValueError, SyntaxError, IndexError, TypeError, RecursionError) as error:
        reason = error if type(error) is ValueError else "its brackets or quotes do not match"
        raise ValueError(f"{cell[:80]!r} cannot be read as a list: {reason}.") from error
    return value if isinstance(value, list | dict) else [value]


def _pop_value(tokens: deque[re.Match[str]]) -> object:
    """Remove one value from the front of the tokens, and return it."""
    token = tokens.popleft()
    if token.lastgroup == "quoted":
        return _unquote(token["quoted"])
    if token.lastgroup == "bare":
        return _unquoted_value(token[0])
    if token.lastgroup != "open":
        raise SyntaxError
    items, is_dict = [], False
    while tokens[0].lastgroup != "close":
        if tokens[0].lastgroup == "colon":
            tokens.popleft()
            is_dict = True
        items.append(_pop_value(tokens))
    tokens.popleft()
    if is_dict:
        return dict(zip(items[::2], items[1::2], strict=False))
    if token[0] == "character(":  # R's empty vector, character(0)
        return []
    wraps_one_value = token[0] not in ("[", "(", "{", "c(") and len(items) == 1
    return items[0] if wraps_one_value else items


def _unquote(quoted: str) -> str:
    if "\\" not in quoted:
        return quoted[1:-1]
    with warnings.catch_warnings(action="ignore"):  # of escapes that Python does not know, and leaves as they are
        return ast.literal_eval(quoted)


def _unquoted_value(word: str) -> str | int | None:
    if word == "...":
        raise ValueError("it was shortened with '...' when printed. Save the table as JSON Lines or Parquet instead")
    if word in ("None", "nan", "null", "NULL"):
        return None
    return int(word) if _INTEGER.fullmatch(word) else word
