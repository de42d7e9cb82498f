"""`bertune tune`: Optuna proposes settings, and each trial is a job of a sweep."""

import argparse
import shlex
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from bertune.config.compose import compose
from bertune.core import terminal
from bertune.core.overwriting import check_replaceable
from bertune.core.storage import remove
from bertune.errors import Interrupted, UserError, require
from bertune.runs import Run
from bertune.runs.folder import STUDY
from bertune.sweeps.folder import Sweep
from bertune.sweeps.job import run_job
from bertune.sweeps.launching import check_started_once
from bertune.sweeps.search_space import Search

FIRST_PATIENCE, PATIENCE = 3, 20  # trials in a row that tell nothing: before any has told something, and after


def command(args: argparse.Namespace) -> None:
    if {"-h", "--help"} & set(args.arguments):
        terminal.say(text=Search.HELP)
        return
    search, folder = Search.parse(args.arguments)
    optuna = require("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    config = search.base.config()
    check_started_once(config.trainer.num_nodes)
    sweep = Sweep(folder, config.keep_best, config.report_texts, config.head._target_, args.force)

    with sweep.opened():
        if not _is_our_study(folder / STUDY):
            check_replaceable(folder / STUDY, args.force)
            remove(folder / STUDY)
        terminal.say("Search", f"{Run(folder).short_path}: {search.describe()}")
        try:
            _search(_open_study(optuna, search, folder, config.seed), search, sweep)
        except (Interrupted, KeyboardInterrupt):
            sweep.note_stopped()
            raise
        sweep.finish()


def _search(study: Any, search: Search, sweep: Sweep) -> None:
    """A trial that fails, or that repeats another, does not count."""
    fruitless = 0
    while True:
        done = {one.user_attrs["overrides"]: one for one in study.trials if "overrides" in one.user_attrs}
        spent = sum(trial.user_attrs.get("seconds", 0) for trial in study.trials)
        if len(done) >= search.trials or spent * (1 + 1 / max(len(done), 1)) > search.seconds:  # the next must fit
            return
        if fruitless >= (PATIENCE if done else FIRST_PATIENCE):
            terminal.note(f"Ending the search: the last {fruitless} trials failed, or had been tried already.")
            return
        fruitless = 0 if _run_trial(study, search, sweep, done) else fruitless + 1


def _is_our_study(file: Path) -> bool:
    """A study grows with every trial, so it is known by its content and not by a checksum."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)) as database:
        return all(name == "bertune" for (name,) in database.execute("SELECT study_name FROM studies"))
    return False


def _open_study(optuna: Any, search: Search, folder: Path, seed: int) -> Any:
    """Scores are turned so that higher is better. A trial that was broken off comes first."""
    from sqlalchemy import URL

    study = optuna.create_study(
        storage=URL.create("sqlite", database=str(folder / STUDY)).render_as_string(),
        study_name="bertune",
        direction="maximize",
        load_if_exists=True,
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    if not search.continues(study.user_attrs.get("search", search.signature)):
        raise UserError(f"{folder} holds a search with other settings. Repeat those, or choose a new hydra.sweep.dir.")
    study.set_user_attr("search", search.signature)
    study.sampler = optuna.samplers.TPESampler(seed=(seed + len(study.trials)) % 2**32, n_startup_trials=4)
    if not study.trials:
        study.enqueue_trial(search.defaults())
    for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
        study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
        study.enqueue_trial(trial.params)
    return study


def _run_trial(study: Any, search: Search, sweep: Sweep, done: dict[str, Any]) -> bool:
    """False if the trial failed or repeated an earlier one."""
    from optuna.trial import TrialState

    from bertune.tasks import task_of
    from bertune.training.callbacks.pruning import ReportProgress

    trial, started = study.ask(), time.monotonic()
    overrides = search.overrides(trial)
    if same := done.get(shlex.join(overrides)):
        study.tell(trial, same.value if same.state == TrialState.COMPLETE else None, same.state)
        return False
    folder = sweep.folder / str(trial.number)
    result = run_job(compose(overrides)[0], sweep.folder, folder, sweep.force, [ReportProgress(trial)]).result
    trial.set_user_attr("seconds", time.monotonic() - started)
    if result["status"] not in ("finished", "pruned"):
        study.tell(trial, state=TrialState.FAIL)
        return False
    trial.set_user_attr("overrides", shlex.join(overrides))
    if result["status"] == "pruned":
        study.tell(trial, state=TrialState.PRUNED)
    else:
        monitor = result["monitor"]
        study.tell(trial, task_of(result).scorer.METRICS[monitor].sign * result["metrics"]["validation"][monitor])
    return True
