"""Prediction beside the tuned `pipeline()`, with random weights and made-up text. It is meant for a GPU."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch
import transformers

import bertune
from benchmark.workloads import made_up_rows, random_model
from bertune.core import terminal
from bertune.core.hardware import AUTOCAST_TYPES, choose_precision

# By name: the lengths, the texts in a call, and the calls in a round.
JOBS = {"sst2": ("sst2", 4000, 1), "imdb": ("imdb", 1000, 1), "one text a call": ("sst2", 1, 100)}
PIPELINE_BATCH_SIZES = (32, 128, 512)
ROUNDS = 3  # after one to warm up; each takes new texts through every contender in turn


def measure_offline_prediction(folder: Path, device: torch.device, tiny: bool) -> dict:
    """Texts a second. The pipeline gets half precision, sorted texts, and the best of several batch sizes."""
    base, path = random_model(folder / "model", tiny), folder / "classifier"
    transformers.AutoModelForSequenceClassification.from_pretrained(base).save_pretrained(path)
    transformers.AutoTokenizer.from_pretrained(base, model_max_length=512).save_pretrained(path)
    dtype = AUTOCAST_TYPES[choose_precision("auto", device.type)]
    pipeline = transformers.pipeline("text-classification", str(path), dtype=dtype, device=device)

    def peer(texts: list[str], size: int) -> object:
        return pipeline(sorted(texts, key=len), batch_size=min(size, len(texts)), truncation=True)

    contenders: dict[str, Callable[[list[str]], object]] = {
        "bertune": bertune.load(path, precision="auto", device=device, cuda_graphs=True).predict,
        "bertune, no graphs": bertune.load(path, precision="auto", device=device, cuda_graphs=False).predict,
        **{f"pipeline, {size}": partial(peer, size=size) for size in PIPELINE_BATCH_SIZES},
    }
    figures, lines = {}, [["predicting, texts/s", *contenders, "bertune is"]]
    for job, (data, size, calls) in JOBS.items():
        size = min(size, 8) if tiny else size
        texts = iter(row["text"] for row in made_up_rows(data, (1 + ROUNDS) * calls * size))
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(1 + ROUNDS):
            parts = [[next(texts) for _ in range(size)] for _ in range(calls)]
            for name, predict in contenders.items():
                started = time.perf_counter()
                for part in parts:
                    predict(part)
                seconds[name].append(time.perf_counter() - started)
        figures[job] = rates = {name: size * calls / median(times[1:]) for name, times in seconds.items()}
        best = max(rate for name, rate in rates.items() if name.startswith("pipeline"))
        lines.append([job, *(f"{rate:,.0f}" for rate in rates.values()), f"{rates['bertune'] / best:.2f}x"])
    terminal.say()
    terminal.table(lines)
    return figures
