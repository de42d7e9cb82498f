"""The ways to run a transformers model's encoder: a file for each family, and a fallback for the rest."""

from transformers import PreTrainedModel

from bertune.nn.encoders.base import Encoder
from bertune.nn.encoders.bert import BertEncoder
from bertune.nn.encoders.distilbert import DistilBertEncoder
from bertune.nn.encoders.modernbert import ModernBertEncoder
from bertune.nn.encoders.stock import StockEncoder

PACKED_ENCODERS: dict[str, type[Encoder]] = {  # by the `model_type` in config.json
    "bert": BertEncoder,
    "roberta": BertEncoder,
    "xlm-roberta": BertEncoder,
    "distilbert": DistilBertEncoder,
    "modernbert": ModernBertEncoder,
}


def encoder_for(model: PreTrainedModel) -> Encoder:
    packed = PACKED_ENCODERS.get(model.config.model_type)
    return packed(model) if packed and packed.supports(model.config) else StockEncoder(model)
