"""The model card, `README.md` in a model's folder. It may be published, so it holds no text and no path."""

import re
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import EvalResult, ModelCardData

from bertune.core.overwriting import may_replace, writing
from bertune.inference.manifest import Manifest
from bertune.inference.score_table import score_rows
from bertune.inference.stock_tokenizer import stock_differences
from bertune.runs import Run
from bertune.runs.records import TrainedRecord

SETTINGS = {
    "data": ("batch_size", "max_length", "train_max_length", "truncation", "clean", "limit_train", "limit_eval"),
    "model": ("revision", "freeze", "lora", "dropout"),
    "head": ("name", "pooling", "dropout", "class_weights"),
    "optim": ("lr", "weight_decay", "schedule", "warmup", "layer_decay"),
}
SHOWN_LABELS = 100
HUB_TASKS = {"qa": "question-answering", "choice": "multiple-choice"}  # of the tasks that have no pipeline


def _escaped(text: object) -> str:
    """Markdown that is displayed as `text`."""
    return re.sub(r"[\\`*_\[\]<>|&!#]", r"\\\g<0>", " ".join(str(text).split()))


def _public_name(name: str) -> str:
    """A Hub id in full, but only the last part of a local path."""
    return Path(name).name if Path(name).is_absolute() else name


def _table(rows: Sequence[Sequence[object]]) -> str:
    header, *body = ("| " + " | ".join(map(_escaped, row)) + " |" for row in rows)
    return "\n".join([header, "|" + "---|" * len(rows[0]), *body])


def _usage(folder: Path, manifest: Manifest) -> str:
    task, count = manifest.fitted_task, manifest.text_counts[0]
    example = task.EXAMPLE_TEXT
    given = repr(example if count == 1 else tuple(f"Text {place + 1} of {count}." for place in range(count)))
    head = f", head={manifest.head_class!r}" if manifest.head == "custom" else ""
    with_bertune = f'```python\nimport bertune\n\nprint(bertune.load("."{head}).predict([{given}]))\n```'
    if head:
        return with_bertune
    if task.PIPELINE and count == 1:
        text = f"f{example.replace('[MASK]', '{model.tokenizer.mask_token}')!r}" if task.TYPED_SPECIALS else given
        if not task.PER_TOKEN:
            text += ", truncation=True"
        stock = f'from transformers import pipeline\n\nmodel = pipeline("{task.PIPELINE}", "./")\nprint(model({text}))'
    else:
        name = f"AutoModelFor{task.head_spec().stock_class}"
        stock = f'from transformers import {name}\n\nmodel = {name}.from_pretrained("./")'
    caveats = "It is also a stock transformers model."
    caveats += "".join(f" Only bertune {difference}." for difference in stock_differences(folder, manifest))
    return f"{with_bertune}\n\n{caveats}\n\n```python\n{stock}\n```"


def _metadata(manifest: Manifest, record: TrainedRecord, source: str) -> ModelCardData:
    """What the Hub indexes. A run stores local models and files by absolute path, so anything else is a Hub id."""
    task, model, data = manifest.fitted_task, record.config.model, record.config.data
    dataset = data.source if data.source and not Path(data.source).is_absolute() else data.hub_id
    from_hub = model.pretrained and not Path(model.name).is_absolute()
    scores = [
        EvalResult(
            task_type=task.PIPELINE or HUB_TASKS.get(task.NAME, task.NAME),
            dataset_type=dataset or "custom",
            dataset_name=source,
            dataset_config=data.subset,
            dataset_split=split,
            dataset_revision=data.revision,
            metric_type=name,
            metric_value=metrics[name],
        )
        for split, metrics in record.metrics.items()
        for name in task.scorer.HEADLINES
        if name in metrics
    ]
    return ModelCardData(
        library_name="transformers",
        tags=["bertune"],
        pipeline_tag=task.PIPELINE,
        base_model=model.name if from_hub else None,
        datasets=[dataset] if dataset else None,
        metrics=list(task.scorer.HEADLINES),
        model_name=f"{Path(model.name).name} for {task.NAME}",
        eval_results=scores,
    )


def write_model_card(run: Run) -> None:
    manifest, record = Manifest.read(run.model), run.trained_record
    task, config = manifest.fitted_task, record.config
    data = config.data
    source = _public_name(data.train or data.source or "") if data.name == "file" else data.name
    if data.train and not Path(data.train).is_absolute():  # a run stores a file by absolute path, so this was in memory
        source = "custom data"
    settings = {
        f"{group}.{key}": getattr(getattr(config, group), key) for group, keys in SETTINGS.items() for key in keys
    }
    settings |= {"seed": config.seed, "steps": record.train_steps, "temperature": record.temperature}
    labels = ", ".join(map(_escaped, task.labels[:SHOWN_LABELS]))
    if len(task.labels) > SHOWN_LABELS:
        labels += ", ..."
    parts = [
        f"---\n{_metadata(manifest, record, source).to_yaml()}\n---",
        f"# {_escaped(_public_name(config.model.name))}, trained for {task.NAME} on {_escaped(source)}",
        "Rows: " + ", ".join(f"{count:,} {split}" for split, count in record.data.rows.items()) + ".",
        *([f"Labels: {labels}."] if task.labels else []),
        "## Use\n\nFrom inside this folder:",
        _usage(run.model, manifest),
        "## Scores",
        _table(score_rows(task, record.metrics, record.intervals)),
        f"This is the model of step {record.best_step:,}, chosen by its validation {_escaped(record.monitor)}, "
        "so the validation scores are slightly optimistic. The scores say nothing about texts unlike the data.",
        "## Settings",
        _table([("setting", "value"), *(entry for entry in settings.items() if entry[1] is not None)]),
        "Made with " + ", ".join(f"{name} {version}" for name, version in record.versions.items()) + ".",
    ]
    if may_replace(card := run.model / "README.md"):
        with writing(card) as draft:
            draft.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
