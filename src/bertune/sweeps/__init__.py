"""Grid sweeps and searches: many runs in one folder."""
