"""How many threads to compute with."""

import os


def usable_cpus() -> int:
    """OMP_NUM_THREADS if it is set, and otherwise the CPUs that the affinity mask and a container's quota allow."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(asked))
    import joblib  # slow to import

    return joblib.cpu_count()
