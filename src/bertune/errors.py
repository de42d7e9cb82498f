"""The exceptions that reach users as a message instead of a traceback, and the phrases that messages share."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class UserError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class Interrupted(BaseException):
    """A signal stopped the run. Not a KeyboardInterrupt, which Lightning would turn into exit status 1."""

    def __init__(self, signal: int) -> None:
        self.exit_status = 128 + signal


class Pruned(Exception):
    """A search gave up on this trial in mid-run."""


def diverged(step: int) -> UserError:
    return UserError(
        f"Training diverged: the loss or the weights were no longer finite by step {step}. "
        "Try a lower optim.lr, or trainer.precision=32."
    )


def require(module: str, extra: str) -> ModuleType:
    """Import a module that only an extra installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f'This needs {module} ({error}). In bertune\'s folder, run: pip install ".[{extra}]"'
        ) from error


def counted(number: float, noun: str, plural: str | None = None) -> str:
    """As in "1 row" and "2,000 rows"."""
    return f"{number:,.10g} {noun if number == 1 else plural or noun + 's'}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest of `choices`, to append to a message."""
    nearest = get_close_matches(word, list(choices), n=1, cutoff=0)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def first_line(error: BaseException) -> str:
    """The first line of a library's exception, to quote in a message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
