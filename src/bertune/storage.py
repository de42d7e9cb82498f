"""Writing files so that a reader sees the old version or the whole new one, never a part."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bertune")
    return Path(os.environ.get("BERTUNE_CACHE") or default).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path beside `path` to write a file or folder at. It takes over only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    former = path.with_name(f".{path.name}.former")
    try:
        yield draft
        for file in draft.iterdir() if draft.is_dir() else [draft]:
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if draft.is_dir() and path.exists():  # a folder cannot be renamed over another
            _remove(former)
            path.rename(former)
        draft.replace(path)
        _remove(former)
    finally:
        _remove(draft)


def tidy_up(folder: Path) -> None:
    """Undo what `replacing` left in `folder` when its process was killed."""
    for former in folder.glob(".*.former"):
        if not (path := folder / former.stem[1:]).exists():
            former.rename(path)
    for leftover in [*folder.glob(".*.former"), *folder.glob(".*.partial")]:
        _remove(leftover)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
