"""`bertune.train`: one run, started from Python."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from bertune.config.compose import Composed, build_callbacks, compose
from bertune.config.overrides import by_key
from bertune.config.quoting import as_string, split_overrides
from bertune.core import terminal
from bertune.core.garbage import collection_paused
from bertune.errors import UserError
from bertune.runs import Run

if TYPE_CHECKING:
    from lightning import Callback

    from bertune.data.files import Table


def train(
    overrides: str | Sequence[str] = (),
    callbacks: Sequence["Callback"] = (),
    force: bool = False,
    *,
    train: object = None,
    validation: object = None,
    test: object = None,
) -> Run:
    """Fine-tune one model, as `train.py` does: `train(["model=bert_tiny", "optim.lr=2e-4"], train=frame)`.

    `train`, `validation` and `test` are each a DataFrame, a Dataset or a path. `force` is the command's `--force`.
    The run that comes back has a `path` and a `result`, and can be given to `bertune.load`.
    """
    if not isinstance(overrides, str | Sequence):
        raise UserError('The first argument holds overrides, such as ["model=bert_tiny"]. Give data as train=.')
    callbacks = callbacks if isinstance(callbacks, Iterable) else [callbacks]
    overrides = list(split_overrides(overrides) if isinstance(overrides, str) else overrides)
    tables: dict[str, Table] = {}
    if any(data is not None for data in (train, validation, test)):
        from bertune.training.datamodule import paths_and_tables

        typed = by_key(overrides)
        paths, tables = paths_and_tables(train, validation, test, class_names="data.labels" not in typed)
        if twice := [split for split in paths if f"data.{split}" in typed]:
            raise UserError(f"{twice[0]}= and data.{twice[0]} both give that split: leave one out.")
        overrides += [] if "data" in typed else ["data=file"]
        overrides += [f"data.{split}={as_string(path)}" for split, path in paths.items()]
    composed, settings = compose(overrides)
    if settings.multirun:
        raise UserError("bertune.train runs one job. Start a sweep from the command line.")
    return run_alone(composed, Path(settings.run_dir), force, callbacks, tables)


def run_alone(
    composed: Composed,
    folder: Path,
    force: bool,
    callbacks: Sequence["Callback"] = (),
    tables: Mapping[str, "Table"] | None = None,
) -> Run:
    """A run that is not part of a sweep."""
    try:
        config = composed.config()
        if composed.search:
            raise UserError("search is for `bertune tune`.")
        with terminal.waiting("Loading PyTorch"), collection_paused():  # only now, so that a typo is reported at once
            from bertune.training.fit import RunRequest, fit

        run, callbacks = Run(folder.expanduser().absolute()), [*build_callbacks(config), *callbacks]
        fit(RunRequest(config, run, composed.overrides, callbacks=callbacks, force=force, tables=dict(tables or {})))
    finally:
        with suppress(OSError):
            folder.rmdir()  # Hydra makes it in advance; this removes it only if it is still empty
    return run
