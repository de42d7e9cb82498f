"""Networks with an output for each of `batch.output_tokens`. The transformers model keeps its output layers."""

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from bertune.core.batch import Batch
from bertune.nn.encoders.stock import run_padded
from bertune.nn.heads import Head
from bertune.nn.kernels.attention import gather
from bertune.nn.network import Network
from bertune.nn.task_layers import above_encoder, is_separable


class TokenNetwork(Network):
    """Wraps a transformers model for token classification or question answering."""

    def __init__(self, model: PreTrainedModel, head: Head) -> None:
        super().__init__(model)
        self.head = head

    def forward(self, batch: Batch) -> Tensor:
        assert batch.output_tokens is not None
        if not is_separable(self.model.config):
            return gather(run_padded(self.padded, self.model, batch, per_token=True), batch.output_tokens).float()
        selected = gather(self.encoder.states(batch), batch.output_tokens)
        with torch.autocast(selected.device.type, enabled=False):  # these layers are small, so fp32 costs little
            return self._logits(above_encoder(self.model)(inputs_embeds=selected[None].float()))[0]

    def padded(self, inputs: dict[str, Tensor]) -> Tensor:
        if not is_separable(self.model.config):
            return self._logits(self.model(**inputs))
        return self._logits(above_encoder(self.model)(inputs_embeds=self.encoder.padded_states(inputs)))

    @staticmethod
    def _logits(outputs: ModelOutput) -> Tensor:
        return outputs.logits if "logits" in outputs else torch.stack([outputs.start_logits, outputs.end_logits], -1)


class MaskedNetwork(TokenNetwork):
    """Wraps a masked language model. Only the masked tokens are projected onto the vocabulary.

    With `next_sentence`, each output ends in its sequence's two next-sentence logits: that the second text
    follows the first, and that it does not.
    """

    def __init__(self, model: PreTrainedModel, head: Head, next_sentence: bool) -> None:
        super().__init__(model, head)
        self.next_sentence = next_sentence
        for name, module in model.named_modules():
            if name.endswith(("pooler", "seq_relationship")):
                module.requires_grad_(next_sentence)

    def forward(self, batch: Batch) -> Tensor:
        assert batch.output_tokens is not None
        if not is_separable(self.model.config):
            return super().forward(batch)
        states = self.encoder.states(batch)
        # The stock model pools its first token, so there must be one even if no token is masked.
        selected = torch.cat([states[:1], gather(states, batch.output_tokens)])
        logits = above_encoder(self.model)(inputs_embeds=selected[None])[0][0, 1:].float()
        if not self.next_sentence:
            return logits
        pooled = self.model.bert.pooler(gather(states, batch.cu_seqlens[:-1])[:, None])
        return torch.cat([logits, gather(self.model.cls.seq_relationship(pooled), batch.example_of_output)], 1)

    def padded(self, inputs: dict[str, Tensor]) -> Tensor:
        if not is_separable(self.model.config):
            return super().padded(inputs)
        logits, *others = above_encoder(self.model)(inputs_embeds=self.encoder.padded_states(inputs)).to_tuple()
        if not self.next_sentence:
            return logits
        return torch.cat([logits, others[0][:, None].expand(-1, logits.shape[1], -1)], -1)
