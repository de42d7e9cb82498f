"""What a run prints before it starts and when it is done."""

import os

import numpy as np

from bertune import terminal
from bertune.config import Config
from bertune.data.rows import describe_columns
from bertune.inference.scores import show_scores
from bertune.nn.classifier import Classifier
from bertune.training.datamodule import TextData
from bertune.training.run import Run


def show_plan(config: Config, classifier: Classifier, data: TextData, hardware: dict[str, str]) -> None:
    weights = sum(parameter.numel() for parameter in classifier.parameters())
    trained = sum(parameter.numel() for parameter in classifier.parameters() if parameter.requires_grad)
    head = config.head._target_ or config.head.name
    terminal.say("Model", f"{config.model.name}, {head} head, training {trained:,} of {weights:,} weights")

    corpus, train = data.corpus, data.splits["train"]
    rows = ", ".join(f"{len(split):,} {name}" for name, split in corpus.splits.items())
    terminal.say("Data", f"{'sample' if config.data.name == 'sample' else corpus.source}: {rows}")
    if config.data.name == "file" and corpus.form:
        terminal.say("Read as", corpus.form)
    columns = describe_columns(corpus.columns)
    labels = ", ".join(corpus.labels[:5]) + (", ..." if len(corpus.labels) > 5 else "")
    terminal.say("Columns", f"{columns}; {len(corpus.labels)} classes: {labels}")
    cut = np.mean(train.full_lengths > train.max_length)
    terminal.say(
        "Length",
        f"{train.lengths.mean():.0f} tokens on average; {cut:.0%} of training rows are cut to {train.max_length}"
        + (f", keeping the {config.data.truncation.replace('_', ' and ')}" if cut else ""),
    )
    terminal.say("Hardware", f"{hardware['device']}, {hardware['precision']}")
    for note in corpus.notes:
        terminal.note(note)


def show_schedule(config: Config, steps: int, per_epoch: int) -> None:
    rows = config.data.batch_size * config.trainer.accumulate_grad_batches
    epochs = round(steps / per_epoch, 2)
    terminal.say(
        "Schedule",
        f"{steps:,} steps of {rows} rows ({epochs:g} epoch{'s' * (epochs != 1)}), rate {config.optim.lr:g}"
        + (f", fitted to {config.budget}" if config.budget else ""),
    )


def show_result(run: Run) -> None:
    result = run.result
    terminal.say()
    show_scores(result["metrics"], result["data"]["rows"])
    terminal.say()
    for warning in result["warnings"]:
        terminal.note(warning, "Warning")
    rate = result["train_examples"] / result["train_seconds"]
    terminal.say(
        "Trained",
        f"{result['train_examples']:,} examples in {terminal.duration(result['train_seconds'])} "
        f"({rate:,.1f} a second); kept the model of step {result['best_step']:,}",
    )
    if result["config"]["budget"]:
        exact = "exactly" if result["train_steps"] == result["planned_steps"] else "closely (the speed changed)"
        terminal.say(
            "Repeat",
            f"{exact} with budget=null trainer.max_epochs=-1 trainer.max_steps={result['train_steps']}",
        )
    terminal.say("Saved", f"{short_path(run)}: model/, predictions/, result.json")


def short_path(run: Run) -> str:
    return os.path.relpath(run) if run.path.is_relative_to(run.path.cwd()) else str(run.path)
