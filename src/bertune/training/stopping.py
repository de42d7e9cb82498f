"""Ctrl-C, SIGTERM, and a scheduler's notice that the job is to be requeued."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from bertune.errors import Interrupted

REQUEUE = getattr(signal, "SIGUSR2", None)  # Submitit's handler for it requeues the job and exits on the spot


class StopRequests:
    """Turns a signal into `Interrupted`: at once, or while `deferring`, when the loop has saved its work."""

    def __init__(self) -> None:
        self.deferring = self._requeue = False
        self.received: int | None = None
        self._signals = [signal.SIGINT, signal.SIGTERM]
        if REQUEUE and callable(signal.getsignal(REQUEUE)):
            self._signals.append(REQUEUE)

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in self._signals:
                signal.signal(number, self._handle)

    @contextmanager
    def listening(self) -> Iterator[None]:
        former = {number: signal.getsignal(number) for number in self._signals}
        self.listen()
        try:
            yield
        finally:
            if threading.current_thread() is threading.main_thread():
                for number, handler in former.items():
                    signal.signal(number, handler)
            if REQUEUE and self._requeue:  # now that the run is saved
                signal.raise_signal(REQUEUE)

    def raise_if_received(self) -> None:
        if self.received:
            raise Interrupted(self.received)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._requeue |= number == REQUEUE
        # A scheduler may repeat its SIGTERM; only a person's second Ctrl-C means "do not wait".
        if not self.deferring or (self.received and number == signal.SIGINT):
            raise Interrupted(number)
        self.received = number
