"""The main program of a worker process. `processes.py` starts one for each further device."""

import os
import pickle
import sys

from bertune.core.quiet import quiet_libraries
from bertune.errors import Interrupted, UserError
from bertune.training import loop
from bertune.training.distributed.processes import READY
from bertune.training.setup import set_up
from bertune.training.stopping import StopRequests


def main() -> None:
    config, tables, callbacks = pickle.load(sys.stdin.buffer)
    with quiet_libraries(), (stop := StopRequests()).listening():  # Slurm signals every process of a job
        setup = set_up(config, tables)
        os.write(1, READY)
        os.dup2(2, 1)  # nobody reads the pipe from here on
        try:
            loop.train(setup, stop, callbacks)
        except (Interrupted, UserError):
            sys.exit(1)  # all ranks get these at the same step, and rank 0 tells the user


if __name__ == "__main__":
    main()
