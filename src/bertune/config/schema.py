"""A run's settings and their checks. The values, with comments, are in `conf/`."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bertune.errors import UserError

TASKS = ("classification", "regression", "multilabel", "tagging", "qa", "choice", "pretrain")
TRUNCATIONS = ("head", "tail", "head_tail", "windows")
PRECISIONS = ("auto", "32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed")


def parse_duration(text: str, key: str) -> float:
    """Seconds in a time such as `90s`, `20m` or `1h30m`."""
    units = {"s": 1, "m": 60, "h": 3600}
    part = r"(\d+(?:\.\d+)?)([smh])"
    seconds = sum(float(number) * units[unit] for number, unit in re.findall(part, text))
    valid = re.fullmatch(f"({part})+", text) is not None and seconds > 0
    _require(valid, key, text, "a time such as 90s, 20m or 1h30m")
    return seconds


def _require(holds: bool, key: str, value: object, wanted: str) -> None:
    if not holds:
        raise UserError(f"{key}={value} is not allowed: it must be {wanted}.")


def _one_of(key: str, value: object, choices: Collection[str]) -> None:
    _require(value in choices, key, value, f"one of {', '.join(choices)}")


def _positive(section: str, settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        _require(value is None or 0 < value < math.inf, f"{section}.{name}", value, "above 0")


@dataclass
class ModelConfig:
    name: str
    freeze: int | float | str
    dropout: float | None = None
    pretrained: bool = True
    extra_tokens: Any = None  # a list of words, or a file with one a line
    revision: str | None = None

    def __post_init__(self) -> None:
        _require(0 <= (self.dropout or 0) < 1, "model.dropout", self.dropout, "from 0 to below 1")
        freeze = self.freeze
        if isinstance(freeze, str):
            valid = freeze == "all"
        else:
            valid = freeze >= 0 if isinstance(freeze, int) else 0 <= freeze < 1
        _require(valid, "model.freeze", freeze, "a number of layers, a share below 1, or all")
        _require(
            isinstance(self.extra_tokens or [], list | str), "model.extra_tokens", self.extra_tokens, "a list or a file"
        )
        if self.extra_tokens and freeze:
            raise UserError("model.extra_tokens need the embeddings to learn: set model.freeze=0.")

    def extra_words(self) -> list[str]:
        words = self.extra_tokens or []
        if isinstance(words, str):
            try:
                words = Path(words).expanduser().read_text(encoding="utf-8-sig").splitlines()
            except (OSError, UnicodeError) as error:
                raise UserError(f"model.extra_tokens must be a [list] or a UTF-8 file of words: {error}") from error
        return [word for entry in words if (word := str(entry).strip())]


@dataclass
class HeadConfig:
    name: str
    pooling: str
    dropout: float | None
    class_weights: str | None
    _target_: str | None
    options: dict[str, Any] = field(default_factory=dict)  # arguments for the class in `_target_`
    reset: bool = False

    def __post_init__(self) -> None:
        _one_of("head.name", self.name, ("softmax", "bce"))
        _one_of("head.pooling", self.pooling, ("pooler", "cls"))
        _one_of("head.class_weights", self.class_weights or "null", ("null", "balanced"))
        _require(0 <= (self.dropout or 0) < 1, "head.dropout", self.dropout, "from 0 to below 1")
        if self._target_ and self.name == "bce":
            raise UserError("head=bce and head._target_ both choose the head: give only one.")


@dataclass
class FileOptions:
    """How to read a table; whatever is None is worked out from the file."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    choices: list[str] | None = None
    delimiter: str | None = None
    encoding: str | None = None


@dataclass
class TaskOptions:
    """What a task cannot learn from the rows."""

    labels: list[str] | None = None
    next_sentence: bool = False


@dataclass(kw_only=True)
class DataConfig(FileOptions, TaskOptions):
    name: str
    source: str | None
    subset: str | None
    hub_id: str | None
    train: str | None
    validation: str | None
    test: str | None
    clean: bool
    batch_size: int
    max_length: int
    train_max_length: int | None
    truncation: str
    validation_size: float
    limit_train: int | None
    limit_eval: int | None
    revision: str | None = None

    def __post_init__(self) -> None:
        _positive("data", self, "batch_size", "max_length", "train_max_length", "limit_train", "limit_eval")
        _one_of("data.truncation", self.truncation, TRUNCATIONS)
        _require(0 < self.validation_size < 1, "data.validation_size", self.validation_size, "between 0 and 1")
        if self.name != "file" and (self.train or self.validation or self.test):
            raise UserError("data.train, data.validation and data.test name your own files: add data=file.")
        if self.train and self.subset:
            raise UserError("data.subset picks a part of a Hub data set, and data.train names a file: give only one.")
        if self.name == "sample" and self.source:
            raise UserError(
                "Say what data.source holds: add data=file, or data=imdb, sst2 or sst5 for a copy of those."
            )
        if self.labels and len({label.strip().casefold() for label in self.labels}) < len(self.labels):
            raise UserError(f"data.labels={self.labels} names a class twice.")
        if self.name == "file" and bool(self.train) == bool(self.source):
            raise UserError("data=file needs either data.train=PATH or data.source=HUB_ID.")

    @property
    def train_length(self) -> int:
        return min(self.train_max_length or self.max_length, self.max_length)


@dataclass
class OptimConfig:
    lr: float
    weight_decay: float
    schedule: str
    warmup: float
    layer_decay: float

    def __post_init__(self) -> None:
        _positive("optim", self, "lr")
        _one_of("optim.schedule", self.schedule, ("linear", "constant"))
        _require(self.weight_decay >= 0, "optim.weight_decay", self.weight_decay, "0 or more")
        _require(0 <= self.warmup < 1, "optim.warmup", self.warmup, "a share of the steps, from 0 to below 1")
        _require(0 < self.layer_decay <= 1, "optim.layer_decay", self.layer_decay, "above 0 and at most 1")


@dataclass
class TrainerConfig:
    """Passed to `lightning.Trainer` under the same names."""

    max_epochs: int | None
    max_steps: int
    accelerator: str
    devices: Any
    precision: str
    accumulate_grad_batches: int
    gradient_clip_val: float | None
    val_check_interval: int | float
    check_val_every_n_epoch: int
    num_sanity_val_steps: int
    limit_train_batches: int | float
    log_every_n_steps: int
    deterministic: bool
    num_nodes: int = 1

    def __post_init__(self) -> None:
        _positive("trainer", self, "accumulate_grad_batches", "log_every_n_steps", "limit_train_batches")
        _positive("trainer", self, "val_check_interval", "check_val_every_n_epoch", "num_nodes")
        _one_of("trainer.precision", self.precision, PRECISIONS)
        clip = self.gradient_clip_val
        _require((clip or 0) >= 0, "trainer.gradient_clip_val", clip, "0 or more")
        for name in ("max_epochs", "max_steps"):
            value = getattr(self, name)
            _require(value in (None, -1) or value > 0, f"trainer.{name}", value, "above 0, or -1 for no limit")


@dataclass
class CheckpointConfig:
    every: str

    def __post_init__(self) -> None:
        self.seconds = parse_duration(self.every, "checkpoint.every")


@dataclass
class LoggerConfig:
    name: str
    project: str | None = None
    entity: str | None = None
    texts: bool = False
    weights: bool = False

    def __post_init__(self) -> None:
        _one_of("logger.name", self.name, ("csv", "tensorboard", "wandb"))


@dataclass
class Config:
    task: str
    seed: int
    monitor: str | None
    budget: str | None
    early_stopping: int | None
    model: ModelConfig
    head: HeadConfig
    data: DataConfig
    optim: OptimConfig
    checkpoint: CheckpointConfig
    trainer: TrainerConfig
    logger: LoggerConfig
    callbacks: dict[str, Any]
    calibrate: bool = True
    keep_best: int | None = None
    report_texts: bool = True

    def __post_init__(self) -> None:
        _one_of("task", self.task, TASKS)
        if self.data.next_sentence and self.task != "pretrain":
            raise UserError("data.next_sentence is for task=pretrain.")
        _require(0 <= self.seed < 2**32, "seed", self.seed, f"from 0 to {2**32 - 1}")
        patience = self.early_stopping
        _require(patience is None or patience > 0, "early_stopping", patience, "above 0")
        _require(self.keep_best is None or self.keep_best > 0, "keep_best", self.keep_best, "above 0")
        self.budget_seconds = parse_duration(self.budget, "budget") if self.budget else None
        if self.budget and self.trainer.max_steps != -1:
            raise UserError("budget and trainer.max_steps both set the length of the run: give only one.")
        if not self.budget and self.trainer.max_epochs == self.trainer.max_steps == -1:
            raise UserError("The run would never end: set trainer.max_epochs, trainer.max_steps or budget.")
