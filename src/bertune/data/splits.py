"""Choosing rows. Choices go by a hash of each text, so the order of a file's rows never matters."""

import numpy as np


def _quotas(counts: np.ndarray, total: int) -> np.ndarray:
    """Share `total` among classes in proportion to `counts`, by largest remainder."""
    exact = counts * total / counts.sum()
    quotas = exact.astype(int)
    quotas[np.argsort(quotas - exact, kind="stable")[: total - quotas.sum()]] += 1
    return quotas


def _by_class(order: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
    """`order` split by class, keeping its sequence within each."""
    grouped = order[np.argsort(targets[order], kind="stable")]
    return np.split(grouped, np.flatnonzero(np.diff(targets[grouped])) + 1)


def hold_out(keys: np.ndarray, targets: np.ndarray, share: float) -> np.ndarray:
    """A mask of about `share` of each class's distinct texts. Equal texts stay together.

    Every class keeps a text to train on, and gives at least one if it has two.
    """
    order = np.lexsort((targets, keys))
    _, firsts = np.unique(keys[order], return_index=True)
    held = []
    for members in _by_class(order[firsts], targets):
        count = min(max(round(share * len(members)), 1), len(members) - 1)
        held.append(keys[members[:count]])
    return np.isin(keys, np.concatenate(held))


def subset(keys: np.ndarray, targets: np.ndarray | None, size: int | None, seed: int) -> np.ndarray:
    """The places, in order, of `size` rows drawn at random with the classes in proportion."""
    if size is None or size >= len(keys):
        return np.arange(len(keys))
    targets = np.zeros(len(keys), int) if targets is None else targets
    classes = _by_class(np.random.default_rng(seed).permutation(np.lexsort((targets, keys))), targets)
    quotas = _quotas(np.array([len(members) for members in classes]), size)
    return np.sort(np.concatenate([members[:quota] for members, quota in zip(classes, quotas, strict=True)]))
