"""A run from start to finish, and what is recorded when it ends any other way."""

import gc
import platform
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lightning import Callback
from safetensors import SafetensorError

from bertune import terminal
from bertune.config import Config
from bertune.errors import Interrupted, UserError, first_line
from bertune.training import loop
from bertune.training.preparation import Prepared, prepare
from bertune.training.run import Run
from bertune.training.stopping import StopRequests
from bertune.training.summary import short_path, show_plan, show_result
from bertune.training.tracking import tracking


def fit(config: Config, run: Run, callbacks: Sequence[Callback] = (), resuming: bool = False) -> None:
    if not resuming:
        run.check_unused()
    stop = StopRequests()
    with terminal.quiet_libraries(), stop.listening(), _advice(run):
        job = prepare(config)
        with run.locked():
            if resuming:
                _check_same_data(run, job)
                run.update(status="running", error=None)
            else:
                run.create(**_description(config, job))
            show_plan(config, job.classifier, job.data, job.hardware)
            with _recording_failure(run), tracking(config, run) as loggers:
                if "train_steps" not in run.result:
                    loop.train(config, job, run, stop, loggers, callbacks)
                shutil.rmtree(run.checkpoint.parent, ignore_errors=True)
                stop.deferring = False
                stop.raise_if_received()
                if "test" in job.data.splits:
                    gc.collect()  # Lightning's objects refer to each other, and hold the optimiser's state
                    loop.test(config, job, run)
                run.update(status="finished")
                show_result(run)


def _description(config: Config, job: Prepared) -> dict[str, Any]:
    corpus, settings = job.data.corpus, asdict(config)
    # Stored so that the run can be resumed from any working directory.
    settings["data"] |= {"source": None if config.data.train or config.data.name == "sample" else corpus.source}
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
            "fingerprint": job.data.fingerprint(),
            "labels": corpus.labels,
            "rows": {name: len(split) for name, split in corpus.splits.items()},
            "notes": corpus.notes,
        },
        "hardware": job.hardware,
        "versions": {"python": platform.python_version()} | {name: version(name) for name in libraries},
        "config": settings,
    }


def _check_same_data(run: Run, job: Prepared) -> None:
    if job.data.fingerprint() != run.result["data"]["fingerprint"]:
        raise UserError(
            f"The data in {job.data.corpus.source} has changed since this run began, so the run cannot "
            "continue. Restore the data, or start a new run."
        )


@contextmanager
def _recording_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except Interrupted:
        run.update(status="interrupted")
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
            saved = (run.path / "result.json").exists()
            after = f"what was saved before is whole. Then: {_resume_command(run)}" if saved else "then start again."
            raise UserError(f"The disk is full. Free some space; {after}") from error
        if any(sign in text for sign in ("out of memory", "allocate memory", "memoryerror")):
            raise UserError(
                "Out of memory. Halve data.batch_size and double trainer.accumulate_grad_batches for the same "
                "result in less memory, or lower data.max_length, or freeze layers with model.freeze."
            ) from error
        raise


def _resume_command(run: Run) -> str:
    return f"bertune resume {shlex.quote(short_path(run))}"
