"""The parts of `bench.py` and `race.py`."""
