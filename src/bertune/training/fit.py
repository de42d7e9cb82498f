"""A run from start to finish."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lightning import Callback

from bertune.config.overrides import by_key
from bertune.config.schema import Config
from bertune.core.overwriting import check_replaceable, claim
from bertune.core.quiet import quiet_libraries
from bertune.core.storage import remove
from bertune.report import claim_report
from bertune.runs import Run
from bertune.tasks.corpus import Corpus, load_corpus
from bertune.training import loop
from bertune.training.distributed.processes import local_ranks
from bertune.training.failures import advising, recording_failure
from bertune.training.finalize import finalize
from bertune.training.loggers import tracking
from bertune.training.provenance import check_same_data, provenance, record_data_paths
from bertune.training.setup import prepare
from bertune.training.stopping import StopRequests
from bertune.training.summary import show_plan, show_result


@dataclass
class RunRequest:
    """What to run, and where."""

    config: Config
    run: Run
    overrides: list[str] = field(default_factory=list)  # as the user would repeat it
    sweep: dict[str, Any] | None = None  # for a job: its sweep's `name`, and its `key` and `depth` of folders there
    callbacks: Sequence[Callback] = ()
    watchers: Sequence[Callback] = ()  # callbacks for the leading rank alone
    force: bool = False  # whether files that a user made or edited may be replaced
    check_data: Callable[[Corpus], None] | None = None  # may refuse the data, before anything is written


def fit(order: RunRequest, resuming: bool = False) -> None:
    """A job of a sweep leaves the test split unscored."""
    config, run, stop = order.config, order.run, StopRequests()
    with quiet_libraries(), stop.listening(), advising(run):
        job = prepare(config, by_key(order.overrides))
        if order.check_data:
            order.check_data(job.data.corpus)
        trained = resuming and "train_steps" in run.result
        if not job.placement.leads:  # started by torchrun or srun, or by hand on another node
            if not trained:
                with local_ranks(job.placement, config, order.callbacks):
                    loop.train(job, None, stop, [], order.callbacks)
            return
        if not resuming:
            run.check_unused(order.force)
        with run.locked():
            if resuming:
                check_same_data(run, job.data.corpus)
                _claim_outputs(order, trained)
                record_data_paths(run, config, job.data.corpus)
                run.update(status="running", error=None)
            else:
                run.check_unused(order.force)  # again, now that no other process can begin here
                _claim_outputs(order, trained)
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
                finalize(config, job.data.corpus, run, test=order.sweep is None, device=job.placement.device)
                show_result(run)


def _claim_outputs(order: RunRequest, trained: bool) -> None:
    """Refuse before training if the run would have to replace a file that a user made or edited."""
    run, force = order.run, order.force
    claim_report(run.path, texts=True, force=force)
    claim(run.predictions_file("test"), force)
    if not trained:
        claim(run.model, force)
        claim(run.predictions_file("validation"), force)
        check_replaceable(run.analysis_file, force)
        remove(run.analysis_file)  # or it would be taken for this run's


def score_on_test(config: Config, run: Run) -> None:
    """For the winner of a sweep."""
    with quiet_libraries(), advising(run), run.locked():
        corpus = load_corpus(config)
        check_same_data(run, corpus)
        with tracking(config, run, corpus.task):
            finalize(config, corpus, run, test=True, device="cpu" if config.trainer.accelerator == "cpu" else None)
