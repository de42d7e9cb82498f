"""`bertune tune`: Optuna proposes settings, and each trial is a job of a sweep."""

import argparse
import time
from pathlib import Path
from typing import Any

from bertune import terminal
from bertune.cli.search_space import Search
from bertune.cli.settings import compose
from bertune.cli.sweep import Sweep, run_job
from bertune.errors import UserError, require
from bertune.runs import Run, exclusive

STUDY = "study.sqlite3"


def command(args: argparse.Namespace) -> None:
    if {"-h", "--help"} & set(args.arguments):
        terminal.say(text=Search.HELP)
        return
    search, folder = Search.parse(args.arguments)
    optuna = require("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    config = search.base.config()
    sweep = Sweep(folder, config.keep_best, config.report_texts, f"{args.arguments} {config.head}")

    with exclusive(folder), sweep.running():
        terminal.say("Search", f"{Run(folder).short_path}: {search.describe()}")
        study = _open_study(optuna, search, folder, config.seed)
        states = optuna.trial.TrialState

        def wanted() -> bool:
            done = [trial for trial in study.trials if trial.state.is_finished() and "broken" not in trial.user_attrs]
            spent = sum(trial.user_attrs.get("seconds", 0) for trial in done)
            if len(done) >= 3 and all(trial.state == states.FAIL for trial in done):
                return False  # the fault is not in the values that are searched
            # The next trial should fit too, going by the others.
            return len(done) < search.trials and spent * (1 + 1 / max(len(done), 1)) <= search.seconds

        while wanted():
            _run_trial(study, states, search, folder)
        sweep.finish()


def _open_study(optuna: Any, search: Search, folder: Path, seed: int) -> Any:
    """Scores are turned so that higher is better. A trial that was broken off comes first."""
    study = optuna.create_study(
        storage=f"sqlite:///{folder / STUDY}",
        study_name="bertune",
        direction="maximize",
        load_if_exists=True,
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    if study.user_attrs.setdefault("search", search.signature) != search.signature:
        raise UserError(f"{folder} holds a search with other settings. Repeat those, or choose a new hydra.sweep.dir.")
    study.set_user_attr("search", search.signature)
    study.sampler = optuna.samplers.TPESampler(seed=(seed + len(study.trials)) % 2**32, n_startup_trials=4)
    if not study.trials:
        study.enqueue_trial(search.defaults())
    for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
        optuna.trial.Trial(study, trial._trial_id).set_user_attr("broken", True)
        study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
        study.enqueue_trial(trial.params)
    return study


def _run_trial(study: Any, states: Any, search: Search, folder: Path) -> None:
    from bertune.tasks import task_of
    from bertune.training.pruning import ReportProgress

    trial, started = study.ask(), time.monotonic()
    composed, _ = compose(search.overrides(trial))
    result = run_job(composed, folder, folder / str(trial.number), [ReportProgress(trial)]).result
    trial.set_user_attr("seconds", time.monotonic() - started)
    if result["status"] == "finished":
        monitor = result["monitor"]
        study.tell(trial, task_of(result).METRICS[monitor].sign * result["metrics"]["validation"][monitor])
    else:
        study.tell(trial, state=states.PRUNED if result["status"] == "pruned" else states.FAIL)
