"""What is timed: the rows, the model and the settings that both sides get."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from bertune.data.cleaning import clean
from bertune.errors import first_line

BERT = "google-bert/bert-base-uncased"
GROUPING_BATCHES = 50  # the Trainer's `group_by_length` sorts this many batches at a time


@dataclass(frozen=True)
class Workload:
    data: str
    batch_size: int
    batches: int  # timed on a CPU; a GPU gets `GPU_BATCHES`
    max_length: int = 128
    model: str = BERT
    fp32: bool = False
    task: str = "classification"
    lora: int | None = None  # for bertune; the Trainer still trains every weight


WORKLOADS = {
    "sst2": Workload("sst2", 32, 50),
    "imdb": Workload("imdb", 16, 8, max_length=512),
    "batch-8": Workload("sst2", 8, 25),
    "fp32": Workload("sst2", 32, 5, fp32=True),
    "roberta": Workload("sst2", 32, 10, model="FacebookAI/roberta-base"),
    "modernbert": Workload("sst2", 32, 10, model="answerdotai/ModernBERT-base"),
    "lora": Workload("sst2", 32, 10, lora=16),
    "banking77": Workload("banking77", 32, 10),
    "tagging": Workload("wnut17", 16, 10, task="tagging"),
    "qa": Workload("squad", 16, 4, max_length=384, task="qa"),
}
GPU_BATCHES = 100

# The Trainer's settings that can be the fastest, by name. All also get half precision and length grouping.
TUNINGS = {
    "eager": {"attention": "eager", "compile": False},
    "sdpa": {"attention": "sdpa", "compile": False},
    "eager+compile": {"attention": "eager", "compile": True},
    "sdpa+compile": {"attention": "sdpa", "compile": True},
}

# Log-normal fits to each data set's lengths in tokens: the median, and the spread of the logarithm.
LENGTHS = {"sst2": (8.5, 0.85), "imdb": (225, 0.62), "banking77": (12, 0.5)}
VOCABULARY = 30522


def real_rows(data: str, count: int, seed: int = 0, split: str = "train") -> list[dict]:
    """Cleaned rows, drawn at random from a copy under $BERTUNE_DATA or from the Hub."""
    import datasets

    datasets.disable_progress_bars()
    root = Path(os.environ.get("BERTUNE_DATA", "."))
    if data == "banking77" and (file := root / "files/banking77/train.csv").exists():
        rows = datasets.Dataset.from_csv(str(file)).rename_column("category", "label").class_encode_column("label")
    else:
        hub_id = "mteb/banking77" if data == "banking77" else f"stanfordnlp/{data}"
        rows = datasets.load_dataset(str(root / data) if (root / data).exists() else hub_id)[split]
    chosen = rows.shuffle(seed=seed).select(range(count))
    return [{"text": clean(row.get("text") or row["sentence"]), "label": row["label"]} for row in chosen]


def span_rows(data: str, count: int) -> list[dict]:
    """Training rows for tagging or question answering, with their labels as spans of characters."""
    from bertune.config.compose import compose  # not at the top, where the peer's start-up would pay for them
    from bertune.tasks.corpus import load_corpus

    part = Path(os.environ.get("BERTUNE_DATA", "."), "files/squad/train-part.json")
    source = [f"data.source={part}"] * (data == "squad" and part.exists())
    corpus = load_corpus(compose([f"data={data}", f"data.limit_train={count}", *source])[0].config())
    split = corpus.splits["train"]
    assert split.labels is not None
    rows = zip(split.texts(), split.labels, strict=True)
    return [dict(zip(corpus.task.FIELDS, map(str, text), strict=True)) | {"label": label} for text, label in rows]


def features(task: str, tokenizer: Any, row: dict, max_length: int) -> dict:
    """A row as the Trainer takes it."""
    texts = [text for name, text in row.items() if name != "label"]
    encoded = tokenizer(*texts, truncation=True, max_length=max_length)
    if task == "qa":
        answer = row["label"][0]
        ends = answer["start"], answer["start"] + len(answer["text"]) - 1
        first, last = (encoded.char_to_token(place, sequence_index=1) or 0 for place in ends)
        return {**encoded, "start_positions": first, "end_positions": last}
    if task == "tagging":
        starts = {encoded.char_to_token(entity["start"]) for entity in row["label"]}
        return {**encoded, "labels": [int(place in starts) for place in range(len(encoded["input_ids"]))]}
    return {**encoded, "label": row["label"]}


def missing_downloads() -> str | None:
    """Why the real models and data cannot be had, if they cannot."""
    try:
        for workload in WORKLOADS.values():
            transformers.AutoConfig.from_pretrained(workload.model)
            if workload.data in LENGTHS:
                real_rows(workload.data, 1)
    except OSError as error:
        return first_line(error)
    return None


def made_up_rows(data: str, count: int) -> list[dict]:
    rng = np.random.default_rng(0)
    median, spread = LENGTHS[data]
    lengths = np.ceil(rng.lognormal(np.log(median), spread, count)).clip(max=2000 if data == "imdb" else 64)
    texts = (" ".join(f"w{word}" for word in rng.integers(VOCABULARY - 5, size=int(n))) for n in lengths)
    return [{"text": text, "label": int(rng.integers(77 if data == "banking77" else 2))} for text in texts]


def random_model(folder: Path, tiny: bool = False) -> str:
    """BERT-base's shape with random weights, and a vocabulary of the made-up words."""
    if not folder.exists():
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{word}" for word in range(VOCABULARY - 5))]
        shape = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
        transformers.AutoModel.from_config(transformers.BertConfig(**shape if tiny else {})).save_pretrained(folder)
        transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    return str(folder)


def write_rows(workload: Workload, model: str, batches: int, made_up: bool, file: Path) -> float:
    """Write the rows in the batches that length grouping would make, and return their mean length.

    A run too short for grouping to work gets evenly spaced batches from one sorted group.
    """
    size, pool = workload.batch_size, max(batches, GROUPING_BATCHES)
    draw = span_rows if workload.data not in LENGTHS else made_up_rows if made_up else real_rows
    rows = draw(workload.data, pool * size)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    lengths = np.array([len(features(workload.task, tokenizer, row, workload.max_length)["input_ids"]) for row in rows])
    groups = np.arange(len(rows)).reshape(-1, GROUPING_BATCHES * size)
    order = np.concatenate([group[np.argsort(-lengths[group], kind="stable")] for group in groups])
    chosen = order.reshape(pool, size)[((np.arange(batches) + 0.5) * pool / batches).astype(int)].ravel()
    file.write_text("".join(json.dumps(rows[row]) + "\n" for row in chosen))
    return float(lengths[chosen].mean())
