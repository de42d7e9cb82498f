"""Ctrl-C, SIGTERM, and a scheduler's notice that the job is to be requeued."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from bertune.errors import Interrupted

REQUEUE_WAIT_SECONDS = 30


class StopRequests:
    """Turns a signal into `Interrupted`. While `deferring`, it only notes the signal, so that the run can save first.

    Submitit requeues a job on SIGUSR2 and ignores SIGTERM, which Slurm sends first when it pre-empts a job. So in
    a Submitit job, SIGTERM only asks for a checkpoint. If the job was cancelled, Slurm kills it shortly after.
    """

    def __init__(self) -> None:
        self.deferring = self.wants_checkpoint = self._requeue = False
        self.received: int | None = None
        self._in_submitit = "SUBMITIT_FOLDER" in os.environ
        self._signals = [signal.SIGINT, signal.SIGTERM, *([signal.SIGUSR2] if self._in_submitit else [])]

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
            if self._requeue:  # the run is saved now
                signal.raise_signal(signal.SIGUSR2)
                # Submitit's handler has exited, unless this is not the job's first task. If another task ended
                # now, Slurm might kill the first before it has requeued the job.
                time.sleep(REQUEUE_WAIT_SECONDS)

    def raise_if_received(self) -> None:
        if self.received:
            raise Interrupted(self.received)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._in_submitit and number == signal.SIGTERM:
            self.wants_checkpoint = True
            return
        self._requeue |= self._in_submitit and number == signal.SIGUSR2
        # A scheduler may repeat its SIGTERM; only a second Ctrl-C means "stop without saving".
        if not self.deferring or (self.received and number == signal.SIGINT):
            raise Interrupted(number)
        self.received = number
