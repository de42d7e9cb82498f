"""`bertune COMMAND`: running a command, and turning errors and signals into exit statuses."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from bertune.cli.arguments import parse
from bertune.errors import Interrupted, UserError


def _interrupt(number: int, _: object) -> None:
    raise Interrupted(number)


def _skip_final_collection() -> None:
    """At exit, Python would spend over a second collecting the objects of torch and transformers."""
    gc.freeze()
    # Triton, which comes with torch's CUDA build, would report the uncollected objects as pages of "leaks".
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    if added := str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        yield
    finally:
        if added:
            sys.path.remove(str(folder))


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(list(sys.argv[1:] if argv is None else argv))
    if argv is None:  # run as a command, so these changes to the whole process affect no caller
        atexit.register(_skip_final_collection)
        signal.signal(signal.SIGTERM, _interrupt)  # so that half-written files are cleared away, as on Ctrl-C
        # Collecting less often saves time, but in training a reference cycle may hold large tensors.
        if args.command not in ("train", "tune", "resume"):
            gc.set_threshold(200_000)
    from bertune.core import terminal

    try:
        with _importable(Path.cwd()):  # so that a class named on the command line can live beside the data
            import_module(f"bertune.cli.{args.command}").command(args)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError) as error:
        terminal.error(str(error))
        sys.exit(1)
    except Interrupted as stop:
        sys.exit(stop.exit_status)
    except KeyboardInterrupt:
        sys.exit(130)
