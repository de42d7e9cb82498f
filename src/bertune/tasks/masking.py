"""BERT's two pretraining objectives, as changes to a sequence (Devlin et al. 2019)."""

import re
from typing import Any

import numpy as np

from bertune.data.encoding import TextEncoder
from bertune.errors import UserError

CHOSEN = 0.15
MASKED, RANDOM = 0.8, 0.1  # of those chosen; the others stay as they are


def mask_token(encoder: TextEncoder) -> str:
    for token in encoder.specials:
        if re.fullmatch(r"\W*mask\W*", token, re.IGNORECASE):
            return token
    raise UserError("This model's tokenizer has no mask token, which task=pretrain needs.")


def chosen_count(tokens: Any) -> Any:
    """Of a sequence's own tokens. Works on arrays too."""
    return np.minimum(np.maximum(np.rint(CHOSEN * tokens), 1), tokens).astype(int)


def corrupt(
    ids: np.ndarray, places: np.ndarray, encoder: TextEncoder, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Choose among `places`. Returns the changed ids, and the places chosen."""
    picks = np.sort(rng.choice(places, chosen_count(len(places)), replace=False))
    fate, ids = rng.random(len(picks)), ids.copy()
    ids[picks[fate < MASKED]] = encoder.specials[mask_token(encoder)]
    swapped = picks[fate >= 1 - RANDOM]
    ids[swapped] = rng.choice(encoder.ordinary_ids, len(swapped))
    return ids, picks


def sentence_pair(
    ids: np.ndarray, other: np.ndarray, encoder: TextEncoder, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Cut `ids` in two, after a sentence if it has several. Half the time, part of `other` replaces the second.

    Returns the two texts, which are as long as `ids` together, and whether the second follows the first.
    """
    stops = [encoder.backend.token_to_id(mark) or -1 for mark in ".!?\u3002"]

    def sentence_starts(tokens: np.ndarray) -> np.ndarray:
        return 1 + np.flatnonzero(np.isin(tokens[:-1], stops))

    cuts = sentence_starts(ids)
    cut = rng.choice(cuts) if len(cuts) else rng.integers(1, max(len(ids), 2))
    if rng.random() < 0.5 or cut >= len(ids) or not len(other):
        return ids[:cut], ids[cut:], True
    # It begins as a true second text would, and goes round if it is too short, so that length gives nothing away.
    start = rng.choice(np.append(sentence_starts(other), 0)) if len(cuts) else rng.integers(len(other))
    return ids[:cut], np.resize(np.roll(other, -start), len(ids) - cut), False
