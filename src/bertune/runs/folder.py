"""A run's folder: where its files are, reading and writing `result.json`, and the lock that guards it."""

import csv
import json
import math
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from filelock import FileLock, Timeout

from bertune.core import terminal
from bertune.core.overwriting import CHECKSUMS_FOLDER, adopt, check_replaceable
from bertune.core.records import Record
from bertune.core.storage import remove, tidy_up, write_json
from bertune.errors import UserError, first_line

if TYPE_CHECKING:
    from bertune.runs.records import JobRecord, RunRecord, TrainedRecord

FORMAT_VERSION = 1
LOCK = ".lock"
SWEEP_CONFIG, STUDY = "multirun.yaml", "study.sqlite3"  # in the folder of a sweep, and in that of a search
SWEEP_FILES = ("summary.csv", "report.html", SWEEP_CONFIG, STUDY)
_RUN_FILES: tuple[str, ...] = (
    *("result.json", "report.html", "analysis.json", "training_rows.npz"),
    *("model/**", "checkpoints/**", "logs/version_*/**", "predictions/validation.jsonl", "predictions/test.jsonl"),
)

_locked_here: set[Path] = set()  # the folders whose lock this process holds


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other processes from training in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=0.5)  # another process may hold it briefly to read the status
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
    """Whether a live process holds the folder's lock. The system releases it even if the process is killed."""
    if not (folder / LOCK).exists():
        return False
    try:
        with FileLock(folder / LOCK, blocking=False):
            return False
    except OSError:  # the lock is held, or this user may not try it
        return True


def owner_of(file: Path) -> Path | None:
    """The run or sweep that keeps one of its own files at this path, or would do so later."""
    file = file.parent.resolve() / file.name
    for folder in file.parents:
        patterns = _RUN_FILES if Run(folder).exists else ()
        if any(os.path.lexists(folder / name) for name in (SWEEP_CONFIG, STUDY)):
            patterns += SWEEP_FILES
        if any(file.relative_to(folder).full_match(pattern, case_sensitive=False) for pattern in patterns):
            return folder
    return None


class Analysis(TypedDict):
    """The content of `analysis.json`, which is about the validation split."""

    resamples: dict[str, list[float]]  # by metric: its value on each bootstrap draw
    explanations: dict[str, list[Record]]  # by row number: each word and its weight


@dataclass(frozen=True)
class Run:
    """A run's files. It can be passed as a path, as in `bertune.load(run)`."""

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
        """Whether this is a folder of runs, such as a sweep's, rather than a run."""
        return not self.exists and any(self.path.glob("*/result.json"))

    @property
    def result(self) -> dict[str, Any]:
        """The content of `result.json`. If its status is `running` and its process is gone, the status is `killed`."""
        result = self._stored_result()
        if result.get("status") == "running" and not _is_in_use(self.path):
            result = self._stored_result()  # it may have finished between the first read and the check
            if result["status"] == "running":
                result["status"] = "killed"
        return result

    def read_record(self) -> "JobRecord":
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
    def analysis(self) -> Analysis:
        file, empty = self.analysis_file, Analysis(resamples={}, explanations={})
        try:
            return empty | json.loads(file.read_bytes()) if file.exists() else empty
        except (ValueError, TypeError) as error:
            raise UserError(f"{file} is damaged: {first_line(error)}") from error

    def predictions_file(self, split: str) -> Path:
        return self.path / "predictions" / f"{split}.jsonl"

    def predictions(self, split: str) -> list[Record]:
        """A split's scored rows. The list is empty if the split was not scored."""
        if not (file := self.predictions_file(split)).exists():
            return []
        try:
            with file.open("rb") as lines:
                return [json.loads(line) for line in lines]
        except ValueError as error:
            raise UserError(f"{file} is damaged: {first_line(error)}") from error

    def curves(self) -> dict[str, tuple[list[int], list[float]]]:
        """The steps and values of each logged metric. Where a resumed run repeats a step, the later value counts."""
        curves: dict[str, dict[int, float]] = {}
        for file in sorted(self.path.glob("logs/version_*/metrics.csv"), key=lambda path: (len(str(path)), path)):
            with file.open(encoding="utf-8", newline="") as lines:
                for row in csv.DictReader(lines):
                    for name, value in row.items():
                        if name.startswith(("train/", "validation/")) and value and row["step"]:
                            curves.setdefault(name, {})[int(row["step"])] = float(value)
        finite = {name: sorted(step for step in curve if math.isfinite(curve[step])) for name, curve in curves.items()}
        return {name: (steps, [curves[name][step] for step in steps]) for name, steps in finite.items()}

    def own_files(self) -> list[Path]:
        """The files in this folder that a run writes, whoever wrote the present ones."""
        return [file for pattern in _RUN_FILES for file in self.path.glob(pattern)]

    def note_if_unfinished(self) -> None:
        if note := self.unfinished_note():
            terminal.note(note)

    def unfinished_note(self) -> str | None:
        """A warning for whoever loads this run's model, if its training has not finished."""
        if self.path.resolve() in _locked_here:  # the run is scoring its own model
            return None
        with suppress(UserError):  # a model folder need not be inside a run
            status = self.result["status"]
            if status != "finished":
                advice = "" if status == "running" else f" To finish it: {self.resume_command}"
                return (
                    f"The run {self.short_path} is unfinished (status: {status}), "
                    f"so this is only its best model so far.{advice}"
                )
        return None

    def check_unused(self, force: bool = False) -> None:
        """Refuse a folder that a new run would overwrite. `force` allows replacing a report, but never a run."""
        taken = ["result.json", "model", "checkpoints", "predictions", "logs/version_*"]
        taken += [SWEEP_CONFIG, STUDY] if self.holds_runs else []
        found = [path for pattern in taken for path in self.path.glob(pattern)]
        if (self.path / "logs").is_file():
            found.append(self.path / "logs")
        if found:
            raise UserError(
                f"{self.path} already holds {found[0].relative_to(self.path)}, and a run never overwrites another. "
                "Choose a new hydra.run.dir, or continue an interrupted run with `bertune resume`."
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
            self.keep_checksums()
            yield

    def keep_checksums(self) -> None:
        """Store checksums in this folder from now on; see `core.overwriting`.

        A run from bertune 0.1 has none. There, a file that is newer than the run's last write counts as the user's.
        """
        older = self.exists and not (self.path / CHECKSUMS_FOLDER).exists()
        (self.path / CHECKSUMS_FOLDER).mkdir(exist_ok=True)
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
        """Delete `last.ckpt`. Other files in its folder stay, such as the checkpoints of a user's callback."""
        remove(self.checkpoint)
        with suppress(OSError):
            self.checkpoint.parent.rmdir()

    def create(self, **fields: object) -> None:
        """Write a new `result.json` from plain data."""
        write_json(self.path / "result.json", {"format_version": FORMAT_VERSION, "status": "running", **fields})

    def update(self, **fields: object) -> None:
        """Replace top-level keys of `result.json`, and keep the others."""
        write_json(self.path / "result.json", self._stored_result() | fields)
