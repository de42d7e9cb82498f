"""The run folder."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bertune.errors import UserError, first_line
from bertune.storage import tidy_up, write_json

FORMAT_VERSION = 1


def by_key(overrides: Iterable[str]) -> dict[str, str]:
    """The value that each of a run's overrides gives its key."""
    pairs = (override.partition("=") for override in overrides)
    return {key.lstrip("+"): value for key, _, value in pairs}


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other processes from training in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another process is training in {folder}.") from None
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class Run:
    """A run's files. It serves as a path too, as in `bertune.load(run)`."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def short_path(self) -> str:
        return str(self.path.relative_to(Path.cwd()) if self.path.is_relative_to(Path.cwd()) else self.path)

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def exists(self) -> bool:
        return (self.path / "result.json").is_file()

    @property
    def holds_runs(self) -> bool:
        """Whether it is no run itself but a folder of them, such as a sweep's."""
        return not self.exists and any(self.path.glob("*/result.json"))

    @property
    def result(self) -> dict[str, Any]:
        """The content of `result.json`."""
        file = self.path / "result.json"
        try:
            result = json.loads(file.read_text(encoding="utf-8"))
            newer = result["format_version"] > FORMAT_VERSION
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(f"{self.path} is not a run: it has no result.json.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{file} is damaged: {first_line(error)}") from error
        if newer:
            raise UserError(f"{self.path} was written by a newer bertune. Upgrade bertune.")
        return result

    @property
    def analysis_file(self) -> Path:
        return self.path / "analysis.json"

    @property
    def analysis(self) -> dict[str, Any]:
        """Of the validation split: its metrics' bootstrap `resamples`, and `explanations` by row number."""
        file = self.analysis_file
        return {"resamples": {}, "explanations": {}} | (json.loads(file.read_bytes()) if file.exists() else {})

    def predictions_file(self, split: str) -> Path:
        return self.path / "predictions" / f"{split}.jsonl"

    def predictions(self, split: str) -> list[dict[str, Any]]:
        """A split's records, or none if it was not scored."""
        if not (file := self.predictions_file(split)).exists():
            return []
        try:
            with file.open("rb") as lines:
                return [json.loads(line) for line in lines]
        except ValueError as error:
            raise UserError(f"{file} is damaged: {first_line(error)}") from error

    def check_unused(self) -> None:
        taken = ("result.json", "model", "checkpoints", "predictions")
        if found := [name for name in taken if (self.path / name).exists()]:
            raise UserError(
                f"{self.path} already holds {found[0]}, and a run never overwrites another. Choose a new "
                "hydra.run.dir, or continue a broken-off run with `bertune resume`."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out, and clear away what a killed one left half written."""
        with exclusive(self.path):
            for folder in (self.path, self.checkpoint.parent, self.path / "predictions"):
                tidy_up(folder)
            yield

    def create(self, **fields: Any) -> None:
        self.check_unused()
        write_json(self.path / "result.json", {"format_version": FORMAT_VERSION, "status": "running", **fields})

    def update(self, **fields: Any) -> None:
        write_json(self.path / "result.json", self.result | fields)
