"""The process of a rank that `processes.py` started."""

import os
import pickle
import sys

from bertune.core.quiet import quiet_libraries
from bertune.errors import Interrupted, UserError
from bertune.training import loop
from bertune.training.distributed.processes import READY
from bertune.training.setup import prepare
from bertune.training.stopping import StopRequests


def main() -> None:
    config, callbacks = pickle.load(sys.stdin.buffer)
    with quiet_libraries(), (stop := StopRequests()).listening():  # Slurm signals every process of a job
        job = prepare(config)
        os.write(1, READY)
        os.dup2(2, 1)  # nobody reads the pipe from here on
        try:
            loop.train(job, None, stop, [], callbacks)
        except (Interrupted, UserError):
            sys.exit(1)  # all ranks meet these together, and the leader tells the user


if __name__ == "__main__":
    main()
