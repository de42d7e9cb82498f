"""Networks with an output for each picked token. The transformers model keeps its own output layers."""

from typing import Any

import torch
from torch import Tensor

from bertune.core.batch import Batch
from bertune.nn.heads import Head
from bertune.nn.kernels.attention import gather
from bertune.nn.network import Network
from bertune.nn.stock import above_encoder, is_separable, stock_forward


class TokenNetwork(Network):
    """Takes over a transformers model for token classification or question answering."""

    def __init__(self, model: Any, head: Head) -> None:
        super().__init__(model)
        self.head = head

    def forward(self, batch: Batch) -> Tensor:
        assert batch.picks is not None
        if not is_separable(self.model.config):
            return gather(stock_forward(self.padded, self.model, batch, per_token=True), batch.picks).float()
        picked = gather(self.states(batch), batch.picks)
        with torch.autocast(picked.device.type, enabled=False):  # these layers are narrow
            return self._logits(above_encoder(self.model)(inputs_embeds=picked[None].float()))[0]

    def padded(self, inputs: dict[str, Tensor]) -> Tensor:
        if not is_separable(self.model.config):
            return self._logits(self.model(**inputs))
        return self._logits(above_encoder(self.model)(inputs_embeds=self.padded_states(inputs)))

    @staticmethod
    def _logits(outputs: Any) -> Tensor:
        return outputs.logits if "logits" in outputs else torch.stack([outputs.start_logits, outputs.end_logits], -1)


class MaskedNetwork(TokenNetwork):
    """Takes over a masked language model. Only the picked tokens are projected onto the vocabulary.

    With `next_sentence`, each output ends in two more logits, its sequence's: that the second text follows
    the first, and that it does not.
    """

    def __init__(self, model: Any, head: Head, next_sentence: bool) -> None:
        super().__init__(model, head)
        self.next_sentence = next_sentence
        for name, module in model.named_modules():
            if name.endswith(("pooler", "seq_relationship")):
                module.requires_grad_(next_sentence)

    def forward(self, batch: Batch) -> Tensor:
        assert batch.picks is not None
        if not is_separable(self.model.config):
            return super().forward(batch)
        states = self.states(batch)
        # The stock model pools its first token, so there must be one even where nothing is picked.
        picked = torch.cat([states[:1], gather(states, batch.picks)])
        logits = above_encoder(self.model)(inputs_embeds=picked[None])[0][0, 1:].float()
        if not self.next_sentence:
            return logits
        pooled = self.model.bert.pooler(gather(states, batch.cu_seqlens[:-1])[:, None])
        return torch.cat([logits, gather(self.model.cls.seq_relationship(pooled), batch.owners)], 1)

    def padded(self, inputs: dict[str, Tensor]) -> Tensor:
        if not is_separable(self.model.config):
            return super().padded(inputs)
        logits, *others = above_encoder(self.model)(inputs_embeds=self.padded_states(inputs)).to_tuple()
        if not self.next_sentence:
            return logits
        return torch.cat([logits, others[0][:, None].expand(-1, logits.shape[1], -1)], -1)
