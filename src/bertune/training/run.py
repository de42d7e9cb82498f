"""The run folder."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bertune.data.corpus import Corpus
from bertune.errors import UserError, first_line
from bertune.inference.output import write_records
from bertune.storage import tidy_up, write_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Run:
    """A run's files. It serves as a path too, as in `bertune.load(run)`."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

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
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"Another process is training in {self.path}.") from None
        try:
            for folder in (self.path, self.checkpoint.parent, self.path / "predictions"):
                tidy_up(folder)
            yield
        finally:
            lock.release()

    def create(self, **fields: Any) -> None:
        self.check_unused()
        write_json(self.path / "result.json", {"format_version": FORMAT_VERSION, "status": "running", **fields})

    def update(self, **fields: Any) -> None:
        write_json(self.path / "result.json", self.result | fields)

    def write_predictions(self, name: str, corpus: Corpus, answers: Sequence[dict[str, Any]]) -> None:
        split = corpus.splits[name]

        def records() -> Iterator[dict[str, Any]]:
            for place, (text, answer) in enumerate(zip(split.texts(), answers, strict=True)):
                record = {
                    "row": int(split.numbers[place]),
                    **dict(zip(("text", "text_pair"), text, strict=False)),
                }
                if split.targets is not None:
                    record["label"] = corpus.labels[split.targets[place]]
                yield record | answer

        write_records(records(), self.path / "predictions" / f"{name}.jsonl")
