"""Builders and probes shared by the tests."""

import csv
import json
import os
import random
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from lightning import Callback
from safetensors.torch import load_file

from bertune.config.schema import HeadConfig, ModelConfig
from bertune.core.batch import Batch
from bertune.core.head_spec import HeadSpec
from bertune.core.sequences import Encoded
from bertune.nn.assembly import start_network
from bertune.nn.heads import Head
from bertune.nn.pretrained import load_pretrained

FILLER = "the a film plot actor was is and very quite it this story music ending scene".split()  # noqa: SIM905
CUES = {"negative": ["bad", "dull"], "neutral": ["okay", "fine"], "positive": ["good", "great"]}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[", "]", "sep", "pad", "<", "3", *FILLER]
WORDS += [word for cues in CUES.values() for word in cues]


def toy_rows(count, seed=0, labels=("negative", "positive")):
    """Texts of uneven length whose label shows in a few cue words."""
    rng = random.Random(seed)
    rows = []
    for number in range(count):
        label = labels[number % len(labels)]
        words = rng.choices(FILLER, k=rng.randint(2, 12)) + rng.choices(CUES[label], k=3)
        rng.shuffle(words)
        rows.append((" ".join(words), label))
    return rows


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def make_model(kind, folder, dropout=0.1, width=32, **settings):
    sizes = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    special = {
        "distilbert": {"hidden_dim": 48, "dropout": dropout, "attention_dropout": dropout},
        "modernbert": {
            "cls_token_id": 2,
            "sep_token_id": 3,
            "bos_token_id": 2,
            "eos_token_id": 3,
            "local_attention": 16,
        },
        "electra": {"embedding_size": 16, **rates},
    }.get(kind, rates)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(WORDS),
        pad_token_id=0,
        max_position_embeddings=200,
        initializer_range=0.1,
        **sizes,
        **special | settings,
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}).save_pretrained(folder)


def classifier_for(folder, classes=2, head="softmax", pooling="pooler", freeze=0, lora=None):
    torch.manual_seed(0)
    settings = HeadConfig(head, pooling, None, None, None)
    head_spec = HeadSpec("SequenceClassification", "softmax", classes)
    pretrained = load_pretrained(str(folder), head_spec.stock_class)
    return start_network(pretrained, head_spec, ModelConfig(str(folder), freeze, lora=lora), settings)


def random_batch(lengths, seed=0):
    """A packed batch of pairs, and the same as padded inputs for a stock model."""
    rng = np.random.default_rng(seed)
    ids = [rng.integers(1, len(WORDS), length) for length in lengths]
    segments = [(np.arange(length) > rng.integers(length)).astype(int) for length in lengths]
    parts = {"input_ids": ids, "token_type_ids": segments, "attention_mask": [np.ones_like(row) for row in ids]}
    pad = torch.nn.utils.rnn.pad_sequence
    padded = {name: pad([torch.tensor(row) for row in rows], batch_first=True) for name, rows in parts.items()}
    return Batch.pack(list(map(Encoded, ids, segments))), padded


def weights_of(run):
    return load_file(run.model / "model.safetensors")


def same_weights(first, second):
    first, second = weights_of(first), weights_of(second)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def rounded(value, digits=3):
    """Nested answers whose numbers compare approximately."""
    if isinstance(value, dict):
        return {key: rounded(part, digits) for key, part in value.items()}
    if isinstance(value, list):
        return [rounded(part, digits) for part in value]
    return pytest.approx(value, abs=10**-digits) if isinstance(value, float) else value


def signal_at(hook, occurrence, number=signal.SIGTERM):
    calls = iter(range(1, 10**6))
    return on(**{hook: lambda *_: next(calls) == occurrence and os.kill(os.getpid(), number)})


def on(**hooks):
    """A Lightning callback from functions of (trainer, module, ...), named as its hooks without `on_`."""
    methods = {f"on_{name}": staticmethod(hook) for name, hook in hooks.items()}
    return type("Hooks", (Callback,), methods)()


class TwoLayerHead(Head):
    def __init__(self, features, classes, hidden=8):
        super().__init__()
        nn = torch.nn
        self.layers = nn.Sequential(nn.Linear(features, hidden), nn.Tanh(), nn.Linear(hidden, classes))

    def forward(self, pooled):
        return self.layers(pooled)


class SignalOnce(Callback):
    """For other processes, which get it by name or by pickle. One rank signals itself, unless `marker` exists."""

    def __init__(self, marker, step=3, name="SIGTERM", rank=0):
        self.marker, self.step, self.name, self.rank = Path(marker), step, name, rank

    def on_train_batch_end(self, trainer, *_):
        if (trainer.global_step, trainer.global_rank) == (self.step, self.rank) and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.Signals[self.name])
