"""A folder with one file per text: either in one subfolder per class, or all together and unlabelled."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from bertune.config.schema import FileOptions
from bertune.data.files.decoding import TextFile
from bertune.data.files.store import store_rows
from bertune.data.files.table import MAX_CELL, MB, Table
from bertune.errors import UserError, counted

SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}
TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".arrow"}
_LAYOUT = "A data folder holds one file per text, in one subfolder per class if labelled. For a table, name its file."


def read_folder(origin: str, path: Path, options: FileOptions, classes: Collection[str] | None) -> Table:
    entries = _visible(path)
    folders = [entry for entry in entries if entry.is_dir() and (classes is None or entry.name in classes)]
    if folders:
        files = [file for folder in folders for file in _visible(folder)]
        form = "one subfolder per class, files counted in order of name"
        if others := len(entries) - len(folders):
            form += f", {counted(others, 'other entry', 'other entries')} not read"
    elif entries and classes is None and all(map(_is_document, entries)):
        files, form = entries, "one file per text, counted in order of name"
    else:
        raise UserError(f"{origin} has no subfolders to read. {_LAYOUT}")
    guesses: defaultdict[str, list[str]] = defaultdict(list)  # the files' notes, by guessed encoding

    def rows() -> Iterator[dict[str, str]]:
        for file in files:
            name = str(Path(origin, file.relative_to(path)))
            if not file.is_file() or file.suffix.lower() in TABLE_SUFFIXES:
                raise UserError(f"{name} is not a text file. {_LAYOUT}")
            decoded = TextFile.at(name, file, options.encoding)
            guesses[decoded.encoding] += decoded.notes
            text = _read_text(decoded)
            yield {"text": text, "label": file.parent.name} if folders else {"id": file.name, "text": text}

    cells, numbers = store_rows(origin, enumerate(rows(), 1))
    summaries = (
        notes[0] + (f" {len(notes):,} files in {origin} got this guess." if len(notes) > 1 else "")
        for notes in filter(None, guesses.values())
    )
    return Table(origin, cells, numbers, form, notes=tuple(summaries))


def _is_document(path: Path) -> bool:
    """Whether the file holds one text. A train.txt or a test.txt holds a whole split instead."""
    return path.is_file() and path.suffix.lower() in (".txt", ".md") and path.stem.lower() not in ("train", "test")


def _visible(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in SYSTEM_FILES]


def _read_text(file: TextFile) -> str:
    lines, size = [], 0
    for line in file.lines(MB):
        lines.append(line)
        size += len(line)
        if size > MAX_CELL:
            raise UserError(f"{file.origin} is longer than {MAX_CELL // MB} MB, the limit for one text.")
    return "".join(lines).removesuffix("\n")
