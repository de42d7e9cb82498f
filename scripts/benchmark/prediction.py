"""Prediction beside the tuned `pipeline()` and ONNX Runtime's own quantisation, on a CPU."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import bertune
from benchmark.workloads import real_rows
from bertune.cli.main import main
from bertune.core import terminal
from bertune.core.hardware import AUTOCAST_TYPES, choose_precision
from bertune.core.quiet import quiet_exporter

Labeller = Callable[[list[str], int], list[str]]  # (texts, the peers' batch size) -> labels

SETS = {"sst2": ("validation", 872, 32), "imdb": ("test", 200, 4)}  # the split, its rows, and the peers' batch size
ROUNDS = 2  # each takes a part of the rows through every contender in turn
TRAINING = "data=sst2 data.max_length=512 recipe=fast trainer.max_steps=100 data.limit_eval=100"


def _in_length_order(tokenizer: Any, label: Labeller) -> Labeller:
    def sorting(texts: list[str], size: int) -> list[str]:
        order = np.argsort([len(ids) for ids in tokenizer(texts, truncation=True)["input_ids"]])
        return np.array(label([texts[place] for place in order], size))[order.argsort()].tolist()

    return sorting


def tuned_pipeline(model: Path) -> Labeller:
    dtype = AUTOCAST_TYPES[choose_precision("auto", "cpu")]
    pipeline = transformers.pipeline("text-classification", str(model), dtype=dtype, device="cpu")
    return _in_length_order(
        pipeline.tokenizer,
        lambda texts, size: [one["label"] for one in pipeline(texts, batch_size=size, truncation=True)],
    )


def plain_int8(model: Path, folder: Path) -> Labeller:
    """The stock model's graph, through `quantize_dynamic`."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime import InferenceSession, quantization

    stock = transformers.AutoModelForSequenceClassification.from_pretrained(model, attn_implementation="eager")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    example = dict(tokenizer(["a b c", "d"], padding=True, return_tensors="pt"))
    shapes = {name: {0: "batch", 1: "tokens"} for name in example}
    with quiet_exporter():
        torch.onnx.export(
            stock, (), folder / "stock.onnx", kwargs=example, dynamic_shapes=shapes, external_data=False, verbose=False
        )
    quantization.quant_pre_process(folder / "stock.onnx", folder / "fused.onnx", skip_symbolic_shape=True)
    quantization.quantize_dynamic(folder / "fused.onnx", folder / "plain.onnx")
    session = InferenceSession(folder / "plain.onnx")

    def label(texts: list[str], size: int) -> list[str]:
        parts = (texts[start : start + size] for start in range(0, len(texts), size))
        batches = (dict(tokenizer(part, padding=True, truncation=True, return_tensors="np")) for part in parts)
        return [stock.config.id2label[k] for batch in batches for k in session.run(None, batch)[0].argmax(1)]

    return _in_length_order(tokenizer, label)


def ours(source: Path) -> Labeller:
    model = bertune.load(source, device="cpu")
    return lambda texts, _: [record["prediction"] for record in model.predict(texts)]


def throughput(contenders: dict[str, Labeller], data: str) -> dict[str, dict[str, float]]:
    split, count, size = SETS[data]
    rows = real_rows(data, count, split=split)
    true = np.array([("negative", "positive")[row["label"]] for row in rows])
    labels: dict[str, list[str]] = {name: [] for name in contenders}
    seconds = dict.fromkeys(contenders, 0.0)
    for part in np.array_split([row["text"] for row in rows], ROUNDS):
        for name, label in contenders.items():
            label(part[: 2 * size].tolist(), size)  # to warm up
            started = time.perf_counter()
            labels[name] += label(part.tolist(), size)
            seconds[name] += time.perf_counter() - started
    return {
        name: {
            "texts_per_second": count / seconds[name],
            "accuracy": float(np.mean(true == found)),
            "other_labels": int(np.sum(np.array(labels["pipeline, tuned"]) != found)),
        }
        for name, found in labels.items()
    }


def start_to_answer(model: Path, export: Path) -> dict[str, float]:
    """The median of three, in seconds, for one text in a new process."""
    script = f"from transformers import pipeline; print(pipeline('text-classification', {str(model)!r})('A joy.'))"
    predict = [Path(sys.executable).with_name("bertune"), "predict"]
    commands: dict[str, list] = {
        "pipeline": [sys.executable, "-c", script],
        "bertune": [*predict, model, "A joy."],
        "bertune, int8": [*predict, export, "A joy."],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for name in [*commands] * 3:
        started = time.perf_counter()
        subprocess.run(commands[name], check=True, capture_output=True)
        times[name].append(time.perf_counter() - started)
    return {name: float(np.median(seconds)) for name, seconds in times.items()}


def measure_prediction(run: Path | None, folder: Path) -> dict:
    run = run or bertune.train(f"{TRAINING} hydra.run.dir={folder / 'run'}").path
    model, export = shutil.copytree(run / "model", folder / "alone"), folder / "int8"
    main(["export", str(model), "--output", str(export), "--int8", "--max-loss", "100"])  # it is scored below
    contenders = {
        "pipeline, tuned": tuned_pipeline(model),
        "ONNX Runtime, plain int8": plain_int8(model, folder),
        "bertune": ours(model),
        "bertune, int8": ours(export),
    }
    figures: dict[str, Any] = {data: throughput(contenders, data) for data in SETS}
    for data, results in figures.items():
        lines = [[f"predicting {data}", "texts/s", "of the pipeline", "accuracy", "other labels"]]
        for name, (rate, accuracy, others) in ((name, one.values()) for name, one in results.items()):
            ratio = rate / results["pipeline, tuned"]["texts_per_second"]
            lines.append([name, f"{rate:.1f}", f"{ratio:.2f}x", f"{accuracy:.4f}", str(others)])
        terminal.say()
        terminal.table(lines)
    figures["one_text_seconds"] = seconds = start_to_answer(model, export)
    terminal.say("One text", "; ".join(f"{name} {value:.1f} s" for name, value in seconds.items()))
    return figures
