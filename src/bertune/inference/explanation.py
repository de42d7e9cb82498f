"""Which words drove an answer, by integrated gradients (Sundararajan et al. 2017).

The word embeddings move in a straight line from the padding token's to their own. A word's weight is how
much of the change in the answer's logit came through its tokens.
"""

from typing import Any

import numpy as np
import torch

from bertune.batch import Batch
from bertune.data.encoding import Text, TextEncoder
from bertune.errors import UserError
from bertune.inference.engine import TorchEngine
from bertune.records import Record
from bertune.sequences import Encoded
from bertune.tasks import Task

STEPS = 16
MOST_WINDOWS = 16  # of a text are explained, from its start; each costs about 30 predictions


def explanation(engine: TorchEngine, task: Task, encoder: TextEncoder, text: Text, answer: Record) -> list[Record]:
    """Each `word` that the model read, in order, with the `space` before it and a `weight`: above 0 if it spoke
    for the answer. A pair's second text begins on a new line."""
    if (focus := task.focus(answer)) is None:
        raise UserError(f"Explanations are for classification, multilabel and regression, and this is {task.NAME}.")
    (tokens,) = encoder.tokenize([text], spans=True)
    framing = task.framing(encoder, encoder.settings.max_length)
    windows = framing.windows(np.array([[len(part.ids) for part in tokens]]))

    count = sum(len(part.ids) for part in tokens)
    weights, read = np.zeros(count), np.zeros(count, bool)
    for start, kept in zip(windows.starts[:MOST_WINDOWS], windows.kept, strict=False):
        sources = framing.sources([len(part.ids) for part in tokens], start)
        gains = _integrate(engine, framing.frame([part.ids for part in tokens], start), sources >= 0, focus)
        weights[sources[sources >= 0]] += gains[sources >= 0] * (kept / max(windows.kept.sum(), 1))
        read[sources[sources >= 0]] = True

    words: list[Record] = []
    before = 0
    for part, (_, spans) in zip(map(encoder.cleaned, text), tokens, strict=True):
        places, end = np.flatnonzero(read[before : before + len(spans)]), -1
        for word in np.split(places, np.flatnonzero(np.diff(spans[places, 2])) + 1) if len(places) else ():
            spelling = part[spans[word[0], 0] : spans[word[-1], 1]].lstrip()
            space = "\n" * bool(words) if end < 0 else " " * bool(spans[word[-1], 1] - len(spelling) > end)
            end = spans[word[-1], 1]
            words.append({"word": spelling, "space": space, "weight": round(float(weights[before + word].sum()), 4)})
        before += len(spans)
    return words


def _integrate(engine: TorchEngine, sequence: Encoded, own: np.ndarray, focus: np.ndarray) -> np.ndarray:
    """Each token's share of the change in `outputs @ focus`. Tokens that are not the text's `own` stay as they are."""
    model, device = engine.network.model, engine.device
    table = model.get_input_embeddings()
    actual = table.weight.detach()[torch.from_numpy(sequence.ids).to(device)]
    path = (actual - table.weight.detach()[model.config.pad_token_id]) * torch.from_numpy(own).to(device)[:, None]
    slopes = torch.zeros_like(actual)
    for left in ((torch.arange(STEPS, device=device) + 0.5) / STEPS).split(max(1, engine.pass_tokens // len(own))):
        points = (actual - left[:, None, None] * path).requires_grad_()  # [steps, tokens, hidden]

        def substitute(_: Any, __: Any, embedded: torch.Tensor, points: torch.Tensor = points) -> torch.Tensor:
            return points.view_as(embedded)

        batch = Batch.pack([sequence] * len(left)).moved(device)
        with table.register_forward_hook(substitute), torch.enable_grad():
            with engine.autocast(engine.rounds(3 * STEPS * len(own))):
                outputs = engine.network(batch)
            if outputs.shape[1:] != focus.shape:
                raise UserError("Explanations need a head that gives one logit a class.")
            slopes += torch.autograd.grad((outputs * outputs.new_tensor(focus)).sum(), points)[0].sum(0)
    return (slopes * path).sum(1).div(STEPS).cpu().numpy()
