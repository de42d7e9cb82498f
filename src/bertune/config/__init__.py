"""A run's settings: their schema, and how Hydra composes them from `conf/`."""
