"""A folder with one file a text: in one subfolder a class, or loose and unlabelled."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from bertune.config.schema import FileOptions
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

    guesses: list[TextFile] = []

    def rows() -> Iterator[dict[str, str]]:
        for folder in folders:
            for file in _visible(folder):
                name = str(Path(origin, folder.name, file.name))
                if not file.is_file() or file.suffix.lower() in TABLE_SUFFIXES:
                    raise UserError(f"{name} is not a text file. {_LAYOUT}")
                yield {"text": _read_text(name, file, options, guesses), "label": folder.name}

    cells, numbers = store_rows(origin, enumerate(rows(), 1))
    form = "one subfolder a class, files counted in order of name"
    if others := len(entries) - len(folders):
        form += f", {counted(others, 'other entry', 'other entries')} not read"
    return Table(origin, cells, numbers, form, notes=_encoding_notes(origin, guesses))


def _is_document(path: Path) -> bool:
    """A train.txt or a test.txt is a whole split."""
    return path.is_file() and path.suffix.lower() in (".txt", ".md") and path.stem.lower() not in ("train", "test")


def _read_documents(origin: str, files: list[Path], options: FileOptions) -> Table:
    guesses: list[TextFile] = []
    rows = (
        {"id": file.name, "text": _read_text(str(Path(origin, file.name)), file, options, guesses)} for file in files
    )
    cells, numbers = store_rows(origin, enumerate(rows, 1))
    form = "one file a text, counted in order of name"
    return Table(origin, cells, numbers, form, notes=_encoding_notes(origin, guesses))


def _encoding_notes(origin: str, guesses: list[TextFile]) -> tuple[str, ...]:
    """One note for each encoding that was guessed, however many files have it."""
    counts = Counter(file.encoding for file in guesses)
    examples = {file.encoding: file.notes[0] for file in reversed(guesses)}
    return tuple(
        examples[encoding] + (f" {count:,} files in {origin} got this guess." if count > 1 else "")
        for encoding, count in counts.items()
    )


def _visible(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir(), key=lambda one: one.name)
    return [one for one in entries if not one.name.startswith(".") and one.name.lower() not in SYSTEM_FILES]


def _read_text(origin: str, path: Path, options: FileOptions, guesses: list[TextFile]) -> str:
    """The file's text. If its encoding is a guess, it is added to `guesses`."""
    file = TextFile.at(origin, path, options.encoding)
    if file.notes:
        guesses.append(file)
    lines, size = [], 0
    for line in file.lines(MB):
        lines.append(line)
        size += len(line)
        if size > MAX_CELL:
            raise UserError(f"{file.origin} is longer than {MAX_CELL // MB} MB, the limit for one text.")
    return "".join(lines).removesuffix("\n")
