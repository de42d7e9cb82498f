"""The search of `bertune tune`: Optuna proposes settings, and each trial runs as a job of a sweep."""

import shlex
import sqlite3
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL

from bertune.config.compose import compose, data_files, head_classes
from bertune.core import terminal
from bertune.core.overwriting import check_replaceable
from bertune.core.storage import remove
from bertune.errors import Interrupted, Pruned, UserError
from bertune.runs import Run
from bertune.runs.folder import STUDY
from bertune.sweeps.folder import Sweep
from bertune.sweeps.job import run_job
from bertune.sweeps.launching import check_started_once
from bertune.sweeps.search_space import Choices, Search

# How many failed or repeated trials in a row end the search: before any trial has counted, and after.
FIRST_PATIENCE, PATIENCE = 3, 20
STAGES = 4  # trials differ in their number of steps, so they are compared at each quarter of their own schedule


def run_search(search: Search, folder: Path, force: bool) -> None:
    """Start the search in `folder`, or continue the one that is there."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    config = search.base.config()
    check_started_once(config.trainer.num_nodes)
    swept = {key: dimension.choices for key, dimension in search.space.items() if isinstance(dimension, Choices)}
    sweep = Sweep(folder, config.keep_best, config.report_texts, head_classes(search.base.overrides, swept), force)

    with sweep.opened(data_files(search.base.overrides, swept)):
        if not _is_our_study(folder / STUDY):
            check_replaceable(folder / STUDY, force)
            remove(folder / STUDY)
        terminal.say("Search", f"{Run(folder).short_path}: {search.describe()}")
        try:
            _run_trials(_open_study(search, folder, config.seed), search, sweep)
        except (Interrupted, KeyboardInterrupt):
            sweep.note_stopped()
            raise
        sweep.finish()


def _run_trials(study: optuna.Study, search: Search, sweep: Sweep) -> None:
    """A trial that fails, or that repeats another, does not count."""
    wasted = 0
    while True:
        done = {trial.user_attrs["overrides"]: trial for trial in study.trials if "overrides" in trial.user_attrs}
        spent = sum(trial.user_attrs.get("seconds", 0) for trial in study.trials)
        mean_trial = spent / max(len(done), 1)
        if len(done) >= search.trials or spent + mean_trial > search.seconds:
            return
        if wasted >= (PATIENCE if done else FIRST_PATIENCE):
            terminal.note(f"Ending the search: the last {wasted} trials failed, or had been tried already.")
            return
        wasted = 0 if _run_trial(study, search, sweep, done) else wasted + 1


def _is_our_study(file: Path) -> bool:
    """A study grows with every trial, so it is recognised by its content and not by a checksum."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)) as database:
        return all(name == "bertune" for (name,) in database.execute("SELECT study_name FROM studies"))
    return False


def _open_study(search: Search, folder: Path, seed: int) -> optuna.Study:
    """Scores are negated where lower is better. An interrupted trial is queued to run first."""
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
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(trial.number, state=TrialState.FAIL)
        study.enqueue_trial(trial.params)
    return study


def _run_trial(study: optuna.Study, search: Search, sweep: Sweep, done: dict[str, FrozenTrial]) -> bool:
    """False if the trial failed or repeated an earlier one."""
    trial, started = study.ask(), time.monotonic()
    overrides = search.overrides(trial)
    if same := done.get(shlex.join(overrides)):
        study.tell(trial, same.value if same.state == TrialState.COMPLETE else None, same.state)
        return False
    folder = sweep.folder / str(trial.number)
    run = run_job(compose(overrides)[0], sweep.folder, folder, sweep.force, partial(_prune_if_weak, trial, set()))
    trial.set_user_attr("seconds", time.monotonic() - started)
    if (status := run.read_record().status) not in ("finished", "pruned"):
        study.tell(trial, state=TrialState.FAIL)
        return False
    trial.set_user_attr("overrides", shlex.join(overrides))
    if status == "pruned":
        study.tell(trial, state=TrialState.PRUNED)
    else:
        record = run.trained_record
        study.tell(trial, record.sign * record.score)
    return True


def _prune_if_weak(trial: optuna.Trial, reported: set[int], progress: float, score: float) -> None:
    stage = int(STAGES * progress + 0.1)
    if 0 < stage < STAGES and stage not in reported:
        reported.add(stage)
        trial.report(score, stage)
        if trial.should_prune():
            raise Pruned
