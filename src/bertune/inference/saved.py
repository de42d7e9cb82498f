"""The stored form of a model: a stock transformers folder, plus `bertune.json`. Plain data, no pickles."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from bertune.data.encoding import TextEncoder, TextSettings
from bertune.data.files import Columns
from bertune.errors import UserError, first_line
from bertune.nn.classifier import Classifier, output_layer
from bertune.nn.heads import Head, SoftmaxHead, build_head
from bertune.nn.pretrained import load_pretrained
from bertune.nn.stock_form import stock_form
from bertune.storage import write_json

FORMAT_VERSION = 1
MANIFEST = "bertune.json"
OWN_HEAD_WEIGHTS = "head.safetensors"


@dataclass(frozen=True)
class Manifest:
    """What the stock files cannot say."""

    task: str
    labels: list[str]
    head: str  # softmax, bce or custom
    pooling: str
    text: TextSettings
    columns: Columns  # of the training table
    head_class: str | None = None  # for messages only: it is never imported
    head_options: dict[str, Any] = field(default_factory=dict)

    @property
    def pairs(self) -> bool:
        return self.columns.text_pair is not None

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
            return cls(**fields | {"text": TextSettings(**fields["text"]), "columns": Columns(**fields["columns"])})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{folder / MANIFEST} is damaged: {first_line(error)}") from error


def _above_encoder(classifier: Classifier) -> dict[str, Tensor]:
    prefix = f"model.{classifier.model.base_model_prefix}."
    return {name: value for name, value in classifier.state_dict().items() if not name.startswith(prefix)}


def save_model(folder: Path, classifier: Classifier, tokenizer: Any, manifest: Manifest) -> None:
    if manifest.head == "custom":
        classifier.model.base_model.save_pretrained(folder)
        save_file(_above_encoder(classifier), folder / OWN_HEAD_WEIGHTS)
    else:
        with stock_form(classifier, manifest.labels) as model:
            model.save_pretrained(folder)
    # Bring the stock tokenizer as close to ours as its settings allow.
    tokenizer.model_max_length = manifest.text.max_length
    side = "left" if manifest.text.truncation == "tail" else "right"
    settings = {"split_special_tokens": True, "truncation_side": side}
    tokenizer.init_kwargs |= settings  # only these keys are saved, and with the attributes' values
    vars(tokenizer).update(settings)
    tokenizer.save_pretrained(folder)
    manifest.write(folder)


def find_model(path: Path) -> Path:
    """The model folder, given it or the run that holds it."""
    for folder in (path / "model", path):
        if (folder / MANIFEST).is_file():
            return folder
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    raise UserError(f"{path} holds no bertune model: there is no {MANIFEST} in it or in its model/ folder.")


def load_model(folder: Path, head: str | type[Head] | None) -> tuple[Classifier, TextEncoder, Manifest]:
    manifest = Manifest.read(folder)
    custom, classes = manifest.head == "custom", len(manifest.labels)
    if custom and head is None:
        raise UserError(
            f"{folder} was trained with the head class {manifest.head_class}. Loading a model never runs code "
            "that it names, so name the class yourself: --head CLASS, or load(..., head=CLASS)."
        )
    model, tokenizer, untrained = load_pretrained(str(folder), safetensors_only=True)
    if custom and head is not None:
        options = manifest.head_options
        classifier = Classifier(model, lambda width: build_head(head, width, classes, options), manifest.pooling)
        _load_own_head(classifier, folder / OWN_HEAD_WEIGHTS)
    else:
        if untrained or model.config.num_labels != classes:
            raise UserError(f"{folder} is damaged: it lacks the weights of a classifier for {classes} labels.")
        _, output = output_layer(model)
        classifier = Classifier(model, lambda _: _head_from(output))
    return classifier.eval(), TextEncoder(tokenizer, manifest.text), manifest


def _head_from(output: nn.Linear) -> Head:
    head = SoftmaxHead(output.in_features, output.out_features)
    head.linear = output
    return head


def _load_own_head(classifier: Classifier, file: Path) -> None:
    try:
        weights = load_file(file)
        if differing := weights.keys() ^ _above_encoder(classifier).keys():
            raise RuntimeError(f"only one of them has {min(differing)}")
        classifier.load_state_dict(weights, strict=False)
    except (OSError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{file} is damaged, or does not fit this head class: {first_line(error)}") from error
