"""What the user sees: results on standard output, notes and progress on standard error."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from rich import progress
from rich.console import Console
from rich.text import Text


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Under `| tee`, Ctrl-C closes the pipe first. The run must continue, to save its checkpoint."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


# Markup is off because file names, labels and texts are the user's and must print as they are.
_out = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_err = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

PLAIN_LINE_SECONDS = 30


def _printable(text: str) -> str:
    """Control characters become escapes, and so does whatever the output's encoding lacks, as on older Windows."""
    text = text.encode(_out.encoding, "backslashreplace").decode(_out.encoding)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(heading: str = "", text: str = "") -> None:
    _out.print(Text.assemble((f"{_printable(heading):<9} " if heading else "", "bold"), _printable(text)))


def say_weighted(heading: str, text: str, words: Sequence[tuple[str, str, float]]) -> None:
    """Print (space, word, weight) triples on green for a positive weight and red otherwise, darker for larger ones."""
    heaviest = max((abs(weight) for *_, weight in words), default=0) or 1
    line = Text.assemble((f"{_printable(heading):<9} ", "bold"), text)
    for space, word, weight in words:
        pale = round(235 - 165 * abs(weight) / heaviest)
        colour = f"rgb({pale},235,{pale})" if weight > 0 else f"rgb(255,{pale},{pale})"
        line.append(space).append(_printable(word), f"black on {colour}" if abs(weight) > heaviest / 10 else "")
    _out.print(line)


def note(text: str, heading: str = "Note", style: str = "yellow") -> None:
    _err.print(Text.assemble((f"{heading:<9} ", f"bold {style}"), _printable(text)))


def error(text: str) -> None:
    note(text, "Error", "red")


def table(rows: Sequence[Sequence[str]]) -> None:
    """Print a header and its rows: the first column to the left, the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for number, (name, *cells) in enumerate(rows):
        line = "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        _out.print(_printable(line), style="" if number else "bold")


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def waiting(text: str) -> AbstractContextManager:
    """Show a spinner during the block, if the output is a terminal."""
    return _err.status(text) if _err.is_interactive else nullcontext()


class Bar:
    """A progress bar in a terminal; elsewhere a plain line now and then."""

    def __init__(self, title: str, total: int) -> None:
        self.title, self.total, self.done = title, total, 0
        self.rate = self._effort = 0.0
        self._started = self._last_line = time.monotonic()
        self._display = progress.Progress(
            progress.TextColumn("{task.description:<9}", style="bold", markup=False),
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.fields[status]}", markup=False),
            console=_err,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=_out.is_terminal,
        )
        self._task = self._display.add_task(title, total=total, status="")
        self._live = _err.is_interactive
        if self._live:
            self._display.start()

    def advance(self, rows: int, effort: float | None = None) -> None:
        """Count rows done. Where rows differ in length, `effort` is how many average rows these were worth."""
        self.done += rows
        self._effort += rows if effort is None else effort
        self.rate = self._effort / max(time.monotonic() - self._started, 1e-9)
        left = max(0, self.total - self._effort) / self.rate
        self.show(self.done, f"{self.rate:,.1f} rows/s, {duration(left)} left")

    def show(self, done: int, detail: str) -> None:
        status = f"{done:,}/{self.total:,}, {detail}"
        self._display.update(self._task, completed=done, total=self.total, status=status)
        if not self._live and time.monotonic() - self._last_line >= PLAIN_LINE_SECONDS:
            self._last_line = time.monotonic()
            note(status, self.title, style="")

    def close(self) -> None:
        if self._live:
            self._display.stop()
