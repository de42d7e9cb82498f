"""Finding the runs in a folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bertune.config.overrides import by_key
from bertune.core import terminal
from bertune.errors import UserError
from bertune.runs import Run
from bertune.runs.identity import Settings, flatten
from bertune.runs.privacy import run_omits_texts


@dataclass(frozen=True)
class Job:
    run: Run
    result: dict[str, Any]
    name: str  # its folder, within the one that was searched

    @property
    def status(self) -> str:
        return self.result["status"]

    @property
    def score(self) -> float:
        return self.result["metrics"]["validation"][self.result["monitor"]]

    @property
    def loss(self) -> float:
        """For breaking ties."""
        return self.result["metrics"]["validation"].get("loss", 0.0)

    @cached_property
    def overrides(self) -> dict[str, str]:
        """What the user set, by key."""
        return by_key(self.result.get("overrides", ()))

    @cached_property
    def settings(self) -> Settings:
        return Settings(flatten(self.result["config"]), self.overrides)

    @property
    def training_data(self) -> tuple[Any, ...]:
        """Equal for jobs that learnt from the same data. With a limit, each seed draws other rows of it."""
        data = self.result["config"]["data"]
        if data["limit_train"]:
            source = (data[key] for key in ("source", "subset", "train", "limit_train"))
            return self.result["data"]["validation_fingerprint"], *source
        return (self.result["data"]["fingerprint"],)

    @property
    def shareable_error(self) -> str | None:
        """An error may quote the data, so it is withheld if the job's texts are."""
        error = self.result.get("error")
        return None if error and run_omits_texts(self.run.path, self.result) else error


def find_jobs(folder: Path) -> list[Job]:
    """Every run in or below `folder`."""
    jobs = []
    for run in (Run(file.parent) for file in folder.rglob("result.json")):
        try:
            jobs.append(Job(run, run.result, run.path.relative_to(folder).as_posix()))
        except UserError as error:
            terminal.note(f"Leaving out {run.short_path}: {error}")
    return sorted(jobs, key=lambda job: (len(job.name), job.name))
