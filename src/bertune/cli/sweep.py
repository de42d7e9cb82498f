"""The jobs of a `-m` sweep, and the table that ends it."""

import gc
from collections.abc import Callable
from typing import TYPE_CHECKING

from bertune import terminal
from bertune.errors import UserError

if TYPE_CHECKING:
    from bertune.training.run import Run


class Sweep:
    def __init__(self) -> None:
        self.jobs: list[tuple[list[str], Run | None]] = []

    def run_job(self, overrides: list[str], job: Callable[[], "Run"]) -> None:
        """One job's failure does not stop the others."""
        terminal.say(f"Job {len(self.jobs)}", " ".join(overrides))
        run = None
        try:
            run = job()
        except UserError as error:
            terminal.error(str(error))
        self.jobs.append((overrides, run))
        terminal.say()
        gc.collect()

    def finish(self) -> None:
        """Rank the jobs on validation data alone."""
        if not self.jobs:
            return
        results = {number: run.result for number, (_, run) in enumerate(self.jobs) if run}
        monitor = next((result["monitor"] for result in results.values()), "score")
        scores = {number: result["metrics"]["validation"][monitor] for number, result in results.items()}
        failed = [number for number in range(len(self.jobs)) if number not in results]
        shared = set.intersection(*(set(overrides) for overrides, _ in self.jobs))

        lines = [["settings", "job", f"validation {monitor}", "training", ""]]
        for number in [*sorted(scores, key=scores.__getitem__, reverse=monitor != "loss"), *failed]:
            cells = ["-", "-", "failed"]
            if result := results.get(number):
                flag = "predicts one class" if result["warnings"] else ""
                cells = [f"{scores[number]:.4f}", terminal.duration(result["train_seconds"]), flag]
            own = " ".join(override for override in self.jobs[number][0] if override not in shared)
            lines.append([own, str(number), *cells])
        terminal.table(lines)
        if failed:
            raise UserError(f"{len(failed)} of {len(self.jobs)} jobs failed.")
