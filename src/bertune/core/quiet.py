"""Hiding the log messages, warnings and progress bars of libraries."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide the libraries' advice and loading reports. bertune makes the checks that matter itself."""
    from transformers.utils import logging as transformers_logging

    loggers = [
        logging.getLogger(name)
        for name in ("transformers", "huggingface_hub", "datasets", "lightning.pytorch", "lightning.fabric")
    ]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    # Only the bar for loading weights goes: the Hub's download bars are worth seeing.
    hook = transformers_logging.set_tqdm_hook(lambda make, args, kw: make(*args, **kw | {"disable": True}))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning|transformers|huggingface_hub")
            yield
    finally:
        transformers_logging.set_tqdm_hook(hook)
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def quiet_datasets() -> Iterator[None]:
    """Hides "Generating train split". The bars for downloads are the Hub client's, and stay."""
    import datasets

    hidden = datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if not hidden:
            datasets.enable_progress_bars()


@contextmanager
def quiet_exporter() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
