"""The folder of a sweep or a search: locking it while jobs run, then scoring the winner and writing the summary."""

import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import call
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from bertune.config.schema import Config, validate
from bertune.core import terminal
from bertune.core.overwriting import adopt, check_not_data, remove_if_ours, writing
from bertune.errors import UserError
from bertune.report import claim_report, write_report
from bertune.report.leaderboard import claim_summary, show_ranking, write_summary
from bertune.runs import Run
from bertune.runs.folder import SWEEP_CONFIG, SWEEP_FILES, exclusive
from bertune.runs.jobs import Job
from bertune.runs.privacy import page_omits_texts
from bertune.runs.ranking import ComparableRuns, rank
from bertune.runs.records import JobRecord, TrainedRecord
from bertune.sweeps.job import own_jobs
from bertune.sweeps.launching import Launch, is_first_task
from bertune.tasks.metrics.intervals import format_interval


@dataclass
class Sweep:
    folder: Path
    keep_best: int | None
    report_texts: bool
    head_classes: set[str]  # the custom heads that this command names; no other class is ever imported
    force: bool = False  # whether files that a user made or edited may be replaced
    launch: Launch = call  # how the winner's test scoring is run
    started: float = field(default_factory=time.time)

    @contextmanager
    def opened(self, data: Iterable[str]) -> Iterator[None]:
        """Lock the folder, and refuse early if writing the summary or the report would replace a user's file.

        `data` names the files that the jobs will read.
        """
        check_not_data([self.folder / name for name in SWEEP_FILES], data)
        if Run(self.folder).exists:
            raise UserError(f"{self.folder} holds a result.json, as a run does. Choose another hydra.sweep.dir.")
        with exclusive(self.folder):
            Run(self.folder).keep_checksums()
            claim_summary(self.folder / "summary.csv", own_jobs(self.folder), self.force)
            claim_report(self.folder, self.report_texts, self.force)
            yield

    def save_config(self, config: DictConfig) -> None:
        """Write `multirun.yaml` with a checksum. Hydra writes the same content next, without checking what is there."""
        adopt(file := self.folder / SWEEP_CONFIG, lambda file: b"bertune.cli.train.SweepStart" in file.read_bytes())
        with writing(file, self.force) as draft:
            OmegaConf.save(config, draft)

    def note_stopped(self) -> None:
        where = shlex.quote(f"hydra.sweep.dir={Run(self.folder).short_path}")
        terminal.note(f"To continue, repeat the command with {where}", "Stopped")

    def finish(self) -> None:
        """Score each winner on the test split, apply `keep_best`, and write and show the ranking."""
        if not (jobs := own_jobs(self.folder)):
            return
        for table in rank(jobs).tables:
            try:
                self._score_winner(table.winner)
            except UserError as error:
                terminal.note(f"Job {table.winner.name} gets no test score. {error}")
            self._drop_weights(table)
        ranking = rank(own_jobs(self.folder))
        texts = self.report_texts and not page_omits_texts(self.folder)
        write_summary(ranking, self.folder / "summary.csv", texts)
        write_report(self.folder, texts)

        show_ranking(ranking)
        for table in ranking.tables:
            _show_winner(table)
        terminal.say("Saved", f"{Run(self.folder).short_path}: summary.csv, report.html")
        # Jobs that an earlier command left unfinished do not count as failures of this one.
        broken = [job for job in ranking.unfinished if job.record.status != "pruned" and self._ran(job)]
        if broken:
            raise UserError(f"{len(broken)} of {len(jobs)} jobs failed.")

    def _ran(self, job: Job[JobRecord]) -> bool:
        return (job.run.path / "result.json").stat().st_mtime >= self.started - 0.05  # files have a coarser clock

    def _score_winner(self, winner: Job[TrainedRecord]) -> None:
        if "test" not in winner.record.data.rows or winner.run.predictions_file("test").exists():
            return
        if not winner.run.model.exists():
            raise UserError("An earlier keep_best dropped its weights: repeat it as a single run.")
        # The folder may hold anyone's jobs, so only a class that the user has named just now is imported.
        if (head := winner.record.config.head._target_) and head not in self.head_classes:
            raise UserError(f"This command does not name its head class, {head}.")
        config = validate(Config, winner.run.result["config"])  # unlike the record, this refuses unknown keys
        if refusal := self.launch(partial(_score_on_test, config, winner.run)):
            raise refusal

    def _drop_weights(self, table: ComparableRuns) -> None:
        """Apply `keep_best`. The best model of each training set stays, whatever its rank."""
        with_weights = [job for group in table.groups for job in group.jobs if job.run.model.exists()]
        best_of_data = {job.training_data: job for job in reversed(with_weights)}
        dropped = []
        for job in with_weights[self.keep_best or len(with_weights) :]:
            job.run.keep_checksums()
            if best_of_data[job.training_data] is job:
                terminal.say("Kept", f"the weights of {job.name}, since no better job was trained on its data")
            elif remove_if_ours(job.run.model):
                dropped.append(job.name)
        if dropped:
            terminal.say("Dropped", f"the weights of {', '.join(dropped)}")


def _score_on_test(config: Config, run: Run) -> UserError | None:
    """Returns an error rather than raising it, since Hydra would add a line of its own to the message."""
    from bertune.training.fit import score_on_test

    try:
        if is_first_task():
            score_on_test(config, run)
    except UserError as error:
        return error
    return None


def _show_winner(table: ComparableRuns) -> None:
    winner, monitor = table.winner, table.monitor
    test = ""
    if (score := winner.record.metrics.get("test", {}).get(monitor)) is not None:
        ends = winner.record.intervals["test"].get(monitor)
        test = f"; test {monitor} {score:.4f}" + (f" (95% interval {format_interval(ends)})" if ends else "")
    elif len(table.groups) > 1:
        test = "; its validation score is optimistic, so confirm it on other rows with `bertune evaluate`"
    terminal.say("Winner", f"{winner.run.short_path}{test}")
    command = "python train.py" if Path(sys.argv[0]).name == "train.py" else "bertune train"
    terminal.say("Repeat", f"{command} {shlex.join(winner.record.overrides)}")
