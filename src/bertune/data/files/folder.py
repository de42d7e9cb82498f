"""A folder with one subfolder a class, and one file a text."""

from collections.abc import Collection, Iterator
from pathlib import Path

from bertune.config import FileOptions
from bertune.data.files.decoding import TextFile
from bertune.data.files.store import store_rows
from bertune.data.files.table import MAX_CELL, MB, Table
from bertune.errors import UserError

SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}
TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".arrow"}
_LAYOUT = "A folder of data holds one subfolder a class, with one file a text. For a table, name its file."


def read_folder(origin: str, path: Path, options: FileOptions, classes: Collection[str] | None) -> Table:
    entries = _visible(path)
    folders = [one for one in entries if one.is_dir() and (classes is None or one.name in classes)]
    if not folders:
        raise UserError(f"{origin} has no subfolders to read. {_LAYOUT}")

    def rows() -> Iterator[dict[str, str]]:
        for folder in folders:
            for file in _visible(folder):
                name = str(Path(origin, folder.name, file.name))
                if not file.is_file() or file.suffix.lower() in TABLE_SUFFIXES:
                    raise UserError(f"{name} is not a text file. {_LAYOUT}")
                yield {"text": _read_text(TextFile.at(name, file, options.encoding)), "label": folder.name}

    cells, numbers = store_rows(origin, enumerate(rows(), 1))
    form = "one subfolder a class, files counted in order of name"
    if others := len(entries) - len(folders):
        form += f", {others:,} other {'entry' if others == 1 else 'entries'} not read"
    return Table(origin, cells, numbers, form)


def _visible(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir(), key=lambda one: one.name)
    return [one for one in entries if not one.name.startswith(".") and one.name.lower() not in SYSTEM_FILES]


def _read_text(file: TextFile) -> str:
    lines, size = [], 0
    for line in file.lines(MB):
        lines.append(line)
        size += len(line)
        if size > MAX_CELL:
            raise UserError(f"{file.origin} is longer than {MAX_CELL // MB} MB, the limit for one text.")
    return "".join(lines).removesuffix("\n")
