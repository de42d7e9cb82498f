"""The speed of bertune beside transformers' Trainer and pipeline. The method is in docs/speed.md."""

import argparse
import json
import multiprocessing
import sys
import tempfile
import time
from collections import deque
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import torch

from benchmark.contender import Entry, compete
from benchmark.workloads import GPU_BATCHES, TUNINGS, WORKLOADS, missing_downloads, random_model, write_rows
from bertune import UserError
from bertune.core import terminal
from bertune.core.hardware import AUTOCAST_TYPES, choose_precision, describe_device, wait_for
from bertune.core.quiet import quiet_libraries

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
FLOPS_PER_TOKEN = 6 * 12 * 12 * 768**2  # forward and backward through the linear layers of a base model
HEADLINES = ("sst2", "imdb")  # where the Trainer's defaults are timed too
NEED_REAL_DATA = ("roberta", "modernbert", "tagging", "qa")


def matrix_rate(fp32: bool) -> float:
    """The best FLOP/s seen on a large product of the feed-forward layer's shape."""
    dtype = AUTOCAST_TYPES[choose_precision("32" if fp32 else "auto", DEVICE.type)]
    rows, repeats = (32768, 20) if DEVICE.type == "cuda" else (1024, 2)
    x, weight = (torch.randn(n, 768, dtype=dtype, device=DEVICE) for n in (rows, 3072))
    times = []
    for _ in range(20):
        wait_for(DEVICE)
        started = time.perf_counter()
        for _ in range(repeats):
            x @ weight.T
        wait_for(DEVICE)
        times.append((time.perf_counter() - started) / repeats)
    return 2 * rows * 768 * 3072 / min(times)


def take_turns(entries: list[Entry]) -> dict[str, dict[str, float]]:
    """Only one contender runs at any moment. Each starts and warms up alone."""
    context = multiprocessing.get_context("spawn")
    queue: deque[tuple] = deque()
    figures = {}
    try:
        for entry in entries:
            ours, theirs = context.Pipe()
            process = context.Process(target=compete, args=(replace(entry, launched=time.time()), theirs))
            process.start()
            theirs.close()
            ours.recv()
            queue.append((entry, process, ours))
        while queue:
            entry, process, pipe = queue.popleft()
            pipe.send(None)
            if answer := pipe.recv():
                figures[entry.contender] = answer
                process.join()
            else:
                queue.append((entry, process, pipe))
    except EOFError:
        sys.exit(
            f"{entry.contender} died, perhaps for lack of memory:\n{Path(entry.rows + '.log').read_text()[-3000:]}"
        )
    return figures


def measure(name: str, args: argparse.Namespace, folder: Path) -> dict:
    workload, rows = WORKLOADS[name], folder / f"{name}.jsonl"
    model = random_model(folder / "model", args.tiny) if args.offline else workload.model
    batches = GPU_BATCHES if DEVICE.type == "cuda" else 2 if args.tiny else workload.batches
    tokens = write_rows(workload, model, batches, args.offline, rows)

    def entries(*contenders: str) -> list[Entry]:
        settings = workload.task, workload.batch_size, workload.max_length, workload.fp32, workload.lora
        return [Entry(one, model, str(rows), *settings) for one in contenders]

    rate = matrix_rate(workload.fp32)  # and again afterwards, in case the machine is busy just now
    contenders = take_turns(entries("bertune", *args.tunings))
    if name in HEADLINES and not args.no_defaults:  # by itself, as it needs most of the memory
        contenders |= take_turns(entries("defaults"))
    rate = max(rate, matrix_rate(workload.fp32))
    return {"tokens": tokens, "flops": rate, "ceiling": rate / FLOPS_PER_TOKEN / tokens, "contenders": contenders}


def show(name: str, result: dict) -> None:
    ours = result["contenders"]["bertune"]["examples_per_second"]
    lines = [
        [f"{name} ({result['tokens']:.0f} tokens a row)", "examples/s", "bertune is", "peak", "start-up", "warm-up"]
    ]
    for contender, figures in result["contenders"].items():
        rate = figures["examples_per_second"]
        lines.append([contender if contender == "bertune" else f"Trainer, {contender}", f"{rate:,.2f}"])
        lines[-1] += [f"{ours / rate:.2f}x", f"{figures['peak_gb']:.1f} GB"]
        lines[-1] += [f"{figures[key]:.1f} s" for key in ("startup_seconds", "warm_up_seconds")]
    ceiling = result["ceiling"]
    lines.append(
        [f"ceiling, {result['flops'] / 1e9:,.0f} GFLOP/s", f"{ceiling:,.2f}", f"{ours / ceiling:.0%}", "", "", ""]
    )
    terminal.say()
    terminal.table(lines)


def main() -> None:
    # Not at the top, since the contenders' processes import this file too.
    from benchmark.offline_prediction import measure_offline_prediction
    from benchmark.prediction import measure_prediction

    fastest = ["sdpa", "sdpa+compile"] if DEVICE.type == "cuda" else ["eager"]
    names = [*WORKLOADS, "predict"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--tunings", nargs="*", choices=TUNINGS, default=fastest, help="the Trainer's settings to try")
    parser.add_argument("--no-defaults", action="store_true", help="leave out the Trainer at its defaults")
    parser.add_argument("--offline", action="store_true", help="random weights and made-up text; downloads nothing")
    parser.add_argument("--tiny", action="store_true", help="with --offline: a tiny model, to try the script itself")
    parser.add_argument("--run", type=Path, help="a sentiment run to predict with; by default one is trained")
    parser.add_argument("--output", type=Path, default=Path("outputs/bench.json"))
    args = parser.parse_args()

    versions = {name: version(name) for name in ("torch", "transformers")}
    report: dict = {"device": describe_device(DEVICE), "offline": args.offline, "versions": versions, "workloads": {}}
    terminal.say("Hardware", report["device"])
    with tempfile.TemporaryDirectory() as folder, quiet_libraries():
        if not args.offline and (reason := missing_downloads()):
            terminal.note(f"Using random weights and made-up text, since {reason}")
            args.offline = report["offline"] = True
        for name in args.workloads:
            if args.offline and name in NEED_REAL_DATA:
                continue
            try:
                if name == "predict" and args.offline:
                    report["prediction"] = measure_offline_prediction(Path(folder), DEVICE, args.tiny)
                elif name == "predict":
                    report["prediction"] = measure_prediction(args.run, Path(folder))
                else:
                    report["workloads"][name] = measure(name, args, Path(folder))
                    show(name, report["workloads"][name])
            except UserError as error:
                terminal.note(f"Skipping {name}: {error}")
            args.output.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
