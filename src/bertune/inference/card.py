"""The model card, `README.md` in a model's folder. It may be published, so it holds no text and no path."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from bertune.core.overwriting import may_replace, writing
from bertune.inference.manifest import Manifest
from bertune.inference.score_table import score_rows
from bertune.inference.stock_tokenizer import stock_differences

SETTINGS = {
    "data": ("batch_size", "max_length", "train_max_length", "truncation", "clean", "limit_train", "limit_eval"),
    "model": ("revision", "freeze", "dropout"),
    "head": ("name", "pooling", "dropout", "class_weights"),
    "optim": ("lr", "weight_decay", "schedule", "warmup", "layer_decay"),
}
SHOWN_LABELS = 100
HUB_TASKS = {"qa": "question-answering", "choice": "multiple-choice"}  # of the tasks that have no pipeline


def _plain(text: object) -> str:
    """Markdown that shows as `text`."""
    return re.sub(r"[\\`*_\[\]<>|&!#]", r"\\\g<0>", " ".join(str(text).split()))


def _public(name: str) -> str:
    """A Hub id as it is, and of a path only the end."""
    return Path(name).name if Path(name).is_absolute() else name


def _table(rows: Sequence[Sequence[object]]) -> str:
    header, *body = ("| " + " | ".join(map(_plain, row)) + " |" for row in rows)
    return "\n".join([header, "|" + "---|" * len(rows[0]), *body])


def _usage(folder: Path, manifest: Manifest) -> str:
    task, count = manifest.fitted_task, manifest.text_counts[0]
    example = "The film was [MASK]." if task.SELF_SUPERVISED else "Your text here."
    given = repr(example if count == 1 else tuple(f"Text {place + 1} of {count}." for place in range(count)))
    head = f", head={manifest.head_class!r}" * (manifest.head == "custom")
    ours = f'```python\nimport bertune\n\nprint(bertune.load("."{head}).predict([{given}]))\n```'
    if head:
        return ours
    if task.PIPELINE and count == 1:
        text = f"f{example.replace('[MASK]', '{model.tokenizer.mask_token}')!r}" if task.SELF_SUPERVISED else given
        text += ", truncation=True" * (not task.PER_TOKEN)
        stock = f'from transformers import pipeline\n\nmodel = pipeline("{task.PIPELINE}", "./")\nprint(model({text}))'
    else:
        name = f"AutoModelFor{task.head_spec().stock_class}"
        stock = f'from transformers import {name}\n\nmodel = {name}.from_pretrained("./")'
    also = "It is also a stock transformers model."
    also += "".join(f" Only bertune {difference}." for difference in stock_differences(folder, manifest))
    return f"{ours}\n\n{also}\n\n```python\n{stock}\n```"


def _metadata(manifest: Manifest, result: dict[str, Any], source: str) -> ModelCardData:
    """What the Hub indexes. A run stores local models and files by absolute path, so anything else is a Hub id."""
    task, model, data = manifest.fitted_task, result["config"]["model"], result["config"]["data"]
    dataset = data["source"] if data["source"] and not Path(data["source"]).is_absolute() else data["hub_id"]
    from_hub = model["pretrained"] and not Path(model["name"]).is_absolute()
    scores = [
        EvalResult(
            task_type=task.PIPELINE or HUB_TASKS[task.NAME],
            dataset_type=dataset or "custom",
            dataset_name=source,
            dataset_config=data["subset"],
            dataset_split=split,
            dataset_revision=data.get("revision"),
            metric_type=name,
            metric_value=metrics[name],
        )
        for split, metrics in result["metrics"].items()
        for name in task.scorer.HEADLINES
        if name in metrics
    ]
    return ModelCardData(
        library_name="transformers",
        tags=["bertune"],
        pipeline_tag=task.PIPELINE,
        base_model=model["name"] if from_hub else None,
        datasets=[dataset] if dataset else None,
        metrics=list(task.scorer.HEADLINES),
        model_name=f"{Path(model['name']).name} for {task.NAME}",
        eval_results=scores,
    )


def write_card(folder: Path, result: dict[str, Any]) -> None:
    manifest, config = Manifest.read(folder), result["config"]
    task, data = manifest.fitted_task, config["data"]
    source = data["name"] if data["name"] != "file" else _public(data["train"] or data["source"])
    settings = [(f"{group}.{key}", config[group].get(key)) for group, keys in SETTINGS.items() for key in keys]
    settings += [("seed", config["seed"]), ("steps", result["train_steps"]), ("temperature", result.get("temperature"))]
    labels = ", ".join(map(_plain, task.labels[:SHOWN_LABELS])) + ", ..." * (len(task.labels) > SHOWN_LABELS)
    parts = [
        f"---\n{_metadata(manifest, result, source).to_yaml()}\n---",
        f"# {_plain(_public(config['model']['name']))}, trained for {task.NAME} on {_plain(source)}",
        "Rows: " + ", ".join(f"{count:,} {split}" for split, count in result["data"]["rows"].items()) + ".",
        *([f"Labels: {labels}."] if task.labels else []),
        "## Use\n\nFrom inside this folder:",
        _usage(folder, manifest),
        "## Scores",
        _table(score_rows(task, result["metrics"], result.get("intervals", {}))),
        f"This is the model of step {result['best_step']:,}, chosen by its validation {_plain(result['monitor'])}, "
        "which flatters the validation scores a little. They say nothing about texts unlike the data.",
        "## Settings",
        _table([("setting", "value"), *(entry for entry in settings if entry[1] is not None)]),
        "Made with " + ", ".join(f"{name} {version}" for name, version in result["versions"].items()) + ".",
    ]
    if may_replace(card := folder / "README.md"):
        with writing(card) as draft:
            draft.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
