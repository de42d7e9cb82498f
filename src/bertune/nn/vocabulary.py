"""Adding a domain's words to a model's vocabulary."""

from collections.abc import Sequence
from typing import Any

import torch
from tokenizers import AddedToken

from bertune.core import terminal


@torch.no_grad()
def add_words(model: Any, tokenizer: Any, words: Sequence[str]) -> None:
    """Each word that the tokenizer splits up becomes one token, which starts as the mean of its former pieces."""

    def pieces(word: str) -> list[int]:
        return tokenizer.encode(f" {word}", add_special_tokens=False)  # as in the middle of a sentence

    former = {word: ids for word in words if len(ids := pieces(word)) > 1 or ids == [tokenizer.unk_token_id]}
    if taken := sorted(former.keys() & tokenizer.get_vocab().keys()):  # they would share that piece's embedding
        terminal.note(f"Not added, since the vocabulary has them as parts of other words: {', '.join(taken[:20])}.")
        former = {word: ids for word, ids in former.items() if word not in taken}
    tokenizer.add_tokens([AddedToken(word, single_word=True, lstrip=True, normalized=True) for word in former])
    if len(tokenizer) > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    decoder = model.get_output_embeddings()
    for table in {model.get_input_embeddings().weight, *(decoder.parameters() if decoder else ())}:
        for word, ids in former.items():
            table[pieces(word)[-1]] = table[ids].mean(0)
