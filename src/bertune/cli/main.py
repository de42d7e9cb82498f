"""`bertune COMMAND`: parsing, and turning errors into messages."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from bertune.errors import Interrupted, UserError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bertune", description="Fine-tune BERT on labelled text, and use it.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, parents=parents)

    run = argparse.ArgumentParser(add_help=False)
    run.add_argument("run", type=Path, metavar="RUN", help="a run's folder")
    run.add_argument("--head", metavar="CLASS", help="your own head class, if the run used one")
    model = argparse.ArgumentParser(add_help=False, parents=[run])
    model.add_argument("--precision", default="32", help="32 (default), or auto: faster, slightly less exact")
    table = argparse.ArgumentParser(add_help=False)
    for name in ("text", "text-pair", "label"):
        table.add_argument(f"--{name}", metavar="COLUMN", help="by name, or by position from 0")
    for name in ("delimiter", "encoding"):
        table.add_argument(f"--{name}", help="only needed where the file is ambiguous")
    as_json = argparse.ArgumentParser(add_help=False)
    as_json.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    add("train", "Fine-tune a model, as in: bertune train model=bert_base data=imdb")
    resume = add("resume", "Continue a run that was broken off", run)
    resume.add_argument("--callback", action="append", default=[], metavar="CLASS", help="a callback that it used")
    predict = add("predict", "Label texts, or every row of a file", model, table)
    predict.add_argument("texts", nargs="*", metavar="TEXT")
    predict.add_argument("--input", type=Path, metavar="FILE")
    predict.add_argument("--output", type=Path, metavar="FILE", help=".jsonl or .csv; default: standard output")
    evaluate = add("evaluate", "Score a model on a labelled file", model, table, as_json)
    evaluate.add_argument("--input", type=Path, metavar="FILE", required=True)
    add("check", "Show how a data file will be read", table, as_json).add_argument("file", type=Path, metavar="FILE")
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    if argv[:1] == ["train"]:  # the rest is Hydra's to parse
        return argparse.Namespace(command="train", arguments=list(argv[1:]))
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)
    # argparse stops collecting texts at the first option, and leaves later ones over.
    if rest and (args.command != "predict" or any(word.startswith("-") and " " not in word for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        args.texts += rest
    return args


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(list(sys.argv[1:] if argv is None else argv))
    sys.path.append(str(Path.cwd()))  # so that a class named on the command line can live beside the data
    from bertune import terminal

    try:
        import_module(f"bertune.cli.{args.command}").command(args)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError) as error:
        terminal.error(str(error))
        sys.exit(1)
    except Interrupted as stop:
        sys.exit(stop.exit_status)
    except KeyboardInterrupt:
        sys.exit(130)
