"""Overrides, as in `optim.lr=2e-5`."""

from collections.abc import Iterable

DATA_PATHS = ("data.source", "data.train", "data.validation", "data.test")


def by_key(overrides: Iterable[str]) -> dict[str, str]:
    """The value that each of a run's overrides gives its key."""
    pairs = (override.partition("=") for override in overrides)
    return {key.lstrip("+"): value for key, _, value in pairs}
