"""The jobs of a sweep.

Jobs may run in other processes or on other machines, so all that is known of them is in the sweep's folder.
"""

import functools
import gc
import shlex
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from bertune import terminal
from bertune.cli.settings import Composed, build_callbacks
from bertune.errors import Pruned, UserError, first_line
from bertune.report.jobs import Job, find_jobs, identity
from bertune.runs import Run, exclusive


def run_job(composed: Composed, sweep: Path, folder: Path, watchers: Sequence[Any] = ()) -> Run:
    """Start, resume or skip the job with these settings. Its failure is recorded, and does not stop the others."""
    key = xxhash.xxh3_64_hexdigest(identity(composed.values).encode())
    run = _find_run(sweep, folder, key)
    origin = {"name": sweep.name, "key": key, "depth": len(run.path.relative_to(sweep).parts)}
    terminal.say(f"Job {run.path.name}", shlex.join(composed.overrides))
    if run.exists and "data" not in run.result:  # it was refused before it began
        (run.path / "result.json").unlink()
    status = run.result["status"] if run.exists else None
    try:
        config = composed.config()
        from bertune.training.corpus import load_corpus
        from bertune.training.fit import Order, fit
        from bertune.training.provenance import check_same_data

        _exempt_the_libraries()
        if status == "finished":
            check_same_data(run, load_corpus(config))
            terminal.say("Skipped", "It has finished already.")
        else:
            fit(Order(config, run, composed.overrides, origin, build_callbacks(config), watchers), resuming=run.exists)
    except Pruned:
        terminal.say("Pruned", "It is behind the earlier trials.")
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        terminal.error(str(error))
        if status == "finished":  # on other data than the jobs to come would see
            sys.exit(1)
        with suppress(UserError), exclusive(run.path):  # unless another process is training it
            record = run.update if run.exists else run.create
            record(overrides=composed.overrides, sweep=origin, status="failed", error=first_line(error))
    terminal.say()
    gc.collect()
    return run


@functools.cache
def _exempt_the_libraries() -> None:
    """Each job collects its garbage, and would spend most of a second on torch's million lasting objects."""
    gc.collect()
    gc.freeze()


def own_jobs(sweep: Path) -> list[Job]:
    """Not the single runs or other sweeps that share its folder."""
    return [job for job in find_jobs(sweep) if (job.result.get("sweep") or {}).get("depth") == job.name.count("/") + 1]


def _find_run(sweep: Path, folder: Path, key: str) -> Run:
    """Jobs are known by their settings, since their numbers shift when a sweep is repeated with more values."""
    for job in own_jobs(sweep):
        if job.result["sweep"]["key"] == key:
            if job.run.path != folder:
                with suppress(OSError):
                    folder.rmdir()  # Hydra made it, and it is empty
            return job.run
    return Run(folder.with_name(f"{folder.name}-{key[:6]}") if Run(folder).exists else folder)
