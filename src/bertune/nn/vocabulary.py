"""Adding a domain's words to a model's vocabulary."""

from collections.abc import Sequence
from typing import Any

import torch
from tokenizers import AddedToken


@torch.no_grad()
def add_words(model: Any, tokenizer: Any, words: Sequence[str]) -> None:
    """Each word that the tokenizer splits up becomes one token, which starts as the mean of its former pieces."""

    def pieces(word: str) -> list[int]:
        return tokenizer.encode(f" {word}", add_special_tokens=False)  # as in the middle of a sentence

    former = {word: ids for word in words if len(ids := pieces(word)) > 1 or ids == [tokenizer.unk_token_id]}
    tokenizer.add_tokens([AddedToken(word, single_word=True, lstrip=True, normalized=True) for word in former])
    if len(tokenizer) > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    decoder = model.get_output_embeddings()
    for table in {model.get_input_embeddings().weight, *(decoder.parameters() if decoder else ())}:
        for word, ids in former.items():
            table[pieces(word)[-1]] = table[ids].mean(0)
