"""Detecting a file's format, and calling that format's reader."""

import gzip
import re
import zlib
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from pathlib import Path

from bertune.config.schema import FileOptions
from bertune.data.files.conll import CONLL_SUFFIXES, looks_like_conll, read_conll
from bertune.data.files.decoding import TextFile
from bertune.data.files.delimited import read_delimited
from bertune.data.files.folder import read_folder
from bertune.data.files.json_rows import read_json
from bertune.data.files.table import MAX_FILE, Table, check_size
from bertune.errors import UserError, first_line

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as xlsx or CSV",
    b"%PDF": "a PDF. Save its table as xlsx or CSV",
    b"\xfd7zX": "packed with xz. Unpack it first",
    b"BZh9": "packed with bzip2. Unpack it first",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it first",
}


def read_table(
    path: str | Path, options: FileOptions, *, classes: Collection[str] | None = None, origin: str | None = None
) -> Table:
    """Read a file, or a folder with one subfolder per class. `classes` picks some of the subfolders."""
    origin, path = origin or str(path), Path(path).expanduser()
    try:
        if path.is_dir():
            return read_folder(origin, path, options, classes)
        if not path.exists():
            raise UserError(f"{origin} does not exist.")
        if not path.is_file():
            raise UserError(f"{origin} is a pipe or a device. Save the data to a file first.")
        return _read_file(origin, path, options)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{origin} is damaged or cut short: {first_line(error)}.") from error
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or origin}: {error.strerror or first_line(error)}.") from error


def _read_file(origin: str, path: Path, options: FileOptions) -> Table:
    check_size(origin, path.stat().st_size, MAX_FILE)
    with path.open("rb") as file:
        signature = file.read(4)
    # These two are imported on demand, as each library takes longer to load than a small CSV to read.
    if signature == b"PAR1":
        from bertune.data.files.parquet import read_parquet

        return read_parquet(origin, path)
    if signature == b"PK\x03\x04":
        from bertune.data.files.workbook import read_workbook

        return read_workbook(origin, path, options)
    if signature in _UNREADABLE:
        raise UserError(f"{origin} is {_UNREADABLE[signature]}.")

    text = TextFile.at(origin, path, options.encoding)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    head = list(islice(text.lines(200), 50))
    if suffix in JSON_SUFFIXES or (options.delimiter is None and _JSON_START.match("".join(head[:5]))):
        table = read_json(text)
    elif suffix in CONLL_SUFFIXES or (options.delimiter is None and looks_like_conll(head)):
        table = read_conll(text, head)
    else:
        table = read_delimited(text, suffix, options)
    return replace(table, notes=(*text.notes, *table.notes))
