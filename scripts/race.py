"""Accuracy for a given training time: the Trainer's side of the race, and the chart. See docs/speed.md."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import transformers

from benchmark.peer import train_with_trainer
from benchmark.workloads import BERT, WORKLOADS, real_rows
from bertune import load
from bertune.data.encoding import TextEncoder, TextSettings
from bertune.data.files import Columns
from bertune.data.framing import Framing
from bertune.inference.manifest import Manifest
from bertune.tasks.metrics.classification import accuracy_interval

RESULTS = Path(__file__).parents[1] / "docs" / "results" / "race.json"
TITLES = {"sst2": "SST-2, 872 validation sentences", "imdb": "IMDb, 2,000 test reviews"}
STYLES = {"bertune, recipe=fast": ("o", "#c2410c"), "Trainer, tuned": ("^", "#525252")}


def text_settings(data: str) -> TextSettings:
    """The Trainer gets bertune's cleaning and truncation too."""
    return TextSettings(clean=True, max_length=WORKLOADS[data].max_length, truncation="head_tail")


def train_peer(data: str, steps: int, seed: int, folder: Path) -> None:
    """A whole schedule in `steps` steps. IMDb accumulates each batch in four parts, to save memory."""
    size, settings = WORKLOADS[data].batch_size, text_settings(data)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BERT)
    encoder, rows = TextEncoder.like(tokenizer, settings), real_rows(data, steps * size, seed)
    for row in rows:
        ((tokens,),) = encoder.tokenize([(row.pop("text"),)])
        row["input_ids"] = Framing(encoder, settings.max_length, settings.truncation).frame([tokens.ids]).ids.tolist()
    parts = 4 if data == "imdb" else 1
    transformers.set_seed(seed)
    model = train_with_trainer(
        BERT,
        tokenizer,
        rows,
        "eager",
        per_device_train_batch_size=size // parts,
        gradient_accumulation_steps=parts,
        learning_rate=5e-5,
        warmup_steps=0.1,
        weight_decay=0.01,
        seed=seed,
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def score_peer(data: str, folder: Path, predictions: Path) -> float:
    """Accuracy on the very rows that a bertune run was scored on."""
    rows = [json.loads(line) for line in predictions.read_text(encoding="utf-8").splitlines()]
    labels, columns = ["negative", "positive"], Columns("text", None, "label")
    Manifest("classification", labels, "softmax", "pooler", text_settings(data), columns).write(folder)
    model = load(folder, precision="auto")
    return model.evaluate([row["text"] for row in rows], [row["label"] for row in rows])["accuracy"]


def draw_chart() -> None:
    import matplotlib.pyplot as plt

    results = json.loads(RESULTS.read_text())
    plt.rcParams |= {
        "svg.fonttype": "none",
        "svg.hashsalt": "race",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for (data, title), panel in zip(TITLES.items(), panels, strict=True):
        for entry in results[data]:
            mean, (marker, colour) = np.mean(entry["accuracy"]), STYLES[entry["contender"]]
            errors = np.abs(np.array(accuracy_interval(mean, entry["rows"])) - mean)[:, None]
            panel.errorbar(
                entry["minutes"], 100 * mean, 100 * errors, fmt=marker, color=colour, label=entry["contender"]
            )
        panel.set(title=title, xlabel="minutes of training", xlim=(0, None))
    panels[0].set_ylabel("accuracy, % (95% interval)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(RESULTS.with_suffix(".svg"), metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("chart", help=f"draw the chart from {RESULTS.name}")
    peer = commands.add_parser("trainer", help="train with the tuned Trainer and print its accuracy")
    peer.add_argument("data", choices=TITLES)
    peer.add_argument("predictions", type=Path, help="a bertune run's predictions file, whose rows are scored")
    peer.add_argument("--steps", type=int, required=True)
    peer.add_argument("--seed", type=int, default=42)
    args = parser.parse_args()
    if args.command == "chart":
        draw_chart()
        return
    with tempfile.TemporaryDirectory() as folder:
        train_peer(args.data, args.steps, args.seed, Path(folder))
        print(f"accuracy {score_peer(args.data, Path(folder), args.predictions):.4f}")


if __name__ == "__main__":
    main()
