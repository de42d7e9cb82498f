"""The exceptions that reach users as a message instead of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class Interrupted(BaseException):
    """A signal stopped the run. Not a KeyboardInterrupt, which Lightning would turn into exit status 1."""

    def __init__(self, signal: int) -> None:
        self.exit_status = 128 + signal


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest of `choices`, to append to a message."""
    nearest = get_close_matches(word, list(choices), n=1, cutoff=0)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def first_line(error: BaseException) -> str:
    """The gist of a library's exception, to quote in a message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
