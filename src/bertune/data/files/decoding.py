"""Reading a text file's lines: unpacking gzip, and detecting the encoding."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import chardet

from bertune.data.files.table import MAX_FILE, MB, check_size, setting
from bertune.errors import UserError

BOM = "\ufeff"
SAMPLE_BYTES = 200_000
LOW_CONFIDENCE = 0.1  # chardet stays below this when it has only a word or two to go by
WESTERN_ODDS = 2.5  # then another code page must fit this many times better than Windows-1252
_CERTAIN = {"utf-8", "utf-8-sig", "utf-16", "utf-32"}  # valid UTF-8 is no accident, and the others start with a BOM
_REMEDY = f"Save it as UTF-8, or set {setting('encoding')} to its encoding, such as cp1252 or utf-16-le."


@dataclass(frozen=True)
class TextFile:
    origin: str
    path: Path
    encoding: str
    notes: tuple[str, ...] = ()  # has a note for the user if the encoding is a guess

    @classmethod
    def at(cls, origin: str, path: Path, encoding: str | None) -> "TextFile":
        """The file in the given encoding, or in a detected one if that is None."""
        if encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), encoding)
            except LookupError:
                raise UserError(f"{encoding!r} is not an encoding. Try utf-8, utf-16 or cp1252.") from None
            return cls(origin, path, codecs.lookup(encoding).name)
        sample = _sample(origin, path)
        encoding = _guess_encoding(sample)
        if encoding in _CERTAIN:
            return cls(origin, path, encoding)
        excerpt = re.search(r".{0,20}[^\x00-\x7f].{0,20}", sample.decode(encoding, "replace"))
        reading = f", which gives {excerpt[0].strip()!r}" if excerpt else ""
        note = (
            f"{origin} is not UTF-8. Its encoding was guessed to be {_display_name(encoding)}{reading}. "
            f"If that is wrong, set {setting('encoding')}."
        )
        return cls(origin, path, encoding, (note,))

    @property
    def encoding_name(self) -> str:
        return _display_name(self.encoding)

    def lines(self, longest: int) -> Iterator[str]:
        """Lines that end in a plain newline. A line of more than `longest` characters comes in pieces."""
        return (line.lstrip(BOM) for line in self._read(longest, None))  # concatenated files have several BOMs

    def raw_lines(self, longest: int) -> Iterator[str]:
        """Like `lines`, but each keeps its own line end, and only the file's first BOM is dropped."""
        lines = self._read(longest, "")
        if first := next(lines, "").lstrip(BOM):
            yield first
        yield from lines

    def _read(self, longest: int, newline: str | None) -> Iterator[str]:
        number, size = 1, 0
        with io.TextIOWrapper(_open(self.path), self.encoding, newline=newline) as text:
            try:
                while line := text.readline(longest):
                    if not size and line.count("\0") > len(line) / 4:  # binary, or unmarked UTF-16
                        raise UserError(f"{self.origin} is not text in {self.encoding_name}. {_REMEDY}")
                    size += len(line)
                    check_size(self.origin, size, MAX_FILE)
                    number += line[-1] in "\r\n"
                    yield line
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):  # decoding runs ahead of the lines given out
                    number += error.object[: error.start].count(b"\n")
                raise UserError(f"{self.origin}, row {number} is not valid {self.encoding_name}. {_REMEDY}") from error


def _guess_encoding(sample: bytes) -> str:
    """The likeliest encoding, or UTF-8 if none fits. A row that is not valid UTF-8 is then refused by its number."""
    valid = [line.decode(errors="ignore").encode() == line for line in sample.splitlines() if not line.isascii()]
    if b"\0" not in sample and sum(valid) >= len(valid) / 2:  # a few bad rows must not garble all the others
        return "utf-8"
    # DOS, Mac and ISO code pages are excluded, because chardet picks them for some English files from Windows.
    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=["euc_kr", "tis-620"],  # Windows' code pages extend them
        max_bytes=SAMPLE_BYTES,
        compat_names=False,
        no_match_encoding=None,
    )
    confidences = {guess["encoding"]: guess["confidence"] for guess in guesses}
    best = guesses[0]["encoding"]
    # A lone "naïve" fits several code pages about equally badly, and Windows-1252 is by far the commonest.
    if confidences[best] < min(LOW_CONFIDENCE, WESTERN_ODDS * confidences.get("cp1252", 0)):
        return "cp1252"
    return "utf-8" if best is None or best == "ascii" else best


def _display_name(encoding: str) -> str:
    return encoding.removesuffix("-sig").upper().replace("CP125", "Windows-125")


def _open(path: Path) -> gzip.GzipFile | io.BufferedReader:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(path) if zipped else path.open("rb")


def _sample(origin: str, path: Path) -> bytes:
    """The first lines that are not ASCII, wherever in the file they are. Other lines do not show the encoding."""
    sample = b""
    with _open(path) as file:
        while len(sample) <= SAMPLE_BYTES and (block := file.read(MB) + file.readline(MB)):
            check_size(origin, file.tell(), MAX_FILE)
            if b"\0" in block:  # as in UTF-16, which cannot be split into lines before it is decoded
                sample += block
            elif not block.isascii():
                sample += b"".join(line for line in block.splitlines(keepends=True) if not line.isascii())
    return sample
