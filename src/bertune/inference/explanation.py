"""Which words drove an answer, by integrated gradients (Sundararajan et al. 2017).

The word embeddings move in a straight line from the padding token's to their own. A word's weight is how
much of the change in the answer's logit came through its tokens.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bertune.core.batch import Batch
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import Text, TextEncoder
from bertune.data.words import TokenWords
from bertune.errors import UserError, first_line
from bertune.inference.engine import TorchEngine
from bertune.tasks import Task

STEPS = 16
MAX_WINDOWS = 16  # only a text's first windows are explained, since each costs about 30 predictions


def explanation(engine: TorchEngine, task: Task, encoder: TextEncoder, text: Text, answer: Record) -> list[Record]:
    """Each `word` that the model read, in order, with the `space` before it and its `weight`.

    A positive weight supports the answer. A pair's second text begins on a new line.
    """
    if (logit_weights := task.explained_weights(answer)) is None:
        raise UserError(f"Explanations are for classification, multilabel and regression, and this is {task.NAME}.")
    (tokens,) = encoder.tokenize([text], spans=True)
    framing = task.framing(encoder, encoder.settings.max_length)
    windows = framing.windows(np.array([[len(part.ids) for part in tokens]]))

    count = sum(len(part.ids) for part in tokens)
    weights, read = np.zeros(count), np.zeros(count, bool)
    for start, kept in zip(windows.starts[:MAX_WINDOWS], windows.kept, strict=False):
        sources = framing.sources([len(part.ids) for part in tokens], start)
        is_text = sources >= 0
        try:
            attributions = _integrate(
                engine, framing.frame([part.ids for part in tokens], start), is_text, logit_weights
            )
        except UserError:
            raise
        except Exception as error:  # an architecture or a head may have no gradient, and memory may run out
            raise UserError(f"This model's answer cannot be explained: {first_line(error)}") from error
        weights[sources[is_text]] += attributions * (kept / max(windows.kept.sum(), 1))
        read[sources[is_text]] = True

    words: list[Record] = []
    cuts = np.cumsum([len(part.ids) for part in tokens])[:-1]
    for part, part_tokens, *by_token in zip(text, tokens, np.split(weights, cuts), np.split(read, cuts), strict=True):
        found = _words(encoder.cleaned(part), part_tokens.spans, *by_token)
        if words and found:
            found[0]["space"] = "\n"
        words += found
    return words


def _words(text: str, spans: np.ndarray, weights: np.ndarray, read: np.ndarray) -> list[Record]:
    """One text's words, each with the summed weight of its tokens. Those of which no token was read are left out."""
    if not len(words := TokenWords(text, spans)):
        return []
    sums, kept = np.bincount(words.word_ids, weights), np.unique(words.word_ids[read])
    starts, ends = words.spans[kept].T
    gaps = starts > np.append(starts[:1], ends[:-1])
    return [
        {"word": text[start:end], "space": " " if gap else "", "weight": round(float(weight), 4)}
        for start, end, gap, weight in zip(starts, ends, gaps, sums[kept], strict=True)
    ]


class _ExtraEmbeddings(TorchFunctionMode):
    """Within this mode, ids past the end of the embedding `table` look up the rows of `extra`.

    A mode applies only to its own thread and changes no module, so other threads can go on predicting. And the
    ids survive whatever a model does to its inputs: Longformer pads them, and BART shifts them for its decoder.
    """

    def __init__(self, table: Tensor, extra: Tensor) -> None:
        super().__init__()
        self.table, self.extra = table, extra

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[Tensor] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if func is not F.embedding or args[1] is not self.table:
            return func(*args, **kwargs or {})
        ids, size = args[0], len(self.table)
        usual = self.table.detach()[ids.clamp(max=size - 1)]
        return torch.where((ids >= size)[..., None], self.extra[(ids - size).clamp(min=0)], usual)


@torch.inference_mode(False)
@torch.enable_grad()
def _integrate(engine: TorchEngine, sequence: Encoded, is_text: np.ndarray, logit_weights: np.ndarray) -> np.ndarray:
    """Each token's share in the change of `outputs @ logit_weights`, for the tokens where `is_text` is true."""
    model, device = engine.network.model, engine.device
    if not is_text.any():
        return np.zeros(0)
    table = model.get_input_embeddings().weight
    actual = table.detach()[torch.from_numpy(sequence.ids[is_text]).to(device)]
    path = actual - table.detach()[model.config.pad_token_id]
    gradients = torch.zeros_like(actual)
    midpoints = (torch.arange(STEPS, device=device) + 0.5) / STEPS  # 0 is the text, and 1 is all padding
    for fractions in midpoints.split(max(1, engine.batch_tokens // len(is_text))):
        points = (actual - fractions[:, None, None] * path).requires_grad_()  # [steps, text tokens, hidden]
        ids = np.tile(sequence.ids.astype(np.int64), (len(fractions), 1))
        ids[:, is_text] = len(table) + np.arange(len(fractions) * len(actual)).reshape(len(fractions), -1)
        batch = Batch.pack([sequence._replace(ids=row) for row in ids]).to(device)
        autocast = engine.autocast(engine.uses_half_precision(3 * STEPS * len(is_text)))
        with autocast, _ExtraEmbeddings(table, points.flatten(0, 1)):
            outputs = engine.network(batch)
        if outputs.shape[1:] != logit_weights.shape:
            raise UserError("Explanations need a head that gives one logit a class.")
        gradients += torch.autograd.grad((outputs * outputs.new_tensor(logit_weights)).sum(), points)[0].sum(0)
    return (gradients * path).sum(1).div(STEPS).cpu().numpy()
