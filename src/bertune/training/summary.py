"""What a run prints before it starts and when it is done."""

from bertune.core import terminal
from bertune.data.rows import describe_columns
from bertune.errors import counted
from bertune.inference.score_table import score_rows
from bertune.runs import Run
from bertune.training.optimizer import steps_per_epoch
from bertune.training.setup import TrainingSetup


def show_plan(setup: TrainingSetup) -> None:
    config, corpus, train = setup.config, setup.data.corpus, setup.data.examples("train")
    weights = sum(parameter.numel() for parameter in setup.module.network.parameters())
    trained = sum(parameter.numel() for parameter in setup.module.network.parameters() if parameter.requires_grad)
    head = config.head._target_ or ("bce" if config.head.name == "bce" else corpus.task.head_spec().head)
    terminal.say("Model", f"{config.model.name}, {head} head, training {trained:,} of {weights:,} weights")

    rows = ", ".join(f"{len(split):,} {name}" for name, split in corpus.splits.items())
    terminal.say("Data", f"{'sample' if config.data.name == 'sample' else corpus.source}: {rows}")
    if config.data.name == "file" and corpus.form:
        terminal.say("Read as", corpus.form)
    labels = corpus.task.labels
    shown = ", ".join(labels[:5]) + (", ..." if len(labels) > 5 else "")
    listed = f"; {len(labels):,} classes: {shown}" if len(labels) > 1 else ""
    terminal.say("Columns", describe_columns(corpus.columns) + listed)
    cut, limit, truncation = train.cut_rows().mean(), config.data.train_length, train.framing.truncation
    if truncation == "windows":
        cutting = f"the training rows make {len(train):,} windows of up to {limit}"
    else:
        keeping = f", keeping the {truncation.replace('_', ' and ')}" if cut else ""
        cutting = f"{cut:.0%} of training rows are cut to {limit}{keeping}"
    terminal.say("Length", f"{train.lengths.mean():.0f} tokens on average; {cutting}")
    terminal.say("Hardware", ", ".join(setup.placement.describe().values()))
    for note in setup.notes:
        terminal.note(note)


def show_schedule(setup: TrainingSetup, steps: int) -> None:
    config = setup.config
    rows = config.data.batch_size * config.trainer.accumulate_grad_batches
    epochs = round(steps / steps_per_epoch(config.trainer, len(setup.data.sampler)), 2)
    terminal.say(
        "Schedule",
        f"{counted(steps, 'step')} of {counted(rows, 'row')} "
        f"({counted(epochs, 'epoch')}), rate {config.optim.lr:g}"
        + (f", fitted to {config.budget}" if config.budget else ""),
    )


def show_result(run: Run) -> None:
    record = run.trained_record
    terminal.say()
    terminal.table(score_rows(record.task, record.metrics, record.intervals))
    terminal.say()
    for warning in record.warnings:
        terminal.note(warning, "Warning")
    rate = record.train_examples / record.train_seconds
    terminal.say(
        "Trained",
        f"{record.train_examples:,} examples in {terminal.duration(record.train_seconds)} "
        f"({rate:,.1f} a second); kept the model of step {record.best_step:,}",
    )
    if record.config.budget:
        exact = "exactly" if record.train_steps == record.planned_steps else "closely (the speed changed)"
        terminal.say(
            "Repeat",
            f"{exact} with budget=null trainer.max_epochs=-1 trainer.max_steps={record.train_steps}",
        )
    terminal.say("Saved", f"{run.short_path}: model/, predictions/, result.json, report.html")
