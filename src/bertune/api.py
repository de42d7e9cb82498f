"""`bertune.train`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from bertune.config.compose import Composed, build_callbacks, compose
from bertune.config.quoting import split_overrides
from bertune.core import terminal
from bertune.errors import UserError
from bertune.runs import Run

if TYPE_CHECKING:
    from lightning import Callback


def train(overrides: str | Sequence[str] = (), callbacks: Sequence["Callback"] = (), force: bool = False) -> Run:
    """Fine-tune one model, as in `train(["data=sst2", "optim.lr=2e-5"])`. `force` is the command's `--force`.

    The run that comes back has a `path` and a `result`, and can be given to `bertune.load`.
    """
    composed, settings = compose(split_overrides(overrides) if isinstance(overrides, str) else overrides)
    if settings.multirun:
        raise UserError("bertune.train runs one job. Start a sweep from the command line.")
    return run_alone(composed, Path(settings.run_dir), force, callbacks)


def run_alone(composed: Composed, folder: Path, force: bool, callbacks: Sequence["Callback"] = ()) -> Run:
    try:
        config = composed.config()
        if composed.search:
            raise UserError("search is for `bertune tune`.")
        with terminal.waiting("Loading PyTorch"):  # only now, so that a mistyped setting is answered at once
            from bertune.training.fit import RunRequest, fit

        run = Run(folder.expanduser().absolute())
        fit(RunRequest(config, run, composed.overrides, callbacks=[*build_callbacks(config), *callbacks], force=force))
    finally:
        with suppress(OSError):
            folder.rmdir()  # Hydra makes it in advance; this removes it only if it is still empty
    return run
