"""Finding the runs in a folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeGuard

from bertune.config.overrides import by_key
from bertune.core import terminal
from bertune.errors import UserError
from bertune.runs import Run
from bertune.runs.identity import Settings, flatten
from bertune.runs.privacy import run_omits_texts
from bertune.runs.records import JobRecord, RunRecord, TrainedRecord


@dataclass(frozen=True)
class Job[R: JobRecord]:
    """A run that was found in a folder. `R` says how far it is known to have got."""

    run: Run
    record: R
    name: str  # its path within that folder

    @cached_property
    def overrides(self) -> dict[str, str]:
        """What the user set, by key."""
        return by_key(self.record.overrides)

    @cached_property
    def settings(self: "Job[RunRecord]") -> Settings:
        return Settings(flatten(self.record.config), self.overrides)

    @property
    def training_data(self: "Job[RunRecord]") -> tuple[object, ...]:
        """Equal for jobs that trained on the same data. With `data.limit_train`, each seed draws different rows."""
        data = self.record.config.data
        if data.limit_train:
            return self.record.data.validation_fingerprint, data.source, data.subset, data.train, data.limit_train
        return (self.record.data.fingerprint,)

    @property
    def shareable_error(self) -> str | None:
        """An error may quote the data, so it is withheld if the job's texts are."""
        error = self.record.error
        return None if error and run_omits_texts(self.run.path, self.record) else error


def has_begun(job: Job[JobRecord]) -> TypeGuard[Job[RunRecord]]:
    return isinstance(job.record, RunRecord)


def has_finished(job: Job[JobRecord]) -> TypeGuard[Job[TrainedRecord]]:
    return job.record.status == "finished"


def find_jobs(folder: Path) -> list[Job[JobRecord]]:
    """Every run in or below `folder`."""
    jobs = []
    for run in (Run(file.parent) for file in folder.rglob("result.json")):
        try:
            jobs.append(Job(run, run.read_record(), run.path.relative_to(folder).as_posix()))
        except UserError as error:
            terminal.note(f"Leaving out {run.short_path}: {error}")
    return sorted(jobs, key=lambda job: (len(job.name), job.name))
