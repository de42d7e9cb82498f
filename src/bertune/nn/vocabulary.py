"""A checkpoint's vocabulary: checking its tokenizer against the embeddings, and adding a domain's words."""

import re
from collections.abc import Sequence

import torch
from tokenizers import AddedToken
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
    for table in _token_tables(model):
        table[rows:] = table[:rows].mean(0)
    example = min(extra, key=extra.__getitem__)
    terminal.note(f"{sizes}. Gave the mean embedding to {counted(len(extra), 'added token')}, such as {example!r}.")


def _token_tables(model: PreTrainedModel) -> set[torch.Tensor]:
    """The parameters with a row for each token: the embeddings, and a masked language model's output layer."""
    decoder = model.get_output_embeddings()
    return {model.get_input_embeddings().weight, *(decoder.parameters() if decoder else ())}


def _token_ids(tokenizer: PreTrainedTokenizerBase, word: str) -> list[int]:
    return tokenizer.encode(f" {word}", add_special_tokens=False)  # as in the middle of a sentence


def _missing_words(tokenizer: PreTrainedTokenizerBase, words: Sequence[str]) -> dict[str, list[int]]:
    """The words that the tokenizer splits up or does not know, each with the token ids that it gets now."""
    token_ids = {word: _token_ids(tokenizer, word) for word in words}
    return {word: ids for word, ids in token_ids.items() if len(ids) > 1 or ids == [tokenizer.unk_token_id]}


def extend_tokenizer(tokenizer: PreTrainedTokenizerBase, words: Sequence[str]) -> list[str]:
    """Make one token of each word that the tokenizer splits up, and return those words.

    A word that the vocabulary has as a piece of other words is left out, since the two would share an embedding.
    """
    vocabulary = tokenizer.get_vocab()
    added = [word for word in _missing_words(tokenizer, words) if word not in vocabulary]
    tokenizer.add_tokens([AddedToken(word, single_word=True, lstrip=True, normalized=True) for word in added])
    return added


@torch.no_grad()
def add_words(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, words: Sequence[str]) -> None:
    """Extend the tokenizer and the model. A new token's embedding starts as the mean of its former pieces."""
    former_ids = _missing_words(tokenizer, words)
    added = extend_tokenizer(tokenizer, words)
    if left_out := sorted(former_ids.keys() - added):
        terminal.note(f"Not added, since the vocabulary has them as parts of other words: {', '.join(left_out[:20])}.")
    if len(tokenizer) > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for table in _token_tables(model):
        for word in added:
            table[_token_ids(tokenizer, word)[-1]] = table[former_ids[word]].mean(0)
