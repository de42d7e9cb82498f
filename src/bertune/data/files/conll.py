"""CoNLL columns: one word per line with its tag last, and an empty line after each sentence."""

import re
from collections.abc import Iterator, Sequence
from itertools import batched, groupby

import numpy as np
import pyarrow as pa

from bertune.data.files.decoding import TextFile
from bertune.data.files.store import store_batches
from bertune.data.files.table import MAX_ROW, Table
from bertune.errors import UserError

CONLL_SUFFIXES = {".conll", ".iob", ".iob2", ".bio"}
TAG = re.compile(r"O|[BIESLU]-\S+")
_SCHEMA = pa.schema({"tokens": pa.list_(pa.string()), "tags": pa.list_(pa.string())})


def _fields(line: str) -> list[str]:
    """A line's fields. `str.split` would lose a word that is a no-break space, and cut one that lies between tabs."""
    parts = line.rstrip(" \t\n").split("\t") if re.search(r"\S *\t.*\S", line) else re.split(r"[ \t\n]", line)
    return [field for part in parts if (field := part.strip(" "))]


def _is_comment(fields: Sequence[str]) -> bool:
    return fields[0] == "-DOCSTART-" or (
        fields[0].startswith("#") and len(fields) > 1 and (fields[2:3] == ["="] or not TAG.fullmatch(fields[-1]))
    )


def _word_lines(head: Sequence[str]) -> list[list[str]]:
    return [fields for line in head if (fields := _fields(line)) and not _is_comment(fields)]


def looks_like_conll(head: Sequence[str]) -> bool:
    lines = _word_lines(head)
    tags = [fields[-1] for fields in lines if 1 < len(fields) <= 10 and TAG.fullmatch(fields[-1])]
    return len(tags) > 0.9 * len(lines)


def read_conll(file: TextFile, head: Sequence[str]) -> Table:
    numbers = []
    numbered = all(len(fields) > 2 and fields[0].isdecimal() for fields in _word_lines(head))
    word_column = 1 if numbered else 0

    def sentences() -> Iterator[dict[str, list[str] | None]]:
        lines = enumerate(map(_fields, file.lines(MAX_ROW)), 1)
        for filled, group in groupby(lines, lambda line: bool(line[1]) and not _is_comment(line[1])):
            if not filled:
                continue
            words = [(number, fields[word_column:] or fields) for number, fields in group]
            tagged = any(len(fields) > 1 for _, fields in words)
            for number, fields in words:
                if tagged and (len(fields) < 2 or not TAG.fullmatch(fields[-1])):
                    raise UserError(
                        f"{file.origin}, line {number}: expected a word first and a tag such as O or B-PER last, "
                        f"but found {' '.join(fields)[:60]!r}."
                    )
            numbers.append(words[0][0])
            yield {
                "tokens": [line[0] for _, line in words],
                "tags": [line[-1] for _, line in words] if tagged else None,
            }

    batches = (pa.RecordBatch.from_pylist(list(part), _SCHEMA) for part in batched(sentences(), 1000))
    return Table(file.origin, store_batches(file.origin, batches), np.array(numbers), f"CoNLL, {file.encoding_name}")
