"""Loading a model and its tokenizer from the Hub or from a folder."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from bertune.config import HeadConfig, ModelConfig
from bertune.errors import UserError, first_line
from bertune.nn.classifier import Classifier, task_modules
from bertune.nn.heads import BUILT_IN_HEADS, build_head
from bertune.nn.stock_form import is_pass_through


class Pretrained(NamedTuple):
    model: Any
    tokenizer: Any
    untrained: set[str]  # parameters that the files lack, which start at random


def load_pretrained(name: str, safetensors_only: bool = False) -> Pretrained:
    """Weights come in fp32 whatever their stored type: in half precision small updates round away."""
    try:
        model, report = AutoModelForSequenceClassification.from_pretrained(
            name,
            dtype=torch.float32,
            output_loading_info=True,
            use_safetensors=safetensors_only or None,
            trust_remote_code=False,
            attn_implementation=None,  # over the folder's own choice, which can name a kernel to download and run
        )
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # transformers, the Hub client and safetensors share no base class
        if Path(name).is_dir():
            raise UserError(f"{name} is damaged or is not a model folder: {first_line(error)}") from error
        raise UserError(
            f"Cannot load the model {name}: there is no such folder, and the Hugging Face Hub did not provide "
            f"it ({first_line(error)}). Check the name and the connection, or set model.name=FOLDER."
        ) from error

    untrained = set(report["missing_keys"])
    lost = sorted(key for key in untrained if key.startswith(f"{model.base_model_prefix}.") and "pooler" not in key)
    if lost:
        raise UserError(f"{name} is damaged: it lacks {len(lost)} of the encoder's weights, such as {lost[0]}.")
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{name} has no usable tokenizer: it needs a tokenizer.json or a vocabulary file.")
    if model.config.pad_token_id is None or tokenizer.padding_side != "right":
        raise UserError(f"{name} does not pad texts on the right. bertune fine-tunes encoders such as BERT.")
    return Pretrained(model, tokenizer, untrained)


def start_classifier(pretrained: Pretrained, settings: ModelConfig, head: HeadConfig, classes: int) -> Classifier:
    """The network to fine-tune. Its head is always new, whatever the checkpoint was trained for."""
    model, _, untrained = pretrained
    if model.config.model_type == "bert" and is_pass_through(model.bert.pooler):
        nn.init.normal_(model.bert.pooler.dense.weight, std=model.config.initializer_range)
        untrained = untrained | {"bert.pooler.dense.weight", "bert.pooler.dense.bias"}
    for _, module in task_modules(model):
        if isinstance(module, nn.Dropout) and head.dropout is not None:
            module.p = head.dropout

    kind = head._target_ or BUILT_IN_HEADS[head.name]
    classifier = Classifier(model, lambda width: build_head(kind, width, classes, head.options), head.pooling)
    classifier.freeze(settings.freeze)
    for name, parameter in model.named_parameters():
        if name in untrained and head.pooling == "pooler":  # a frozen random pooler would only scramble
            parameter.requires_grad_(True)
    return classifier.train()  # transformers returns models in eval mode, and Lightning would keep it
