"""A run's settings, and `validate`, which checks them. The default values, with comments, are in `conf/`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, get_args

from annotated_types import Interval

from bertune.config.field_types import (
    AS_INTEGER,
    AS_NUMBER,
    AS_TEXT,
    EMPTY_AS_NONE,
    INFINITY_AS_NONE,
    Convert,
    CountOrShare,
    Flag,
    Integer,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Share,
    Text,
)
from bertune.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import ErrorDetails

TaskName = Literal["classification", "regression", "multilabel", "tagging", "qa", "choice", "pretrain"]
Truncation = Literal["head", "tail", "head_tail", "windows"]
Precision = Literal["auto", "32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed"]
TASKS: tuple[str, ...] = get_args(TaskName)
TRUNCATIONS: tuple[str, ...] = get_args(Truncation)
PRECISIONS: tuple[str, ...] = get_args(Precision)


def parse_duration(text: str, key: str) -> float:
    """Seconds in a time such as `90s`, `20m` or `1h30m`."""
    units = {"s": 1, "m": 60, "h": 3600}
    part = r"(\d+(?:\.\d+)?)([smh])"
    seconds = sum(float(number) * units[unit] for number, unit in re.findall(part, text))
    if not (seconds and re.fullmatch(f"({part})+", text)):
        raise _not_allowed(key, text, "a time such as 90s, 20m or 1h30m")
    return seconds


class _Section:
    __pydantic_config__: ClassVar[dict[str, bool]] = {"allow_inf_nan": False}


@dataclass
class ModelConfig(_Section):
    name: Text
    freeze: Annotated[int | float | str, AS_NUMBER]
    dropout: Share | None = None
    pretrained: Flag = True
    # A list of words, or a file with one a line.
    extra_tokens: Annotated[list[Annotated[str, Convert(str)]] | str | None, EMPTY_AS_NONE] = None
    revision: Text | None = None
    lora: PositiveInt | None = None

    def __post_init__(self) -> None:
        match self.freeze:
            case int(layers) if layers >= 0:
                pass
            case float(share) if 0 <= share < 1:
                pass
            case other if other != "all":
                raise _not_allowed("model.freeze", other, "a number of layers, a share below 1, or all")
        if self.extra_tokens and self.freeze:
            raise UserError("model.extra_tokens cannot be learnt while the embeddings are frozen: set model.freeze=0.")
        if self.lora and (self.extra_tokens or not self.pretrained):
            other = "model.extra_tokens" if self.extra_tokens else "model.pretrained=false"
            raise UserError(f"model.lora freezes the weights that {other} would have to learn: give only one.")

    def extra_words(self) -> list[str]:
        words = self.extra_tokens or []
        if isinstance(words, str):
            try:
                words = Path(words).expanduser().read_text(encoding="utf-8-sig").splitlines()
            except (OSError, UnicodeError) as error:
                raise UserError(f"model.extra_tokens must be a [list] or a UTF-8 file of words: {error}") from error
        return [word for entry in words if (word := entry.strip())]


@dataclass
class HeadConfig(_Section):
    name: Literal["softmax", "bce"]
    pooling: Literal["pooler", "cls"]
    dropout: Share | None
    class_weights: Annotated[Literal["balanced"] | None, EMPTY_AS_NONE]
    _target_: Text | None
    options: dict[str, object] = field(default_factory=dict)  # arguments for the class in `_target_`
    reset: Flag = False

    def __post_init__(self) -> None:
        if self._target_ and self.name == "bce":
            raise UserError("head=bce and head._target_ both choose the head: give only one.")
        if self.options and not self._target_:
            raise UserError("The head's options are for a head class of your own. A built-in head takes none.")


@dataclass
class FileOptions:
    """How to read a table. Whatever is None is detected from the file."""

    text: Text | None = None
    text_pair: Text | None = None
    label: Text | None = None
    choices: list[Text] | None = None
    delimiter: Text | None = None
    encoding: Text | None = None


@dataclass
class TaskOptions:
    """A task's settings that cannot be inferred from the rows."""

    labels: list[Text] | None = None
    next_sentence: Flag = False


@dataclass(kw_only=True)
class DataConfig(FileOptions, TaskOptions, _Section):
    name: Text
    source: Text | None
    subset: Text | None
    hub_id: Text | None
    train: Text | None
    validation: Text | None
    test: Text | None
    clean: Flag
    batch_size: PositiveInt
    max_length: PositiveInt
    train_max_length: PositiveInt | None
    truncation: Truncation
    validation_size: Annotated[float, Interval(gt=0, lt=1), AS_NUMBER]
    limit_train: PositiveInt | None
    limit_eval: PositiveInt | None
    revision: Text | None = None

    def __post_init__(self) -> None:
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
class OptimConfig(_Section):
    lr: PositiveFloat
    weight_decay: NonNegativeFloat
    schedule: Literal["linear", "constant"]
    warmup: Share
    layer_decay: Annotated[float, Interval(gt=0, le=1), AS_NUMBER]


@dataclass
class TrainerConfig(_Section):
    """Passed to `lightning.Trainer` under the same names."""

    max_epochs: Integer | None
    max_steps: Integer
    accelerator: Text
    devices: int | str | list[int]
    precision: Annotated[Precision, AS_TEXT]
    accumulate_grad_batches: PositiveInt
    gradient_clip_val: Annotated[NonNegativeFloat | None, INFINITY_AS_NONE]
    val_check_interval: CountOrShare
    check_val_every_n_epoch: PositiveInt
    num_sanity_val_steps: Integer
    limit_train_batches: CountOrShare
    log_every_n_steps: PositiveInt
    deterministic: Flag
    num_nodes: PositiveInt = 1

    def __post_init__(self) -> None:
        for name, limit in (("max_epochs", self.max_epochs), ("max_steps", self.max_steps)):
            if limit is not None and limit != -1 and limit <= 0:
                raise _not_allowed(f"trainer.{name}", limit, "greater than 0, or -1 for no limit")


@dataclass
class CheckpointConfig(_Section):
    every: Text

    def __post_init__(self) -> None:
        self.seconds = parse_duration(self.every, "checkpoint.every")


@dataclass
class LoggerConfig(_Section):
    name: Literal["csv", "tensorboard", "wandb"]
    project: Text | None = None
    entity: Text | None = None
    texts: Flag = False
    weights: Flag = False


@dataclass
class Config(_Section):
    task: TaskName
    seed: Annotated[int, Interval(ge=0, lt=2**32), AS_INTEGER]
    monitor: Text | None
    budget: Text | None
    early_stopping: PositiveInt | None
    model: ModelConfig
    head: HeadConfig
    data: DataConfig
    optim: OptimConfig
    checkpoint: CheckpointConfig
    trainer: TrainerConfig
    logger: LoggerConfig
    callbacks: dict[Text, object]
    calibrate: Flag = True
    keep_best: PositiveInt | None = None
    report_texts: Flag = True
    cuda_graphs: Flag = False

    def __post_init__(self) -> None:
        if self.data.next_sentence and self.task != "pretrain":
            raise UserError("data.next_sentence is for task=pretrain.")
        self.budget_seconds = parse_duration(self.budget, "budget") if self.budget else None
        if self.budget and self.trainer.max_steps != -1:
            raise UserError("budget and trainer.max_steps both set the length of the run: give only one.")
        if not self.budget and self.trainer.max_epochs == self.trainer.max_steps == -1:
            raise UserError("The run would never end: set trainer.max_epochs, trainer.max_steps or budget.")


def validate[T](kind: type[T], values: Mapping[str, object]) -> T:
    """Build `Config`, or one of its sections, from plain data. Raises a UserError that names the wrong key."""
    from pydantic import ValidationError

    if kind is HeadConfig:
        values = _with_head_options(values)
    elif kind is Config and isinstance(head := values.get("head"), Mapping):
        values = {**values, "head": _with_head_options(head)}
    try:
        return _adapter(kind).validate_python(dict(values), extra="forbid")  # type: ignore[arg-type]
    except ValidationError as error:
        section = [field.name for field in fields(Config) if field.type is kind]
        raise _explain(error.errors(), section) from error


@cache
def _adapter(kind: type) -> "TypeAdapter":
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _with_head_options(head: Mapping[str, object]) -> Mapping[str, object]:
    """With a custom head class, the keys that are not bertune's are that class's arguments."""
    known, options = {field.name for field in fields(HeadConfig)}, head.get("options", {})
    if not head.get("_target_") or not isinstance(options, dict):
        return head
    arguments = {key: value for key, value in head.items() if key not in known}
    return {key: head[key] for key in known & head.keys()} | {"options": options | arguments}


def _explain(errors: list["ErrorDetails"], section: list[str]) -> UserError:
    """The first mistake. A mistyped key goes before the others, which it may have caused."""
    error = min(errors, key=lambda error: error["type"] != "unexpected_keyword_argument")
    path = [*section, *map(str, error["loc"])]
    if error["type"] == "unexpected_keyword_argument":
        return unknown_key(".".join(path))
    key = ".".join(path[:2]) if ".".join(path[:2]) in _keys() else path[0]  # without a list's index or a union's member
    if error["type"] == "missing":
        return UserError(f"The setting {key} is missing.")
    if error["type"] == "literal_error":
        return _not_allowed(key, error["input"], "one of " + ", ".join(re.findall("'(.*?)'", error["msg"])))
    if error["type"] == "dataclass_type":
        return _not_allowed(key, error["input"], "a group of settings")
    # A union gives an error for each member, such as "Input should be a valid integer, unable to parse ...".
    same_key = (other["msg"] for other in errors if other["loc"][:-1] == error["loc"][:-1] and key != ".".join(path))
    wanted = (re.sub(r".*?should be |valid |, .*", "", message) for message in (error["msg"], *same_key))
    return _not_allowed(key, error["input"], " or ".join(dict.fromkeys(wanted)).replace("a integer", "an integer"))


def _not_allowed(key: str, value: object, wanted: str) -> UserError:
    return UserError(f"{key}={'null' if value is None else value} is not allowed: it must be {wanted}.")


def unknown_key(key: str) -> UserError:
    known = [*_keys(), "recipe", "experiment", "sweep"]
    if key in known:
        return UserError(f"{key} does not apply to the other settings given.")
    if key.startswith("trainer.") and not get_close_matches(key, known, cutoff=0.9):
        passed_on = ", ".join(field.name for field in fields(TrainerConfig))
        return UserError(f"There is no setting {key}. Of Lightning's arguments, bertune takes {passed_on}.")
    same_name = [name for name in known if name.endswith("." + key.rpartition(".")[2])]
    return UserError(f"There is no setting {key}.{did_you_mean(key, same_name or known)}")


def _keys() -> Iterator[str]:
    for section in fields(Config):
        yield section.name
        if is_dataclass(section.type):
            yield from (f"{section.name}.{inner.name}" for inner in fields(section.type))
