"""A run from start to finish."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lightning import Callback

from bertune.config import Config
from bertune.quiet import quiet_libraries
from bertune.runs import Run
from bertune.training import loop
from bertune.training.conclusion import conclude
from bertune.training.corpus import load_corpus
from bertune.training.failures import advising, recording_failure
from bertune.training.preparation import prepare
from bertune.training.processes import local_ranks
from bertune.training.provenance import check_same_data, provenance
from bertune.training.stopping import StopRequests
from bertune.training.summary import show_plan, show_result
from bertune.training.tracking import tracking


@dataclass
class Order:
    """What to run, and where."""

    config: Config
    run: Run
    overrides: list[str] = field(default_factory=list)  # as the user would repeat it
    sweep: dict[str, Any] | None = None  # for a job: its sweep's `name`, and its `key` and `depth` of folders there
    callbacks: Sequence[Callback] = ()
    watchers: Sequence[Callback] = ()  # callbacks for the leading rank alone


def fit(order: Order, resuming: bool = False) -> None:
    """A job of a sweep leaves the test split unscored."""
    config, run, stop = order.config, order.run, StopRequests()
    with quiet_libraries(), stop.listening(), advising(run):
        job = prepare(config)
        trained = resuming and "train_steps" in run.result
        if not job.placement.leads:  # started by torchrun or srun, or by hand on another node
            if not trained:
                with local_ranks(job.placement, config, order.callbacks):
                    loop.train(job, None, stop, [], order.callbacks)
            return
        if not resuming:
            run.check_unused()
        with run.locked():
            if resuming:
                check_same_data(run, job.data.corpus)
                run.update(status="running", error=None)
            else:
                run.check_unused()
                run.create(overrides=order.overrides, sweep=order.sweep, **provenance(job))
            show_plan(job)
            with recording_failure(run), tracking(config, run, job.data.corpus.task) as loggers:
                if not trained:
                    with local_ranks(job.placement, config, order.callbacks):
                        loop.train(job, run, stop, loggers, [*order.callbacks, *order.watchers])
                run.drop_checkpoint()
                stop.deferring = False
                stop.raise_if_received()
                gc.collect()  # Lightning's objects refer to each other, and hold the optimiser's state
                conclude(config, job.data.corpus, run, test=order.sweep is None, device=job.placement.device)
                show_result(run)


def score_on_test(config: Config, run: Run) -> None:
    """For the winner of a sweep."""
    with quiet_libraries(), advising(run), run.locked():
        corpus = load_corpus(config)
        check_same_data(run, corpus)
        with tracking(config, run, corpus.task):
            conclude(config, corpus, run, test=True, device="cpu" if config.trainer.accelerator == "cpu" else None)
