"""The run folder."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from bertune.core import terminal
from bertune.core.overwriting import RECORDS, adopt, check_replaceable
from bertune.core.storage import remove, tidy_up, write_json
from bertune.errors import UserError, first_line

if TYPE_CHECKING:
    from bertune.runs.records import RefusedRecord, RunRecord, TrainedRecord

FORMAT_VERSION = 1
LOCK = ".lock"
SWEEP_CONFIG, STUDY = "multirun.yaml", "study.sqlite3"  # in the folder of a sweep, and in that of a search

_locked_here: set[Path] = set()  # the folders whose lock this process holds


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other processes from training in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=0.5)  # a reader of the status holds it for a moment
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another process is training in {folder}. Wait for it, or choose another folder.") from None
    _locked_here.add(resolved := folder.resolve())
    try:
        yield
    finally:
        _locked_here.discard(resolved)
        lock.release()


def _is_in_use(folder: Path) -> bool:
    """The system releases a lock when its process ends, however it ends."""
    if not (folder / LOCK).exists():
        return False
    try:
        with FileLock(folder / LOCK, blocking=False):
            return False
    except OSError:  # the lock is held, or this user may not try it
        return True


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
    def resume_command(self) -> str:
        return f"bertune resume {shlex.quote(self.short_path)}"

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
        """The content of `result.json`. If its status is `running` and its process is gone, the status is `killed`."""
        result = self._stored_result()
        if result.get("status") == "running" and not _is_in_use(self.path):
            result = self._stored_result()  # it may have ended properly just now
            if result["status"] == "running":
                result["status"] = "killed"
        return result

    def read_record(self) -> "RefusedRecord | RunRecord":
        """`result`, typed and checked. Its class says how far the run got."""
        from pydantic import ValidationError  # imported here, since prediction needs no record

        from bertune.runs.records import parse_record

        result = self.result
        try:
            return parse_record(result)
        except ValidationError as error:
            first = error.errors()[0]
            reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except (UserError, TypeError) as error:
            reason = first_line(error)
        raise UserError(f"{self.path / 'result.json'} is damaged: {reason}")

    @property
    def record(self) -> "RunRecord":
        """The record of a run that has begun. It is a `TrainedRecord` once training has ended."""
        from bertune.runs.records import RunRecord

        if not isinstance(record := self.read_record(), RunRecord):
            raise UserError(f"The job {self.short_path} was refused before it began: {record.error}")
        return record

    @property
    def trained_record(self) -> "TrainedRecord":
        from bertune.runs.records import TrainedRecord

        if not isinstance(record := self.record, TrainedRecord):
            raise UserError(f"The run {self.short_path} has not finished training (status: {record.status}).")
        return record

    def _stored_result(self) -> dict[str, Any]:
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
        try:
            return {"resamples": {}, "explanations": {}} | (json.loads(file.read_bytes()) if file.exists() else {})
        except (ValueError, TypeError) as error:
            raise UserError(f"{file} is damaged: {first_line(error)}") from error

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

    def note_if_unfinished(self) -> None:
        """For whoever uses the run's model."""
        if self.path.resolve() in _locked_here:  # the run is scoring its own model
            return
        with suppress(UserError):  # a model needs no run around it
            status = self.result["status"]
            if status != "finished":
                advice = "" if status == "running" else f" To finish it: {self.resume_command}"
                terminal.note(
                    f"The run {self.short_path} is unfinished (status: {status}), "
                    f"so this is only its best model so far.{advice}"
                )

    def check_unused(self, force: bool = False) -> None:
        """For a new run. `force` lets it replace a report or an analysis, but never a run or a sweep."""
        taken = ["result.json", "model", "checkpoints", "predictions", "logs/version_*"]
        taken += [SWEEP_CONFIG, STUDY] if self.holds_runs else []
        found = [path for pattern in taken for path in self.path.glob(pattern)]
        if (self.path / "logs").is_file():
            found.append(self.path / "logs")
        if found:
            raise UserError(
                f"{self.path} already holds {found[0].relative_to(self.path)}, and a run never overwrites another. "
                "Choose a new hydra.run.dir, or continue a broken-off run with `bertune resume`."
            )
        for file in (self.path / "report.html", self.analysis_file, self.path / "training_rows.npz"):
            check_replaceable(file, force)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out, and clear away what a killed one left half written."""
        with exclusive(self.path):
            tidy_up(self.path, locked=("model", "result.json", self.analysis_file.name))
            tidy_up(self.model, locked=("README.md",))
            tidy_up(self.checkpoint.parent, locked=(self.checkpoint.name,))
            tidy_up(self.path / "predictions", locked=("validation.jsonl", "test.jsonl"))
            self.keep_records()
            yield

    def keep_records(self) -> None:
        """Keep checksums in this folder from now on.

        An older run has none. There, whatever was changed after the run's own last write is taken to be a user's.
        """
        older = self.exists and not (self.path / RECORDS).exists()
        (self.path / RECORDS).mkdir(exist_ok=True)
        if not older:
            return
        last_writes = [self.path / "result.json", *self.model.glob("*.safetensors"), self.checkpoint]
        end = max(file.stat().st_mtime for file in last_writes if file.exists()) + 1  # a copy takes a moment

        def is_ours(file: Path) -> bool:
            expected = file.suffix in (".json", ".jsonl", ".safetensors") or file.name == "README.md"
            return expected and file.stat().st_mtime <= end

        for path in (self.model, self.predictions_file("validation"), self.predictions_file("test")):
            adopt(path, is_ours)

    def drop_checkpoint(self) -> None:
        """Whatever else is in its folder stays, such as the checkpoints of a user's callback."""
        remove(self.checkpoint)
        with suppress(OSError):
            self.checkpoint.parent.rmdir()

    def create(self, **fields: Any) -> None:
        write_json(self.path / "result.json", {"format_version": FORMAT_VERSION, "status": "running", **fields})

    def update(self, **fields: Any) -> None:
        write_json(self.path / "result.json", self._stored_result() | fields)
