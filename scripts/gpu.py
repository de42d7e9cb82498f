"""Run the GPU tests and the benchmark, with no downloads and in under ten minutes, and write the record."""

import argparse
import datetime
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import torch

ROOT = Path(__file__).resolve().parents[1]
RECORD = ROOT / "docs" / "results" / "gpu.json"
SECONDS, TEST_SECONDS = 560, 200  # for everything, and for the tests' part of it
# Only the files that have GPU tests, since the others import libraries that a GPU image may lack.
GPU_TESTS = [str(file) for file in sorted(ROOT.glob("tests/*/test_*.py")) if "mark.gpu" in file.read_text()]


def run(arguments: list[str], seconds: float) -> str:
    """Run Python on this checkout, which need not be installed. Returns "passed", "failed" or "out of time"."""
    path = os.pathsep.join(filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=env, start_new_session=True) as process:
        try:
            return "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # the benchmark has processes of its own


def run_tests(folder: Path, rehearse: bool) -> dict:
    report = folder / "tests.xml"
    options = ["-m", "gpu", "-q", f"--junitxml={report}", *(["--rehearse-gpu"] if rehearse else [])]
    outcome = {"outcome": run(["-m", "pytest", *GPU_TESTS, *options], TEST_SECONDS)}
    if not report.exists():
        return outcome
    counts = ElementTree.parse(report).getroot()[0].attrib
    return outcome | {name: int(counts[name]) for name in ("tests", "failures", "errors", "skipped")}


def run_benchmark(folder: Path, rehearse: bool, seconds: float) -> dict:
    """It saves its figures after each workload, so those that finished in time are kept."""
    report = folder / "bench.json"
    options = ["--offline", "--no-defaults", "--workloads", "sst2", "imdb", "predict", "--output", str(report)]
    outcome = {"outcome": run(["scripts/bench.py", *options, *(["--tiny"] if rehearse else [])], seconds)}
    return outcome | (json.loads(report.read_text()) if report.exists() else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help=f"default: {RECORD.relative_to(ROOT)}")
    parser.add_argument("--rehearse", action="store_true", help="try the command on a CPU, with a tiny model")
    args = parser.parse_args()
    if not (args.rehearse or torch.cuda.is_available()):
        sys.exit(f"torch {torch.__version__} finds no CUDA GPU here. --rehearse tries the command on the CPU.")
    output = args.output or (ROOT / "outputs" / "gpu_rehearsal.json" if args.rehearse else RECORD)

    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        tests = run_tests(Path(folder), args.rehearse)
        benchmark = run_benchmark(Path(folder), args.rehearse, SECONDS - (time.monotonic() - started))
    record = {
        "date": datetime.date.today().isoformat(),
        "rehearsal": args.rehearse,
        "python": platform.python_version(),
        "seconds": round(time.monotonic() - started),
        "tests": tests,
        "benchmark": benchmark,
    }
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(json.dumps(record, indent=2) + "\n")
    print(f"Tests: {tests['outcome']}. Benchmark: {benchmark['outcome']}. The record is {output}.")
    sys.exit({tests["outcome"], benchmark["outcome"]} != {"passed"})


if __name__ == "__main__":
    main()
