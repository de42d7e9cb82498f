"""Any other architecture, through its own forward pass on padded groups of like length."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bertune.batch import Batch, group_by_length

GROUP_WASTE = 128  # padding tokens worth about one more pass


def stock_forward(model: Any, batch: Batch) -> Tensor:
    """What the model returns as logits, in the batch's order."""
    index, real = batch.grid()
    inputs = {
        "input_ids": batch.ids[index].masked_fill(~real, model.config.pad_token_id),
        "attention_mask": real.long(),
    }
    if getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = batch.segments[index] * real

    if not index.is_cpu:  # on a GPU one pass is the cheapest, and picking rows would make the host wait
        return model(**inputs).logits

    groups = group_by_length(batch.lengths, GROUP_WASTE, size=index.numel())
    outputs = [
        model(**{name: x[group, : batch.lengths[group[0]]] for name, x in inputs.items()}).logits for group in groups
    ]
    return torch.cat(outputs)[np.argsort(np.concatenate(groups))]
