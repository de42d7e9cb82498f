"""Ctrl-C and SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from bertune.errors import Interrupted

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequests:
    """Turns a signal into `Interrupted`: at once, or while `deferring`, when the loop has saved its work."""

    def __init__(self) -> None:
        self.deferring = False
        self.received: int | None = None

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                signal.signal(number, self._handle)

    @contextmanager
    def listening(self) -> Iterator[None]:
        former = {number: signal.getsignal(number) for number in SIGNALS}
        self.listen()
        try:
            yield
        finally:
            if threading.current_thread() is threading.main_thread():
                for number, handler in former.items():
                    signal.signal(number, handler)

    def raise_if_received(self) -> None:
        if self.received:
            raise Interrupted(self.received)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # A scheduler may repeat its SIGTERM; only a person's second Ctrl-C means "do not wait".
        if not self.deferring or (self.received and number == signal.SIGINT):
            raise Interrupted(number)
        self.received = number
