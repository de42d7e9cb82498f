"""`bertune.json`: the settings of a saved model that transformers' own files cannot hold."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import JsonValue, TypeAdapter, ValidationError, with_config
from tokenizers import Tokenizer

from bertune.core.storage import write_json
from bertune.data.encoding import TextEncoder, TextSettings
from bertune.data.files import Columns
from bertune.errors import UserError, first_line
from bertune.runs import Run
from bertune.tasks import TASK_TYPES, Task

FORMAT_VERSION = 1
MANIFEST = "bertune.json"
TOKENIZER = "tokenizer.json"
BEST_RECORD = "validation.json"
NO_PADDING = "no_padding"  # a key in the metadata of an export whose answers padding would change


@with_config(extra="forbid")
@dataclass(frozen=True)
class Manifest:
    task: str
    labels: list[str]
    head: str  # softmax, bce or custom
    pooling: str
    text: TextSettings
    columns: Columns | None  # of the training table; None for a model that bertune did not train
    head_class: str | None = None  # for messages only: it is never imported
    head_options: dict[str, JsonValue] = field(default_factory=dict)
    task_options: dict[str, Any] = field(default_factory=dict)  # keyword arguments for the task's class
    precision: str = "auto"  # of the run's own scoring

    @cached_property
    def fitted_task(self) -> Task:
        return TASK_TYPES[self.task](self.labels, **self.task_options)

    @property
    def text_counts(self) -> tuple[int, ...]:
        """How many texts a row may have."""
        if self.columns:
            return (len(self.columns.texts),)
        task = self.fitted_task
        return (len(task.FIELDS),) if task.PER_TOKEN else (1, 2)

    def encoder(self, folder: Path) -> TextEncoder:
        """The folder's tokenizer, loaded without importing transformers."""
        try:
            return TextEncoder(Tokenizer.from_file(str(folder / TOKENIZER)), self.text)
        except Exception as error:  # the library has no class for its errors
            raise UserError(f"{folder / TOKENIZER} is missing or damaged: {first_line(error)}") from error

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        try:
            fields = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
            if (version := fields.pop("format_version")) > FORMAT_VERSION:
                raise UserError(
                    f"{folder} is in format {version}, from a newer bertune; this one reads up to format "
                    f"{FORMAT_VERSION}. Upgrade bertune."
                )
            manifest = TypeAdapter(cls).validate_python(fields)
            manifest.fitted_task.head_spec()  # fails for an unknown task, or for options that are not the task's
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise UserError(f"{folder / MANIFEST} is damaged: {key}: {problem['msg']}") from error
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{folder / MANIFEST} is damaged: {first_line(error)}") from error
        return manifest


def find_model(source: str) -> Path | str:
    """The folder of a bertune model or export, given it or its run. A stock model's folder or id stays a str."""
    path = Path(source).expanduser()
    for folder in (path / "model", path):
        if (folder / MANIFEST).is_file() or (folder / BEST_RECORD).is_file():
            return folder
    if (path / "config.json").is_file():
        return str(path)
    if Run(path).holds_runs:
        raise UserError(
            f"{source} holds several runs. Name one of its folders; a sweep's report.html shows the winner."
        )
    if path.exists():
        raise UserError(f"{source} holds no model: there is no {MANIFEST} or config.json in it, and no model/ folder.")
    if path.is_absolute() or len(path.parts) > 2 or source.startswith(".") or Path(*path.parts[:1]).exists():
        raise UserError(f"{source} does not exist.")  # do not send a mistyped path to the Hub
    return source
