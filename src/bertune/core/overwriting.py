"""Protecting users' files: bertune replaces or deletes a file only if it wrote it and nobody has changed it since.

Each file's checksum is recorded as it is written. A run or a sweep keeps the checksums in its own folder, so that they
move with it. Those of other outputs are in the cache. A file without a matching checksum is called foreign here.
"""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from bertune.core import terminal
from bertune.core.storage import cache_folder, files_of, remove, replacing
from bertune.errors import UserError

CHECKSUMS_FOLDER = ".bertune-checksums"  # in a run's or a sweep's folder
FILE_MANAGER_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")  # they appear when a folder is merely looked at


def check_replaceable(path: Path, force: bool = False) -> None:
    """Refuse to write at `path` if that would lose somebody's work. Call it before any slow work."""
    if not force and (file := _first_foreign_file(path)):
        raise UserError(
            f"{_reason(file, path)} Move it away, write somewhere else, "
            "or add --force (in Python, force=True) to replace it."
        )


def check_not_data(outputs: Iterable[Path], data: Iterable[str | None]) -> None:
    """Refuse, even with --force, to write at a path that is or holds one of the `data` files, under any name."""
    sources = [os.path.expanduser(name) for name in data if name]  # noqa: PTH111 - Path raises for an unknown user
    for file, source in itertools.product([file for output in outputs for file in files_of(output)], sources):
        with suppress(OSError):  # the source may be a Hub id
            if file.samefile(source):
                raise UserError(
                    f"{file} is data to be read, and the results would replace it. "
                    "Rename it, or choose another folder for the results."
                )


@contextmanager
def writing(path: Path, force: bool = False) -> Iterator[Path]:
    """Like `storage.replacing`, for a file or folder that a user may have made or edited."""
    check_replaceable(path, force)
    with _recorded(path) as draft:
        yield draft
        check_replaceable(path, force)  # it may have been edited in the meantime


@contextmanager
def writing_in_training(path: Path) -> Iterator[Path]:
    """Like `writing`, but a foreign file is renamed instead of refused, since stopping would waste the training."""
    with _recorded(path) as draft:
        yield draft
        if file := _first_foreign_file(path):
            names = (path.with_stem(f"{path.stem}-edited-{number}") for number in itertools.count(1))
            kept = path.rename(next(name for name in names if not os.path.lexists(name)))
            terminal.note(f"{_reason(file, path)} {path.name} is kept as {kept.name}.")


def may_replace(path: Path) -> bool:
    """Whether `path` is safe to replace or delete. If it is not, the user is told that it stays."""
    if file := _first_foreign_file(path):
        terminal.note(f"{_reason(file, path)} {path.name} is left as it is.")
    return file is None


def remove_if_ours(path: Path) -> bool:
    if removable := may_replace(path):
        remove(path)
    return removable


def adopt(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """If there is no record of `path`, as in an older run, record the files that `is_ours` recognises."""
    files = files_of(path)
    if not any(map(_recorded_checksums, files)):
        for file in files:
            if _is_regular(file) and is_ours(file):
                _record(file, _checksum(file))


def claim(path: Path, force: bool) -> None:
    """Check early for a later write. With `force`, record the present content so that the write may replace it."""
    check_replaceable(path, force)
    if force and _first_foreign_file(path):
        if all(map(_is_regular, files_of(path))):
            for file in files_of(path):
                _record(file, _checksum(file))
        else:
            raise UserError(f"{path} is or holds a link, which even --force does not replace. Move it away.")


@contextmanager
def _recorded(path: Path) -> Iterator[Path]:
    """`storage.replacing`, with the new files' checksums recorded."""
    with replacing(path) as draft:
        yield draft
        checksums = {path / file.relative_to(draft): _checksum(file) for file in files_of(draft)}
        for file, checksum in checksums.items():
            _record(file, checksum, mode="a")  # until the swap is done, a kill may leave either version
    for file, checksum in checksums.items():
        _record(file, checksum)


def _first_foreign_file(path: Path) -> Path | None:
    """A file at or below `path` whose content would be lost with it."""

    def is_foreign(file: Path) -> bool:
        if not _is_regular(file) or _is_nested(file, path):
            return True
        if file.name in FILE_MANAGER_FILES or (file == path and file.stat().st_size == 0):
            return False
        recorded = _recorded_checksums(file)
        return not recorded or _checksum(file) not in recorded

    return next(filter(is_foreign, files_of(path)), None)


def _is_nested(file: Path, path: Path) -> bool:
    """bertune writes flat folders, so a user added any subfolder, even an export in `model/onnx`."""
    return path not in (file, file.parent)


def _reason(file: Path, path: Path) -> str:
    if _is_nested(file, path):
        return f"{file} has been added to {path}."
    if _recorded_checksums(file):
        return f"{file} has been changed since bertune wrote it."
    return f"{file} exists, and bertune has no record of writing it."


def _is_regular(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, xxhash.xxh3_128).hexdigest()


def _record_places(file: Path) -> list[Path]:
    """Where the record of `file` may be, the nearest place first."""
    file = file.parent.resolve() / file.name
    keys = [
        (folder / CHECKSUMS_FOLDER, file.relative_to(folder))
        for folder in file.parents[:2]
        if (folder / CHECKSUMS_FOLDER).is_dir()
    ]
    keys.append((cache_folder() / "written", file))
    return [folder / xxhash.xxh3_128_hexdigest(os.fsencode(key.as_posix())) for folder, key in keys]


def _recorded_checksums(file: Path) -> set[str]:
    checksums: set[str] = set()
    for place in _record_places(file):
        with suppress(OSError):
            checksums.update(place.read_text(errors="replace").split())
    return checksums


def _record(file: Path, checksum: str, mode: str = "w") -> None:
    place = _record_places(file)[0]
    with suppress(OSError):  # without a record, the next write needs --force
        place.parent.mkdir(parents=True, exist_ok=True)
        with place.open(mode) as record:
            record.write(f"{checksum}\n")
