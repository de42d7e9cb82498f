"""The jobs of a sweep, and its conclusion.

Jobs may run in other processes or on other machines, so all that is known of them is in the sweep's folder.
"""

import gc
import shlex
import shutil
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from bertune import terminal
from bertune.cli.settings import Composed, build_callbacks, to_config
from bertune.errors import Interrupted, Pruned, UserError, first_line
from bertune.report import write_report
from bertune.report.leaderboard import show_ranking, write_summary
from bertune.report.ranking import Job, League, find_jobs, identity, rank
from bertune.runs import Run


def run_job(composed: Composed, sweep: Path, folder: Path, watchers: Sequence[Any] = ()) -> Run:
    """Start, resume or skip the job with these settings. Its failure is recorded, and does not stop the others."""
    key = xxhash.xxh3_64_hexdigest(identity(composed.values).encode())
    run, origin = _find_run(sweep, folder, key), {"name": sweep.name, "key": key}
    terminal.say(f"Job {run.path.name}", shlex.join(composed.overrides))
    if run.exists and "data" not in run.result:  # it was refused before it began
        (run.path / "result.json").unlink()
    status = run.result["status"] if run.exists else None
    try:
        config = composed.config()
        from bertune.training.fit import Order, check_same_data, fit, load_corpus

        if status == "finished":
            check_same_data(run, load_corpus(config))
            terminal.say("Skipped", "It has finished already.")
        else:
            fit(Order(config, run, composed.overrides, origin, build_callbacks(config), watchers), resuming=run.exists)
    except Pruned:
        terminal.say("Pruned", "It is behind the earlier trials.")
    except Exception as error:
        if status == "finished":
            raise
        if not isinstance(error, UserError):
            traceback.print_exc()
        terminal.error(str(error))
        if not run.exists:
            run.create(overrides=composed.overrides, sweep=origin, status="failed", error=first_line(error))
    terminal.say()
    gc.collect()
    return run


def _find_run(sweep: Path, folder: Path, key: str) -> Run:
    """Jobs are known by their settings, since their numbers shift when a sweep is repeated with more values."""
    for job in find_jobs(sweep):
        if (job.result.get("sweep") or {}).get("key") == key:
            if job.run.path != folder:
                with suppress(OSError):
                    folder.rmdir()  # Hydra made it, and it is empty
            return job.run
    return Run(folder.with_name(f"{folder.name}-{key[:6]}") if Run(folder).exists else folder)


@dataclass
class Sweep:
    folder: Path
    keep_best: int | None
    report_texts: bool
    named: str  # the command and its settings, as text
    started: float = field(default_factory=time.time)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except (Interrupted, KeyboardInterrupt):
            where = shlex.quote(f"hydra.sweep.dir={Run(self.folder).short_path}")
            terminal.note(f"To continue, repeat the command with {where}", "Stopped")
            raise

    def finish(self) -> None:
        if not (jobs := find_jobs(self.folder)):
            return
        for league in rank(jobs).leagues:
            self._score_winner(league.winner)
            self._drop_weights(league)
        ranking = rank(find_jobs(self.folder))
        write_summary(ranking, self.folder / "summary.csv")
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
        return (job.run.path / "result.json").stat().st_mtime >= self.started - 1

    def _score_winner(self, winner: Job) -> None:
        stored = winner.result["config"]
        if "test" not in winner.result["data"]["rows"] or winner.run.predictions_file("test").exists():
            return
        if not winner.run.model.exists() or (stored["head"]["_target_"] or "") not in self.named:
            terminal.note(
                f"Job {winner.name} gets no test score: its weights are gone, or its head class is not named."
            )
            return
        from bertune.training.fit import score_on_test

        score_on_test(to_config(stored), winner.run)

    def _drop_weights(self, league: League) -> None:
        for job in [job for group in league.groups for job in group.jobs][self.keep_best :] if self.keep_best else ():
            shutil.rmtree(job.run.model, ignore_errors=True)


def _show_winner(league: League) -> None:
    winner, monitor = league.winner, league.monitor
    test = ""
    if (score := winner.result["metrics"].get("test", {}).get(monitor)) is not None:
        low, high = winner.result["intervals"]["test"][monitor]
        test = f"; test {monitor} {score:.4f} (95% interval {low:.3f} to {high:.3f})"
    terminal.say("Winner", f"{winner.run.short_path}{test}")
    command = "python train.py" if Path(sys.argv[0]).name == "train.py" else "bertune train"
    terminal.say("Repeat", f"{command} {shlex.join(winner.result['overrides'])}")
