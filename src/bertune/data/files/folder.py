"""A folder with one file a text: in one subfolder a class, or loose and unlabelled."""

from collections.abc import Collection, Iterator
from pathlib import Path

from bertune.config import FileOptions
from bertune.data.files.decoding import TextFile
from bertune.data.files.store import store_rows
from bertune.data.files.table import MAX_CELL, MB, Table
from bertune.errors import UserError, counted

SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}
TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".arrow"}
_LAYOUT = "A folder of data holds one file a text, in one subfolder a class if labelled. For a table, name its file."


def read_folder(origin: str, path: Path, options: FileOptions, classes: Collection[str] | None) -> Table:
    entries = _visible(path)
    folders = [one for one in entries if one.is_dir() and (classes is None or one.name in classes)]
    if entries and classes is None and all(map(_is_document, entries)):
        return _read_documents(origin, entries, options)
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
        form += f", {counted(others, 'other entry', 'other entries')} not read"
    return Table(origin, cells, numbers, form)


def _is_document(path: Path) -> bool:
    """A train.txt or a test.txt is a whole split."""
    return path.is_file() and path.suffix.lower() in (".txt", ".md") and path.stem.lower() not in ("train", "test")


def _read_documents(origin: str, files: list[Path], options: FileOptions) -> Table:
    texts = (TextFile.at(str(Path(origin, file.name)), file, options.encoding) for file in files)
    rows = ({"id": file.path.name, "text": _read_text(file)} for file in texts)
    return Table(origin, *store_rows(origin, enumerate(rows, 1)), "one file a text, counted in order of name")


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
