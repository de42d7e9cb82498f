"""How many threads to compute with."""

import os

import joblib


def usable_cpus() -> int:
    """OMP_NUM_THREADS if it is set, and otherwise the CPUs that the affinity mask and a container's quota allow."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(asked)) if asked.isdecimal() else joblib.cpu_count()
