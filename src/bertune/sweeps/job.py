"""The jobs of a sweep.

Jobs may run in other processes or on other machines, so all that is known of them is in the sweep's folder.
"""

import atexit
import functools
import gc
import shlex
import traceback
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from bertune.config.compose import Composed, build_callbacks
from bertune.config.overrides import DATA_PATHS, by_key
from bertune.config.schema import Config, validate
from bertune.core import terminal
from bertune.errors import Pruned, UserError, first_line
from bertune.runs import Run
from bertune.runs.folder import exclusive
from bertune.runs.identity import Settings, flatten, identity
from bertune.runs.jobs import Job, find_jobs, has_begun
from bertune.runs.records import JobRecord, RefusedRecord, SweepOrigin
from bertune.sweeps.launching import is_first_task

if TYPE_CHECKING:
    from bertune.tasks.corpus import Corpus
    from bertune.training.callbacks.best_model import ScoreListener


class DataChanged(UserError):
    """New jobs would read different data from the earlier ones. This stops the whole sweep."""


def run_job(
    composed: Composed,
    sweep: Path,
    folder: Path,
    force: bool = False,
    on_score: "ScoreListener | None" = None,
) -> Run:
    """Start, resume or skip the job with these settings. Its failure is recorded, and does not stop the others."""
    earlier = own_jobs(sweep)
    key, run = _find_run(earlier, composed, folder)
    depth, report_texts = len(run.path.relative_to(sweep).parts), composed.values.get("report_texts")
    origin = SweepOrigin(name=sweep.name, key=key, depth=depth, report_texts=report_texts).model_dump()
    terminal.say(f"Job {run.path.name}", shlex.join(composed.overrides))
    previous = run.read_record() if run.exists else None
    if isinstance(previous, RefusedRecord) and is_first_task():
        (run.path / "result.json").unlink()
    finished = previous is not None and previous.status == "finished"
    try:
        config = composed.config()
        from bertune.tasks.corpus import load_corpus
        from bertune.training.fit import RunRequest, fit
        from bertune.training.provenance import check_same_data, record_data_paths

        _hide_libraries_from_gc()
        check_data = functools.partial(_check_data_unchanged, earlier, _settings_of(composed))
        if finished:
            check_same_data(run, corpus := load_corpus(config))
            record_data_paths(run, config, corpus)
            terminal.say("Skipped", "It has finished already.")
        else:
            request = RunRequest(
                config, run, composed.overrides, origin, build_callbacks(config), on_score, force, check_data
            )
            fit(request, resuming=run.exists)
    except Pruned:
        terminal.say("Pruned", "It is doing worse than the earlier trials.")
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        if finished or isinstance(error, DataChanged):
            _remove_if_empty(run.path)
            raise DataChanged(str(error)) from error
        terminal.error(str(error))
        if is_first_task():
            with suppress(UserError), exclusive(run.path):  # unless another process is training it
                run.keep_checksums()
                write = run.update if run.exists else run.create
                write(overrides=composed.overrides, sweep=origin, status="failed", error=first_line(error))
    terminal.say()
    gc.collect()
    return run


@functools.cache
def _hide_libraries_from_gc() -> None:
    """Garbage is collected after each job, and going through torch's own objects would take most of a second."""
    gc.collect()
    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton reports its objects as leaked


def own_jobs(sweep: Path) -> list[Job[JobRecord]]:
    """This sweep's jobs, without the single runs or other sweeps that share its folder."""
    return [job for job in find_jobs(sweep) if job.record.sweep and job.record.sweep.depth == job.name.count("/") + 1]


def _find_run(earlier: list[Job[JobRecord]], composed: Composed, folder: Path) -> tuple[str, Run]:
    """The job's key and run. Jobs are matched by their settings, since their numbers shift when a sweep is extended."""
    try:
        settings = _settings_of(composed)
    except UserError:  # it is reported as the job's failure
        settings = None
    key = xxhash.xxh3_64_hexdigest((settings.identity if settings else identity(composed.values)).encode())

    def is_same(job: Job[JobRecord]) -> bool:
        """For jobs whose key was computed differently, by an older bertune."""
        if has_begun(job):
            return settings is not None and job.settings.matches(settings)
        return job.overrides == by_key(composed.overrides)

    same_key = [job for job in earlier if job.record.sweep and job.record.sweep.key == key]
    same = same_key or list(filter(is_same, earlier))
    if same:
        if same[0].run.path != folder:
            _remove_if_empty(folder)
        return key, same[0].run
    try:
        Run(folder).check_unused()
    except UserError:  # it holds another job, or a user's file that the run would replace
        folder = folder.with_name(f"{folder.name}-{key[:6]}")
    return key, Run(folder)


def _remove_if_empty(folder: Path) -> None:
    """Hydra makes each job's folder in advance."""
    with suppress(OSError):
        folder.rmdir()


def _settings_of(composed: Composed) -> Settings:
    config = composed.config()
    values = flatten(config) | {"model.extra_tokens": config.model.extra_words() or None}  # as a run stores it
    return Settings(values, by_key(composed.overrides))


def _check_data_unchanged(earlier: list[Job[JobRecord]], settings: Settings, corpus: "Corpus") -> None:
    """Refuse a job if the earlier jobs that read the same source found other rows there."""
    from bertune.tasks.corpus import load_corpus
    from bertune.training.provenance import has_same_data

    source = ("data.name", "data.source", "data.subset", "data.train")
    peers = {
        job.training_data: job
        for job in filter(has_begun, earlier)
        if job.record.status in ("finished", "pruned") and all(job.settings.agrees_on(key, settings) for key in source)
    }
    for job in peers.values():
        if has_same_data(job.run, corpus):
            continue
        # Different columns or limits also change the rows, so read today's files again with that job's settings.
        stored = asdict(job.record.config)
        here = {
            key.removeprefix("data."): settings.values[key]
            for key in (*DATA_PATHS, "data.revision")
            if job.settings.agrees_on(key, settings)
        }
        try:
            config = validate(Config, stored | {"data": stored["data"] | here})
            unchanged = has_same_data(job.run, load_corpus(config))
        except UserError:
            unchanged = False
        if not unchanged:
            raise DataChanged(
                f"The data in {corpus.source} has changed since job {job.name} was trained, so new jobs could not be "
                "compared with it. Restore the data, or start anew in another hydra.sweep.dir."
            )
