"""The conclusion of a sweep or a search: its winner's test score, its table and its files."""

import re
import shlex
import shutil
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from bertune import terminal
from bertune.cli.settings import to_config
from bertune.cli.sweep import own_jobs
from bertune.errors import UserError
from bertune.report import write_report
from bertune.report.jobs import Job
from bertune.report.leaderboard import show_ranking, write_summary
from bertune.report.ranking import League, rank
from bertune.runs import Run
from bertune.tasks.intervals import format_interval


@dataclass
class Sweep:
    folder: Path
    keep_best: int | None
    report_texts: bool
    head_class: str | None  # as this command's settings name it
    started: float = field(default_factory=time.time)

    def note_stopped(self) -> None:
        where = shlex.quote(f"hydra.sweep.dir={Run(self.folder).short_path}")
        terminal.note(f"To continue, repeat the command with {where}", "Stopped")

    def finish(self) -> None:
        if not (jobs := own_jobs(self.folder)):
            return
        for league in rank(jobs).leagues:
            try:
                self._score_winner(league.winner)
            except UserError as error:
                terminal.note(f"Job {league.winner.name} gets no test score. {error}")
            self._drop_weights(league)
        ranking = rank(own_jobs(self.folder))
        write_summary(ranking, self.folder / "summary.csv", self.report_texts)
        write_report(self.folder, self.report_texts)

        show_ranking(ranking)
        for league in ranking.leagues:
            _show_winner(league)
        terminal.say("Saved", f"{Run(self.folder).short_path}: summary.csv, report.html")
        # A job that an earlier command left broken, and that this one did not ask for, is not this one's failure.
        broken = [job for job in ranking.unfinished if job.status != "pruned" and self._touched(job)]
        if broken:
            raise UserError(f"{len(broken)} of {len(jobs)} jobs failed.")

    def _touched(self, job: Job) -> bool:
        return (job.run.path / "result.json").stat().st_mtime >= self.started - 0.05  # files have a coarser clock

    def _score_winner(self, winner: Job) -> None:
        stored = winner.result["config"]
        if "test" not in winner.result["data"]["rows"] or winner.run.predictions_file("test").exists():
            return
        if not winner.run.model.exists():
            raise UserError("An earlier keep_best dropped its weights: repeat it as a single run.")
        # The folder may hold anyone's jobs, so only a class that the user has named just now is imported.
        if (head := stored["head"]["_target_"]) not in {None, self.head_class, *re.findall(r"[\w.]+", str(sys.argv))}:
            raise UserError(f"This command does not name its head class, {head}.")
        from bertune.training.fit import score_on_test

        score_on_test(to_config(stored), winner.run)

    def _drop_weights(self, league: League) -> None:
        holders = [job for group in league.groups for job in group.jobs if job.run.model.exists()]
        if dropped := holders[self.keep_best or len(holders) :]:
            for job in dropped:
                shutil.rmtree(job.run.model)
            terminal.say("Dropped", f"the weights of {', '.join(job.name for job in dropped)}")


def _show_winner(league: League) -> None:
    winner, monitor = league.winner, league.monitor
    test = ""
    if (score := winner.result["metrics"].get("test", {}).get(monitor)) is not None:
        ends = winner.result["intervals"]["test"].get(monitor)
        test = f"; test {monitor} {score:.4f}" + (f" (95% interval {format_interval(ends)})" if ends else "")
    elif len(league.groups) > 1:
        test = "; picking it flatters its validation score, so confirm that on other rows with `bertune evaluate`"
    terminal.say("Winner", f"{winner.run.short_path}{test}")
    command = "python train.py" if Path(sys.argv[0]).name == "train.py" else "bertune train"
    terminal.say("Repeat", f"{command} {shlex.join(winner.result['overrides'])}")
