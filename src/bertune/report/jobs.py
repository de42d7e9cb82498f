"""Finding the runs in a folder, and telling which have the same settings."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bertune import terminal
from bertune.errors import UserError
from bertune.runs import Run, by_key

NO_EFFECT = ("logger", "checkpoint", "keep_best", "report_texts")  # on the model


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


def find_jobs(folder: Path) -> list[Job]:
    """Every run in or below `folder`."""
    jobs = []
    for run in (Run(file.parent) for file in folder.rglob("result.json")):
        try:
            jobs.append(Job(run, run.result, run.path.relative_to(folder).as_posix()))
        except UserError as error:
            terminal.note(f"Leaving out {run.short_path}: {error}")
    return sorted(jobs, key=lambda job: (len(job.name), job.name))


def identity(config: dict[str, Any], ignored: Iterable[str] = ()) -> str:
    """Equal for settings that train the same model."""
    return json.dumps(
        {key: value for key, value in config.items() if key not in (*NO_EFFECT, *ignored)}, sort_keys=True
    )
