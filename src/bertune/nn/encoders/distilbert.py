"""DistilBERT without padding. Its layers are BERT's under other names, with one dropout fewer."""

from bertune.nn.encoders.bert import BertEncoder, BertLayer


class DistilBertEncoder(BertEncoder):
    def layers(self) -> list[BertLayer]:
        return [
            BertLayer(
                heads=self.model.config.num_attention_heads,
                query=layer.attention.q_lin,
                key=layer.attention.k_lin,
                value=layer.attention.v_lin,
                attention_dropout=layer.attention.dropout,
                attention_output=layer.attention.out_lin,
                attention_output_dropout=None,
                attention_norm=layer.sa_layer_norm,
                up_projection=layer.ffn.lin1,
                activation=layer.ffn.activation,
                down_projection=layer.ffn.lin2,
                output_dropout=layer.ffn.dropout,
                output_norm=layer.output_layer_norm,
            )
            for layer in self.model.base_model.transformer.layer
        ]
