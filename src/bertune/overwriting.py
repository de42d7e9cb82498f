"""The one rule on replacing files: only what bertune wrote, and nobody has changed since, is replaced."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bertune.errors import UserError
from bertune.storage import cache_folder, replacing


def check_replaceable(path: Path, force: bool = False) -> None:
    """Refuse to write at `path` if that would lose somebody's work. Call it before any slow work."""
    if force or not path.exists() or _is_empty(path):
        return
    with suppress(OSError):
        if _record_of(path).read_text() == _checksum(path):
            return
    raise UserError(
        f"{path} exists, and bertune did not write it or it has been changed since. "
        "Choose another name, or add --force to replace it."
    )


@contextmanager
def writing(path: Path, force: bool = False) -> Iterator[Path]:
    """Like `storage.replacing`, for a file or folder that a user may have made or edited."""
    check_replaceable(path, force)
    with replacing(path) as draft:
        yield draft
        checksum = _checksum(draft)
        check_replaceable(path, force)  # it may have been edited in the meantime
    with suppress(OSError), replacing(_record_of(path)) as record:  # without a record, the next write needs --force
        record.write_text(checksum)


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else path.is_file() and not path.stat().st_size


def _record_of(path: Path) -> Path:
    """Where the checksum of what bertune last wrote at `path` is kept."""
    return cache_folder() / "written" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()


def _checksum(path: Path) -> str:
    if path.is_dir():
        entries = [(entry.name, _checksum(entry)) for entry in sorted(path.iterdir())]
        return hashlib.sha256(repr(entries).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
