"""`bertune export`."""

import argparse
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from bertune.cli.options import file_options, read_input, refuse_file_options
from bertune.core import terminal
from bertune.core.overwriting import FILE_MANAGER_FILES, check_replaceable, writing
from bertune.core.records import Record
from bertune.errors import UserError
from bertune.inference.export import FILES, write_export
from bertune.inference.inputs import labelled_table
from bertune.inference.manifest import find_model
from bertune.inference.predictor import Predictor, load
from bertune.inference.runtime import OnnxEngine, import_runtime, is_export
from bertune.inference.verification import check_score, probe
from bertune.runs import Run


def command(args: argparse.Namespace) -> None:
    output = args.output.resolve()
    import_runtime()
    _check_output(args)
    if not args.input:
        refuse_file_options(args)
    original = load(args.run, args.head, device="cpu")
    network = original.torch_engine("Exporting").network
    records, monitor = _reference(args, original)
    if not records and args.int8 and args.max_loss < 100:
        raise UserError(
            "There is no validation data beside this model to check int8 on. Give labelled rows with --input FILE, "
            "or accept any loss with --max-loss 100."
        )

    expected = None if args.int8 else probe(original)  # int8 is approximate, so it is judged by its score alone
    with writing(output, args.force) as draft, ExitStack() as open_files:
        terminal.note("to ONNX, in 8-bit integers" if args.int8 else "to ONNX", "Convert", style="")
        write_export(draft, network, original.encoder, original.manifest, args.int8)
        exported = load(draft)
        assert isinstance(exported.engine, OnnxEngine)
        open_files.callback(exported.engine.close)
        if expected is not None and not np.allclose(probe(exported), expected, rtol=1e-3, atol=1e-3):
            raise UserError("torch converted this model wrongly: the export gives other outputs. Nothing was written.")
        if records:
            check_score(exported, records, monitor, args.max_loss)
        else:
            terminal.note("There is no validation data beside this model, so the export was not scored.")
        _check_output(args)  # a file may have been added in the meantime
    terminal.say("Saved", f"{args.output}, {sum(file.stat().st_size for file in output.iterdir()) / 1e6:,.0f} MB")


def _check_output(args: argparse.Namespace) -> None:
    """The whole folder is replaced, so even --force takes only one that holds an export and nothing else."""
    output = args.output.resolve()
    names = {entry.name for entry in output.glob("*")} - set(FILE_MANAGER_FILES)
    if output == Path.cwd() or output.is_file() or (names and not is_export(output)):
        raise UserError(f"{args.output} is in use and is not an export, so it would be lost. Name a new folder.")
    if added := names - set(FILES):
        raise UserError(
            f"{args.output / min(added)} is no part of an export, so it would be lost. "
            "Move it away, or name a new folder."
        )
    check_replaceable(output, args.force)


def _reference(args: argparse.Namespace, original: Predictor) -> tuple[list[Record], str | None]:
    """Labelled rows with the answers that the export must match, and the metric that chose the model."""
    folder = find_model(args.run)
    run = Run(Path(folder).resolve().parent)
    in_run = isinstance(folder, Path) and run.exists and folder.resolve() == run.model
    monitor = run.record.monitor if in_run else None
    if not args.input:
        return run.predictions("validation") if in_run else [], monitor
    given, labels = labelled_table(read_input(args), file_options(args), original.manifest)
    texts = list(given)
    scored = original.scored(texts, labels)
    return [original.task.fields(text) | answer for text, answer in zip(texts, scored, strict=True)], monitor
