"""`bertune export`."""

import argparse
from pathlib import Path

import numpy as np

from bertune import terminal
from bertune.cli.evaluate import read_labelled
from bertune.errors import UserError
from bertune.inference.export import write_export
from bertune.inference.manifest import find_model
from bertune.inference.predictor import Predictor, load
from bertune.inference.runtime import FILES
from bertune.records import Record
from bertune.runs import Run
from bertune.storage import replacing


def command(args: argparse.Namespace) -> None:
    output = args.output.resolve()
    held = {file.name for file in output.iterdir()} if output.is_dir() else set()
    if output.is_file() or output == Path.cwd() or held not in (set(), FILES):
        raise UserError(f"{args.output} is in use and is not an export, so it would be lost. Name a new folder.")
    original = load(args.run, args.head, device="cpu")
    network, task = original.torch_engine("Exporting").network, original.task
    records, monitor = _reference(args, original)
    if not records and args.int8 and args.max_loss < 100:
        raise UserError(
            "There is no validation data beside this model to check int8 on. Give labelled rows with --input FILE, "
            "or accept any loss with --max-loss 100."
        )

    expected = None if args.int8 else _probe(original)  # int8 is only close, so it is judged by its score alone
    with replacing(output) as draft:
        terminal.note("to ONNX" + ", in 8-bit integers" * args.int8, "Convert", style="")
        write_export(draft, network, original.encoder, original.manifest, args.int8)
        exported = load(draft)
        if expected is not None and not np.allclose(_probe(exported), expected, rtol=1e-3, atol=1e-3):
            raise UserError("torch converted this model wrongly: the export gives other outputs. Nothing was written.")
        if records:
            # A loss has no points to lose.
            metric = next(name for name in (monitor, *task.HEADLINES) if name and task.METRICS[name].sign > 0)
            _check(exported, records, metric, args.max_loss)
        else:
            terminal.note("There is no validation data beside this model, so the export was not scored.")
    terminal.say("Saved", f"{args.output}, {sum(file.stat().st_size for file in output.iterdir()) / 1e6:,.0f} MB")


def _probe(predictor: Predictor) -> np.ndarray:
    """The outputs for a batch of another shape than the one that was traced."""
    encoder = predictor.encoder
    framing = predictor.task.framing(encoder, encoder.settings.max_length)
    sequences = [framing.frame([encoder.ordinary_ids[-length:]]) for length in (9, 2, 4)]
    if predictor.task.PER_TOKEN:
        sequences = [sequence._replace(picks=sequence.places) for sequence in sequences]
    return np.concatenate(predictor.engine(sequences, rounded=False))


def _reference(args: argparse.Namespace, original: Predictor) -> tuple[list[Record], str | None]:
    """Labelled rows with the answers that the export must match, and the metric that chose the model."""
    if args.input:
        given, labels = read_labelled(args, original.manifest)
        texts = list(given)
        scored = original.scored(texts, labels)
        return [original.task.fields(text) | one for text, one in zip(texts, scored, strict=True)], None
    folder = find_model(args.run)
    if isinstance(folder, Path) and (run := Run(folder.resolve().parent)).exists and folder.resolve() == run.model:
        return run.predictions("validation"), run.result["monitor"]
    return [], None


def _check(exported: Predictor, records: list[Record], metric: str, max_loss: float) -> None:
    task = exported.task
    answers = exported.scored(map(task.text_of, records), [record["label"] for record in records])
    before, after = (task.score(side).get(metric, 0.0) for side in (records, answers))
    outcome = f"{metric} {after:.4f} against the model's {before:.4f}, on {len(records):,} rows"
    if not (lost := round(100 * (before - after), 3)) <= max_loss:
        raise UserError(
            f"The export loses {lost:.2f} points: {outcome}. Nothing was written. To accept that, raise --max-loss."
        )
    terminal.say("Checked", outcome)
    if len(records) < 100:
        terminal.note("So few rows cannot show a loss of one point. --input FILE checks on others.")
