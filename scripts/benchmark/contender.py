"""One contender on one workload, in a process of its own so that its memory and start-up are its own."""

import json
import multiprocessing
import os
import random
import resource
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

DEFAULTS_STEPS = {False: 6, True: 2}  # on a CPU, by whether the texts are long; its steps all cost about the same


@dataclass
class Entry:
    contender: str  # bertune, defaults, or one of the Trainer's tunings
    model: str
    rows: str
    task: str
    batch_size: int
    max_length: int
    fp32: bool
    lora: int | None
    launched: float = 0.0


class Finished(BaseException):
    pass


class Clock:
    """Times `steps` steps after `warm_up` of them. Contenders take turns, so a machine's moods hit all alike."""

    def __init__(self, warm_up: int, steps: int, parent: Connection) -> None:
        self.warm_up, self.steps, self.parent = warm_up, steps, parent
        self.turn = 20 if torch.cuda.is_available() else 1  # a GPU needs a queue of work to show its speed
        self.done, self.seconds, self._turn_began = 0, 0.0, 0.0
        self.marks: list[float] = []  # when training began, and when the warm-up ended

    def _now(self) -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.time()

    def start(self) -> None:
        self.marks = [self._now()]

    def step(self) -> None:
        self.done += 1
        timed = self.done - self.warm_up
        if timed < 0 or timed % self.turn:
            return
        if timed == 0:
            self.marks.append(self._now())
        else:
            self.seconds += self._now() - self._turn_began
        if timed == self.steps:
            raise Finished
        self.parent.send(None)
        self.parent.recv()
        self._turn_began = time.time()


def run_bertune(entry: Entry, rows: list[dict], clock: Clock) -> None:
    """The real entry point, drawing its own random batches. The first epoch is the warm-up."""
    from lightning import Callback

    import bertune

    class Timing(Callback):
        def on_train_start(self, *_: Any) -> None:
            clock.start()

        def on_train_batch_end(self, *_: Any) -> None:
            clock.step()

    overrides = {
        "model.name": entry.model,
        "model.lora": entry.lora or "null",
        "task": entry.task,
        "data": "file",
        "data.train": entry.rows,
        "data.validation": entry.rows,
        "data.batch_size": entry.batch_size,
        "data.max_length": entry.max_length,
        "trainer.precision": "32" if entry.fp32 else "auto",
        "cuda_graphs": "true",
        "checkpoint.every": "99h",  # its clock runs on through the other contenders' turns
        "trainer.max_epochs": 2,
        "trainer.check_val_every_n_epoch": 2,
        "hydra.run.dir": f"{entry.rows}.run{time.time_ns()}",
    }
    bertune.train([f"{key}={value}" for key, value in overrides.items()], [Timing()])


def run_trainer(entry: Entry, rows: list[dict], clock: Clock) -> None:
    from transformers import AutoTokenizer, TrainerCallback

    from benchmark.peer import train_with_trainer
    from benchmark.workloads import features

    class Timing(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            clock.start()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            clock.step()

    tokenizer = AutoTokenizer.from_pretrained(entry.model)
    rows = [features(entry.task, tokenizer, row, entry.max_length) for row in rows]
    tuning = None if entry.contender == "defaults" else entry.contender
    if not torch.cuda.is_available():
        # A whole pass of warm-up, which lets kernels be compiled for every shape, is only kept where it matters.
        long = entry.max_length > 128
        if not tuning:
            clock.warm_up, clock.steps = 1, min(clock.steps, DEFAULTS_STEPS[long])
        elif long:
            clock.warm_up = 3 if "compile" in tuning else 1
    warm_up = rows[: clock.warm_up * entry.batch_size]  # the longest, which claim the most memory
    timed = rows if tuning else random.Random(0).sample(rows, len(rows))
    train_with_trainer(
        entry.model,
        tokenizer,
        warm_up + timed,
        tuning,
        entry.fp32,
        [Timing()],
        entry.task,
        per_device_train_batch_size=entry.batch_size,
        train_sampling_strategy="sequential",  # the rows are already grouped, or shuffled
    )


def peak_memory() -> float:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_reserved()
    if (status := Path("/proc/self/status")).exists():  # Linux's getrusage would count the parent's peak too
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def compete(entry: Entry, parent: Connection) -> None:
    """Sends None after each turn, and the figures after the last."""
    multiprocessing.set_start_method(None, force=True)  # data loaders start workers as they would for a user
    os.dup2(log := os.open(f"{entry.rows}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    os.dup2(log, 2)
    rows = [json.loads(line) for line in Path(entry.rows).read_text().splitlines()]
    batches = len(rows) // entry.batch_size
    clock = Clock(warm_up=batches, steps=batches, parent=parent)
    try:
        (run_bertune if entry.contender == "bertune" else run_trainer)(entry, rows, clock)
    except Finished:
        started, warm = clock.marks
        figures = {
            "examples_per_second": clock.steps * entry.batch_size / clock.seconds,
            "peak_gb": peak_memory() / 1e9,
            "startup_seconds": started - entry.launched,
            "warm_up_seconds": warm - started,
        }
        parent.send(figures)
