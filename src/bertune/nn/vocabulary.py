"""Adding a domain's words to a model's vocabulary."""

from collections.abc import Sequence

import torch
from tokenizers import AddedToken
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from bertune.core import terminal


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
    decoder = model.get_output_embeddings()
    for table in {model.get_input_embeddings().weight, *(decoder.parameters() if decoder else ())}:
        for word in added:
            table[_token_ids(tokenizer, word)[-1]] = table[former_ids[word]].mean(0)
