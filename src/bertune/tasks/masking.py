"""BERT's two pretraining objectives, as changes to a sequence (Devlin et al. 2019)."""

import re

import numpy as np

from bertune.data.encoding import TextEncoder
from bertune.errors import UserError

CHOSEN = 0.15  # the share of the tokens that the model must predict
MASKED, RANDOM = 0.8, 0.1  # of those chosen; the others stay as they are
MAX_DROPPED = 12  # tokens that are cut off the end of a pair's second text


def mask_token(encoder: TextEncoder) -> str:
    for token in encoder.specials:
        if re.fullmatch(r"\W*mask\W*", token, re.IGNORECASE):
            return token
    raise UserError("This model's tokenizer has no mask token, which task=pretrain needs.")


def chosen_count(tokens: int | np.ndarray) -> np.ndarray:
    """How many tokens the model must predict, in sequences with this many ordinary tokens."""
    return np.minimum(np.maximum(np.rint(CHOSEN * tokens), 1), tokens).astype(int)


def corrupt(
    ids: np.ndarray, positions: np.ndarray, count: int, encoder: TextEncoder, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Mask or replace the tokens at `count` of the `positions`. Returns the changed ids, and the positions chosen."""
    chosen = np.sort(rng.choice(positions, min(count, len(positions)), replace=False))
    draws, ids = rng.random(len(chosen)), ids.copy()
    ids[chosen[draws < MASKED]] = encoder.specials[mask_token(encoder)]
    swapped = chosen[draws >= 1 - RANDOM]
    ids[swapped] = rng.choice(encoder.ordinary_ids, len(swapped))
    return ids, chosen


def sentence_pair(
    ids: np.ndarray, other: np.ndarray, encoder: TextEncoder, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Cut `ids` in two, after a sentence if it has several. Half the time, part of `other` replaces the second.

    Returns the two texts, and whether the second follows the first.
    """
    stops = [encoder.backend.token_to_id(mark) or -1 for mark in ".!?\u3002"]

    def sentence_starts(tokens: np.ndarray) -> np.ndarray:
        return 1 + np.flatnonzero(np.isin(tokens[:-1], stops))

    cuts = sentence_starts(ids)
    cut = rng.choice(cuts) if len(cuts) else rng.integers(1, max(len(ids), 2))
    if not (length := min(len(ids) - cut, len(other))) > 0:
        return ids[:cut], ids[cut:], True
    # True and false second texts start alike, are equally long and end in mid-sentence, so only their meaning differs.
    starts = np.concatenate([sentence_starts(other), [0]]) if len(cuts) else np.arange(len(other))
    start = rng.choice(starts[starts + length <= len(other)])
    length = max(1, length - rng.integers(1, 2 + min(length // 3, MAX_DROPPED)))
    follows = bool(rng.random() < 0.5)
    return ids[:cut], (ids[cut:] if follows else other[start:])[:length], follows
