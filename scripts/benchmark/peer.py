"""The peer: the real `transformers.Trainer`."""

import tempfile
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from transformers import Trainer, TrainingArguments

from benchmark.workloads import TUNINGS
from bertune.core.hardware import choose_precision

# By task: the model's class and its collator.
STOCK = {
    "classification": ("AutoModelForSequenceClassification", "DataCollatorWithPadding"),
    "tagging": ("AutoModelForTokenClassification", "DataCollatorForTokenClassification"),
    "qa": ("AutoModelForQuestionAnswering", "DataCollatorWithPadding"),
}


def train_with_trainer(
    model_name: str,
    tokenizer: Any,
    rows: list[dict],
    tuning: str | None,
    fp32: bool = False,
    callbacks: Sequence[Any] = (),
    task: str = "classification",
    **arguments: Any,
) -> Any:
    """One pass over tokenised `rows`. With no `tuning`, every setting that bears on speed is the default."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {}
    if tuning:
        precision = "32-true" if fp32 else choose_precision("auto", device)
        options["attn_implementation"] = TUNINGS[tuning]["attention"]
        arguments = {
            "bf16": precision == "bf16-mixed",
            "fp16": precision == "16-mixed",
            "optim": "adamw_torch_fused",
            "torch_compile": TUNINGS[tuning]["compile"],
            "train_sampling_strategy": "group_by_length",
        } | arguments
        if device == "cuda":  # the first hides batching, and the second waits for the GPU at each step
            arguments |= {"dataloader_num_workers": 1, "logging_nan_inf_filter": False}
    auto, collator = (getattr(transformers, name) for name in STOCK[task])
    classes = 1 + max(row.get("label", 1) for row in rows)
    model = auto.from_pretrained(model_name, num_labels=classes, **options)
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder, num_train_epochs=1, use_cpu=device == "cpu", save_strategy="no", report_to="none", **arguments
        )
        Trainer(model, settings, collator(tokenizer), train_dataset=rows, callbacks=list(callbacks)).train()
    return model
