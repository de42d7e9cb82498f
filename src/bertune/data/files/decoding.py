"""From a file, gzipped or not, to its text."""

import codecs
import gzip
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from bertune.data.files.table import MAX_FILE, MB, check_size, setting
from bertune.errors import UserError

# In order of preference. Offered every encoding, the library takes Western text for Czech or Chinese.
ENCODINGS = {"utf_8": "UTF-8", "utf_32": "UTF-32", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
MAX_CHAOS = 0.2  # the library's own measure, and its default bound
_REMEDY = f"Save it as UTF-8, or set {setting('encoding')} to its encoding, such as cp1251 or utf-16-le."


def find_encoding(origin: str, sample: bytes) -> str:
    # Valid Unicode must not be passed over because a review holds odd characters or mentions a charset.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=list(ENCODINGS), threshold=math.inf, preemptive_behaviour=False
    )
    found = {match.encoding for match in matches if match.encoding != "cp1252" or match.chaos < MAX_CHAOS}
    if not found:
        raise UserError(f"{origin} is not text in UTF-8, UTF-16 or Windows-1252. {_REMEDY}")
    return min(found, key=list(ENCODINGS).index)


@dataclass(frozen=True)
class TextFile:
    origin: str
    path: Path
    encoding: str

    @classmethod
    def at(cls, origin: str, path: Path, encoding: str | None) -> "TextFile":
        if encoding is None:
            return cls(origin, path, find_encoding(origin, _sample(origin, path)))
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise UserError(f"{encoding!r} is not an encoding. Try utf-8, utf-16 or cp1252.") from None
        return cls(origin, path, codecs.lookup(encoding).name)

    @property
    def encoding_name(self) -> str:
        return ENCODINGS.get(self.encoding.replace("-", "_"), self.encoding)

    def lines(self, longest: int) -> Iterator[str]:
        """Lines ending in a plain newline; one over `longest` comes in pieces. U+0085 ends no line."""
        number, size = 1, 0
        with io.TextIOWrapper(_open(self.path), self.encoding) as text:
            try:
                while line := text.readline(longest):
                    if not size and line.count("\0") > len(line) / 4:  # binary, or unmarked UTF-16
                        raise UserError(f"{self.origin} is not text in {self.encoding_name}. {_REMEDY}")
                    size += len(line)
                    check_size(self.origin, size, MAX_FILE)
                    number += line[-1] == "\n"
                    yield line.lstrip("\ufeff")  # files joined end to end have a mark in the middle too
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):  # decoding runs ahead of the lines given out
                    number += error.object[: error.start].count(b"\n")
                raise UserError(f"{self.origin}, row {number} is not valid {self.encoding_name}. {_REMEDY}") from error


def _open(path: Path) -> gzip.GzipFile | io.BufferedReader:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(path) if zipped else path.open("rb")


def _sample(origin: str, path: Path) -> bytes:
    """The first block that says anything about the encoding, which ASCII does not."""
    with _open(path) as file:
        while (block := bytearray(file.read(MB))) and block.isascii():
            check_size(origin, file.tell(), MAX_FILE)
        # Two ASCII bytes end a character in each of the encodings.
        while not block[-2:].isascii() and len(block) < 2 * MB and (more := file.read(4)):
            block += more
    return bytes(block)
