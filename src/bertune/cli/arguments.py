"""Every command's arguments. Nothing slow is imported, so that help comes at once."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from bertune.config.schema import TASKS, TRUNCATIONS


def _path(text: str) -> Path:
    return Path(text).expanduser()  # a shell leaves the ~ in --input=~/rows.csv


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bertune", description="Fine-tune BERT on labelled text, and use it.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, parents=parents)

    def shared(*parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        """A group of options that several commands take."""
        return argparse.ArgumentParser(add_help=False, parents=parents)

    head = shared()
    head.add_argument("--head", metavar="CLASS", help="your own head class, if the run used one")
    model = shared(head)
    model.add_argument("run", metavar="RUN", help="a run, an export, or a stock model's folder or Hub id")
    reading = shared(model)
    reading.add_argument("--precision", help="auto, 32, bf16 or 16; by default as in the run's own scoring")
    reading.add_argument("--windows", action="store_true", help="read long texts whole, in overlapping windows")
    table = shared()
    for name in ("text", "text-pair", "label"):
        table.add_argument(f"--{name}", metavar="COLUMN", help="by name, or by position from 0")
    table.add_argument("--choices", nargs="+", metavar="COLUMN", help="the candidates, for task=choice")
    for name in ("delimiter", "encoding"):
        table.add_argument(f"--{name}", help="only needed where the file is ambiguous")
    force = shared()
    force.add_argument("--force", action="store_true", help="replace the output even if you made or edited it")
    as_json = shared()
    as_json.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    add("train", "Fine-tune a model, as in: bertune train model=bert_base data=imdb")
    add("tune", "Search for good settings with Optuna; takes the same overrides")
    resume = add("resume", "Continue an interrupted run", head, force)
    resume.add_argument("run", type=_path, metavar="RUN", help="a run's folder")
    resume.add_argument("--callback", action="append", default=[], metavar="CLASS", help="a callback that it used")
    report = add("report", "Write DIR/report.html for a run, a sweep or a folder of them", force)
    report.add_argument("folder", type=_path, metavar="DIR")
    texts = report.add_mutually_exclusive_group()
    texts.add_argument("--no-texts", action="store_true", help="leave the data's texts out, from now on")
    texts.add_argument("--texts", action="store_true", help="put the texts in, though they were left out earlier")

    predict = add("predict", "Predict for texts, or for each row of a file or of standard input", reading, table, force)
    predict.add_argument("texts", nargs="*", metavar="TEXT")
    predict.add_argument("--input", type=_path, metavar="FILE")
    predict.add_argument(
        "--output", type=_path, metavar="FILE", help=".jsonl, .csv, .xlsx or .parquet; default: standard output"
    )
    predict.add_argument("--explain", action="store_true", help="show which words drove each answer")
    predict.add_argument("--pairs", action="store_true", help="give a stock model its texts two at a time")
    evaluate = add("evaluate", "Score a model on a labelled file", reading, table, as_json)
    evaluate.add_argument("--input", type=_path, metavar="FILE", required=True)
    export = add("export", "Convert a model to ONNX, and check it on validation data", model, table, force)
    export.add_argument("--output", type=_path, metavar="DIR", required=True)
    export.add_argument("--int8", action="store_true", help="compute in 8-bit integers: smaller and faster")
    export.add_argument("--input", type=_path, metavar="FILE", help="labelled rows to check on; default: the run's own")
    export.add_argument(
        "--max-loss", type=float, default=1.0, metavar="POINTS", help="the largest drop in score to accept (1)"
    )

    check = add("check", "Show how a data file will be read", table, as_json)
    check.add_argument("file", type=_path, metavar="FILE")
    check.add_argument("--task", choices=TASKS, default=TASKS[0])
    inspect = add("inspect", "Show the tokens that a model is given for a text or a pair", as_json)
    inspect.add_argument("text", metavar="TEXT")
    inspect.add_argument("second", nargs="?", metavar="SECOND")
    inspect.add_argument("--model", default="google-bert/bert-base-uncased", help="a run, a folder or a Hub id")
    inspect.add_argument("--max-length", type=int, metavar="TOKENS")
    inspect.add_argument("--truncation", choices=TRUNCATIONS)
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    if argv[:1] in (["train"], ["tune"]):  # the rest is Hydra's to parse
        arguments = [argument for argument in argv[1:] if argument != "--force"]
        return argparse.Namespace(command=argv[0], arguments=arguments, force="--force" in argv)
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    # argparse stops collecting texts at the first option, and leaves later ones over.
    if rest and (args.command != "predict" or any(word.startswith("-") and " " not in word for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        args.texts += rest
    return args
