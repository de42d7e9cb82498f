"""A run from start to finish: set up, train, and finalize."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from lightning import Callback

from bertune.config.overrides import DATA_PATHS, by_key
from bertune.config.schema import Config
from bertune.core.overwriting import check_not_data, check_replaceable, claim
from bertune.core.quiet import quiet_libraries
from bertune.core.storage import remove
from bertune.data.files import Table
from bertune.data.frames import read_frame, write_frame
from bertune.data.sources import SPLITS
from bertune.report import claim_report
from bertune.runs import Run
from bertune.runs.records import TrainedRecord
from bertune.tasks.corpus import Corpus, load_corpus
from bertune.training import loop
from bertune.training.callbacks.best_model import ScoreListener
from bertune.training.datamodule import IN_MEMORY
from bertune.training.distributed.processes import local_workers
from bertune.training.failures import explain_resource_errors, record_failure
from bertune.training.finalize import finalize
from bertune.training.loggers import open_loggers
from bertune.training.process_state import preserve_torch_state
from bertune.training.provenance import check_same_data, provenance, record_data_paths
from bertune.training.setup import TrainingSetup, set_up
from bertune.training.stopping import StopRequests
from bertune.training.summary import show_plan, show_result


@dataclass
class RunRequest:
    """What to run, and where."""

    config: Config
    run: Run
    overrides: list[str] = field(default_factory=list)  # as the user would repeat it
    sweep: dict | None = None  # for a job of a sweep: where it belongs
    callbacks: Sequence[Callback] = ()
    on_score: ScoreListener | None = None
    force: bool = False  # whether files that a user made or edited may be replaced
    check_data: Callable[[Corpus], None] | None = None  # may refuse the data, before anything is written
    tables: dict[str, Table] = field(default_factory=dict)  # the splits that were given in memory


def fit(request: RunRequest, resuming: bool = False) -> None:
    """A job of a sweep leaves the test split unscored."""
    config, run, stop = request.config, request.run, StopRequests()
    with quiet_libraries(), preserve_torch_state(), stop.listening(), explain_resource_errors(run):
        copies = _table_copies(request)
        tables = {split: read_frame(file) for split, file in copies.items()} if resuming else request.tables
        setup = set_up(config, tables, by_key(request.overrides))
        if request.check_data:
            request.check_data(setup.data.corpus)
        trained = resuming and isinstance(run.record, TrainedRecord)
        workers = local_workers(setup, tables, request.callbacks)
        if setup.placement.rank > 0:  # started by torchrun or srun, or by hand on another node
            if not trained:
                with workers:
                    loop.train(setup, stop, request.callbacks)
            return

        check_not_data(run.own_files(), attrgetter(*DATA_PATHS)(config))
        if not resuming:
            run.check_unused(request.force)
        with run.locked():
            _open_run(request, setup, resuming, trained)
            show_plan(setup)
            with record_failure(run), open_loggers(config, run, setup.data.task) as loggers:
                for split, table in request.tables.items():
                    write_frame(table, copies[split])
                if not trained:
                    with workers:
                        loop.train(setup, stop, request.callbacks, run, loggers, request.on_score)
                run.drop_checkpoint()
                stop.deferring = False
                stop.raise_if_received()
                corpus, device = setup.data.corpus, setup.placement.device
                del setup, workers
                gc.collect()  # Lightning's objects refer to each other, and hold the optimiser's state
                finalize(config, corpus, run, test=request.sweep is None, device=device)
                for file in copies.values():
                    remove(file)
                run.drop_checkpoint()  # its folder is empty only now
                show_result(run)


def _table_copies(request: RunRequest) -> dict[str, Path]:
    """Where the run keeps the splits that were given in memory, so that it can be resumed, until it has finished."""
    in_memory = [split for split in SPLITS if getattr(request.config.data, split) == IN_MEMORY]
    return {split: request.run.checkpoint.with_name(f"{split}.arrow") for split in in_memory}


def _open_run(request: RunRequest, setup: TrainingSetup, resuming: bool, trained: bool) -> None:
    """Mark the run as running. First refuse it if it would have to replace a file that a user made or edited."""
    run, force = request.run, request.force
    if resuming:
        check_same_data(run, setup.data.corpus)
    else:
        run.check_unused(force)  # again, now that no other process can begin here
    claim_report(run.path, texts=True, force=force)
    claim(run.predictions_file("test"), force)
    if not trained:
        claim(run.model, force)
        claim(run.predictions_file("validation"), force)
        check_replaceable(run.analysis_file, force)
        remove(run.analysis_file)  # or it would be taken for this run's
    if resuming:
        record_data_paths(run, request.config, setup.data.corpus)
        run.update(status="running", error=None)
    else:
        run.create(overrides=request.overrides, sweep=request.sweep, **provenance(setup))


def score_on_test(config: Config, run: Run) -> None:
    """For the winner of a sweep."""
    with quiet_libraries(), explain_resource_errors(run), run.locked():
        corpus = load_corpus(config)
        check_same_data(run, corpus)
        with open_loggers(config, run, corpus.task):
            finalize(config, corpus, run, test=True, device="cpu" if config.trainer.accelerator == "cpu" else None)
