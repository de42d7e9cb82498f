"""Starting a worker process for each further device of this machine.

Lightning would start them by running the command again, and with it a whole sweep. Ours get one run's settings.
"""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import torch
from lightning import Callback

from bertune.data.files import Table
from bertune.errors import UserError, first_line
from bertune.training.process_state import environment
from bertune.training.setup import TrainingSetup

READY = b"ready\n"


@contextmanager
def local_workers(setup: TrainingSetup, tables: Mapping[str, Table], callbacks: Sequence[Callback]) -> Iterator[None]:
    """Inside the block, the workers have loaded the data and the model, and are waiting to connect."""
    if not (ranks := setup.placement.worker_ranks):
        yield
        return
    try:
        request = pickle.dumps((setup.config, tables, list(callbacks)))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UserError(
            f"Every process needs a copy of the callbacks, so they must pickle: {first_line(error)}"
        ) from error

    threads = torch.get_num_threads()
    share = max(1, threads // ranks.stop)
    port = str(setup.placement.cluster().main_port)  # a free one, unless it is given
    with ExitStack() as stack:
        stack.enter_context(environment({"MASTER_PORT": port}))
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(share)
        processes = [stack.enter_context(_worker(rank, share, request)) for rank in ranks]
        for rank, process in zip(ranks, processes, strict=True):
            assert process.stdout is not None
            if READY not in iter(process.stdout.readline, b""):
                raise UserError(f"The process for device {rank} failed to start. Its message is above.")
        try:
            yield
        except RuntimeError as error:  # all that torch can tell is that a connection broke
            time.sleep(0.5)
            if ended := [(rank, process.returncode) for rank, process in enumerate(processes, 1) if process.poll()]:
                raise UserError(
                    "The process for device {} ended with status {}, perhaps for lack of memory. ".format(*ended[0])
                    + "`bertune resume` continues from the last checkpoint."
                ) from error
            raise


@contextmanager
def _worker(rank: int, threads: int, request: bytes) -> Iterator[subprocess.Popen]:
    variables = {"LOCAL_RANK": str(rank), "OMP_NUM_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-m", "bertune.training.distributed.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | variables,
        start_new_session=True,  # Ctrl-C is for rank 0, which makes all ranks stop at the same step
    ) as process:
        try:
            assert process.stdin is not None
            process.stdin.write(request)
            process.stdin.close()
            yield process
        except BaseException:
            process.kill()
            raise
