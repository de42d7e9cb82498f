"""A run from start to finish, and what is recorded when it ends any other way."""

import gc
import platform
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lightning import Callback
from safetensors import SafetensorError

from bertune import terminal
from bertune.config import Config
from bertune.errors import Interrupted, Pruned, UserError, first_line
from bertune.runs import Run
from bertune.training import loop
from bertune.training.conclusion import conclude
from bertune.training.corpus import Corpus, load_corpus
from bertune.training.preparation import Prepared, prepare
from bertune.training.processes import local_ranks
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

    def origin(self) -> dict[str, Any]:
        return {"overrides": self.overrides, "sweep": self.sweep}


def fit(order: Order, resuming: bool = False) -> None:
    """A job of a sweep leaves the test split unscored."""
    config, run, stop = order.config, order.run, StopRequests()
    with terminal.quiet_libraries(), stop.listening(), _advice(run):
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
                run.create(**order.origin(), **_description(job))
            show_plan(job)
            with _recording_failure(run), tracking(config, run, job.data.corpus.task) as loggers:
                if not trained:
                    with local_ranks(job.placement, config, order.callbacks):
                        loop.train(job, run, stop, loggers, [*order.callbacks, *order.watchers])
                shutil.rmtree(run.checkpoint.parent, ignore_errors=True)
                stop.deferring = False
                stop.raise_if_received()
                gc.collect()  # Lightning's objects refer to each other, and hold the optimiser's state
                conclude(config, job.data.corpus, run, test=order.sweep is None, device=job.placement.device)
                show_result(run)


def score_on_test(config: Config, run: Run) -> None:
    """For the winner of a sweep."""
    with terminal.quiet_libraries(), _advice(run), run.locked():
        corpus = load_corpus(config)
        check_same_data(run, corpus)
        with tracking(config, run, corpus.task):
            conclude(config, corpus, run, test=True, device="cpu" if config.trainer.accelerator == "cpu" else None)


def _description(job: Prepared) -> dict[str, Any]:
    corpus, config, settings = job.data.corpus, job.config, asdict(job.config)
    # Stored so that the run can be resumed from any working directory.
    settings["data"] |= {"source": None if config.data.train or config.data.name == "sample" else corpus.source}
    settings["model"] |= {"extra_tokens": config.model.extra_words() or None}
    for section, key in [
        ("model", "name"),
        *(("data", key) for key in ("source", "train", "validation", "test")),
    ]:
        if (value := settings[section][key]) and (path := Path(value).expanduser()).exists():
            settings[section][key] = str(path.absolute())
    libraries = ("bertune", "torch", "lightning", "transformers", "datasets")
    return {
        "monitor": job.monitor,
        "data": {
            "fingerprint": corpus.fingerprint,
            "validation_fingerprint": corpus.splits["validation"].fingerprint,
            "labels": corpus.task.labels,
            "rows": {name: len(split) for name, split in corpus.splits.items()},
            "notes": corpus.notes,
        },
        "hardware": job.placement.describe(),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in libraries},
        "config": settings,
    }


def check_same_data(run: Run, corpus: Corpus) -> None:
    if corpus.fingerprint != run.result["data"]["fingerprint"]:
        raise UserError(
            f"The data in {corpus.source} has changed since this run began, so nothing can be "
            "added to it. Restore the data, or start anew in another folder."
        )


@contextmanager
def _recording_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except Pruned:
        run.update(status="pruned")
        for folder in (run.checkpoint.parent, run.model):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    except Interrupted:
        run.update(status="interrupted")
        if not run.result.get("sweep"):
            terminal.note(f"To continue: {_resume_command(run)}", "Stopped")
        raise
    except Exception as error:
        with suppress(OSError):  # the disk may be what failed
            run.update(status="failed", error=first_line(error))
        raise


@contextmanager
def _advice(run: Run) -> Iterator[None]:
    """Explain a lack of memory or disk. Libraries wrap these in their own errors, so go by the text."""
    try:
        yield
    except (OSError, RuntimeError, MemoryError, SafetensorError) as error:
        text = f"{error!r} {error.__context__!r}".lower()
        if any(sign in text for sign in ("no space left", "quota exceeded", "file too large")):
            after = (
                f"what was saved before is whole. Then: {_resume_command(run)}" if run.exists else "then start again."
            )
            raise UserError(f"The disk is full. Free some space; {after}") from error
        if any(sign in text for sign in ("out of memory", "allocate memory", "memoryerror")):
            raise UserError(
                "Out of memory. Halve data.batch_size and double trainer.accumulate_grad_batches for the same "
                "result in less memory, or lower data.max_length, or freeze layers with model.freeze."
            ) from error
        raise


def _resume_command(run: Run) -> str:
    return f"bertune resume {shlex.quote(run.short_path)}"
