"""Checking a checkpoint's tokenizer against its own vocabulary and against the model's embeddings."""

import re

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from bertune.core import terminal
from bertune.errors import UserError, counted

# A vocabulary is cased if more of it than this has capitals. An uncased one has a few, such as mathematical letters.
CASED_SHARE = 0.01
_SPECIAL_TOKEN = re.compile(r"\[.*\]|<.*>")  # such as [CLS] or <0x0A>


def check_usable(tokenizer: PreTrainedTokenizerBase, name: str) -> None:
    if not tokenizer.is_fast:
        raise UserError(
            f"{name} uses {type(tokenizer).__name__}, which is written in Python. bertune needs a fast tokenizer, "
            "one that the tokenizers library runs. Choose a model that has one, such as FacebookAI/xlm-roberta-base."
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{name} has no usable tokenizer: it needs a tokenizer.json or a vocabulary file.")


def loses_case(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether it lower-cases texts although its vocabulary has capitals."""
    normalizer = tokenizer.backend_tokenizer.normalizer
    if normalizer is None or "A" in normalizer.normalize_str("A"):
        return False
    vocabulary = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    cased = sum(token != token.lower() and not _SPECIAL_TOKEN.fullmatch(token) for token in vocabulary)
    return cased > CASED_SHARE * len(vocabulary)


@torch.no_grad()
def fit_embeddings(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, name: str) -> None:
    """Give an embedding to each token that was added to the tokenizer and not to the model."""
    rows = len(model.get_input_embeddings().weight)
    extra = {token: index for token, index in tokenizer.get_vocab().items() if index >= rows}
    if not extra:
        return
    needed = max(extra.values()) + 1
    sizes = f"The tokenizer of {name} has {needed:,} tokens, but the model has {rows:,} embeddings"
    if extra.keys() - tokenizer.get_added_vocab().keys():
        raise UserError(f"{sizes}, so they do not belong together. Put the model's own tokenizer beside it.")
    model.resize_token_embeddings(needed, mean_resizing=False)
    decoder = model.get_output_embeddings()
    for table in {model.get_input_embeddings().weight, *(decoder.parameters() if decoder else ())}:
        table[rows:] = table[:rows].mean(0)
    example = min(extra, key=extra.__getitem__)
    terminal.note(f"{sizes}. Gave the mean embedding to {counted(len(extra), 'added token')}, such as {example!r}.")
