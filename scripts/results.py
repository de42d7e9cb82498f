"""Record runs of an experiment, or of a data set's defaults, and rewrite their table in docs/results.md."""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bertune.core.storage import write_json
from bertune.core.terminal import duration
from bertune.runs import Run

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
RECORDS = PAGE.parent / "results" / "experiments"
TABLE = re.compile(r"(?<=<!-- Made by scripts/results.py -->\n).*?(?=\n<!-- End -->)", re.DOTALL)
HEADER = [
    "command",
    "model",
    "scored on",
    "accuracy (95% interval)",
    "at the last step",
    "seed",
    "training",
    "hardware",
]


def record(run: Run) -> None:
    result = run.result
    given = " ".join(result["overrides"])
    if result["status"] != "finished" or not (chosen := re.fullmatch(r"(experiment|data)=(\w+)", given)):
        raise SystemExit(f"{run.path} is not a finished run with experiment=NAME or data=NAME as its only override.")
    result["config"]["data"]["source"] = None  # a path on one machine; the fingerprint says which data it was
    for section in ("model", "data"):  # so that the record's settings stay those of its command
        result[f"{section}_revision"] = result["config"][section].pop("revision")
    group, name = chosen.groups()
    write_json(RECORDS / (f"{name}_defaults.json" if group == "data" else f"{name}.json"), result)


def records() -> dict[str, dict[str, Any]]:
    return {file.stem: json.loads(file.read_text(encoding="utf-8")) for file in sorted(RECORDS.glob("*.json"))}


def _kept(result: dict[str, Any]) -> str:
    return "the same" if result["best_step"] == result["train_steps"] else "not scored"


def _rows() -> Iterator[list[str]]:
    for name, result in records().items():
        split, history = "test" if "test" in result["metrics"] else "validation", result["history"]
        low, high = result["intervals"][split]["accuracy"]
        picked = split == "validation" and len(history) > 1
        yield [
            f"`python train.py {result['overrides'][0]}`",
            result["config"]["model"]["name"].rpartition("/")[2],
            f"{result['data']['rows'][split]:,} {split}",
            f"[{100 * result['metrics'][split]['accuracy']:.2f}](results/experiments/{name}.json) "
            f"({100 * low:.1f} to {100 * high:.1f})" + f", best of {len(history)}" * picked,
            f"{100 * history[-1]['metrics']['accuracy']:.2f}" if picked else _kept(result),
            str(result["config"]["seed"]),
            duration(result["train_seconds"]),
            ", ".join(result["hardware"].values()),
        ]


def page() -> str:
    """With its table up to date."""
    table = "\n".join(f"| {' | '.join(row)} |" for row in [HEADER, ["---"] * len(HEADER), *_rows()])
    return TABLE.sub(lambda _: f"\n{table}\n", PAGE.read_text(encoding="utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN")
    for path in parser.parse_args().runs:
        record(Run(path))
    PAGE.write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    main()
