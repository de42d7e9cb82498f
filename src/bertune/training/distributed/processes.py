"""Starting a machine's further ranks. Each is handed the run's settings, and never sees the command line."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from lightning import Callback

from bertune.config.schema import Config
from bertune.errors import UserError, first_line
from bertune.training.trainer import Placement

READY = b"ready\n"


@contextmanager
def local_ranks(placement: Placement, config: Config, callbacks: Sequence[Callback]) -> Iterator[None]:
    """Within the block they are prepared, and waiting to connect."""
    if not placement.to_start:
        yield
        return
    try:
        order = pickle.dumps((config, list(callbacks)))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UserError(
            f"Every process needs a copy of the callbacks, so they must pickle: {first_line(error)}"
        ) from error

    threads = torch.get_num_threads()
    share = max(1, threads // placement.to_start.stop)
    port = str(placement.cluster().main_port)  # a free one, unless it is given
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, MASTER_PORT=port))
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(share)
        processes = [stack.enter_context(_follower(rank, share, order)) for rank in placement.to_start]
        for rank, process in zip(placement.to_start, processes, strict=True):
            assert process.stdout is not None
            if READY not in iter(process.stdout.readline, b""):
                raise UserError(f"The process for device {rank} failed to start. Its message is above.")
        try:
            yield
        except RuntimeError as error:  # all that torch can tell is that a connection broke
            time.sleep(0.5)
            if ended := [(rank, one.returncode) for rank, one in enumerate(processes, 1) if one.poll()]:
                raise UserError(
                    "The process for device {} ended with status {}, perhaps for lack of memory. ".format(*ended[0])
                    + "`bertune resume` continues from the last checkpoint."
                ) from error
            raise


@contextmanager
def _follower(rank: int, threads: int, order: bytes) -> Iterator[subprocess.Popen]:
    variables = {"LOCAL_RANK": str(rank), "OMP_NUM_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-m", "bertune.training.distributed.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | variables,
        start_new_session=True,  # Ctrl-C is for the leader, which has all ranks stop at the same step
    ) as process:
        try:
            assert process.stdin is not None
            process.stdin.write(order)
            process.stdin.close()
            yield process
        except BaseException:
            process.kill()
            raise
