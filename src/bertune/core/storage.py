"""Writing files so that a reader sees the old version or the whole new one, never a part."""

import json
import os
import platform
import re
import shutil
import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# A temporary name says which process on which machine made it: `.model.1234@89abcdef.partial`.
_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_TEMPORARY = re.compile(r"\.(?P<name>.+?)(\.(?P<pid>\d{1,9})(@(?P<host>[0-9a-f]{8}))?)?\.(?P<kind>partial|former)")
ABANDONED_AFTER_SECONDS = 24 * 3600


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bertune")
    return Path(os.environ.get("BERTUNE_CACHE") or default).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write a file or folder at. It replaces `path` only if the block succeeds.

    It replaces whatever is there. For anything that a user may have made or edited, see `bertune.core.overwriting`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    tidy_up(path.parent)
    draft, former = (path.with_name(f".{path.name}.{os.getpid()}@{_HOST}.{kind}") for kind in ("partial", "former"))
    remove(draft)  # in a container, a killed process and its successor often have the same id
    try:
        yield draft
        for file in files_of(draft):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if draft.is_dir() and path.exists():  # a folder cannot be renamed over another
            remove(former)
            path.rename(former)
        draft.replace(path)
    finally:
        remove(draft)
        _restore_or_remove(former, path)


def tidy_up(folder: Path, locked: Collection[str] = ()) -> None:
    """Undo what `replacing` left in `folder` when its process was killed.

    `locked` names the files that no other process can be writing, because the caller holds their lock.
    """
    for entry in list(folder.glob(".*")):
        if not (match := _TEMPORARY.fullmatch(entry.name)):
            continue
        with suppress(OSError):  # it may be another user's, or another process may be tidying too
            if match["name"] in locked or (match["host"] and _is_abandoned(entry, int(match["pid"]), match["host"])):
                if match["kind"] == "former":
                    _restore_or_remove(entry, folder / match["name"])
                else:
                    remove(entry)


def _is_abandoned(temporary: Path, pid: int, host: str) -> bool:
    """Whether the process that wrote it has ended. If that is unknown, as on another machine, its age decides."""
    if host == _HOST and os.name == "posix":
        try:
            os.kill(pid, 0)  # signal 0 only checks that the process exists
        except ProcessLookupError:
            return True
    return time.time() - temporary.lstat().st_ctime > ABANDONED_AFTER_SECONDS


def _restore_or_remove(former: Path, path: Path) -> None:
    if former.exists() and not path.exists():
        former.rename(path)
    remove(former)


def files_of(path: Path) -> list[Path]:
    """The file itself, or all files below a folder. Links are listed, and not followed."""
    if path.is_dir() and not path.is_symlink():
        return [file for entry in sorted(path.iterdir()) for file in files_of(entry)]
    return [path] if os.path.lexists(path) else []


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
