"""Starting from a fine-tuned model. Its output layer's rows are kept by class name, and new classes get new rows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from bertune.data.labels import label_key, listed
from bertune.errors import counted
from bertune.inference.manifest import BEST_RECORD, MANIFEST, Manifest
from bertune.inference.saved import CUSTOM_HEAD_WEIGHTS, above_encoder_weights
from bertune.nn.heads import BceHead, LinearHead, RegressionHead
from bertune.nn.network import Network, output_layer
from bertune.nn.pooled import PASS_THROUGH_SCALE, is_pass_through
from bertune.nn.pretrained import Pretrained

NEARLY_LINEAR = 0.25  # a pooler that multiplies [CLS] by this stays in the linear range of tanh, and can learn
SAME_SCALE = 10  # two sets of labels within this many standard deviations are taken to have the same unit
_FINE_TUNED = ("ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering", "ForMultipleChoice")
_KEPT = "Kept the model's trained head."


@dataclass
class TrainedHead:
    """A checkpoint's head. `carry_over` puts it into a new network, and returns a note on what it kept."""

    folder: Path
    manifest: Manifest | None  # None unless bertune trained it
    labels: list[str]
    is_regression: bool
    rows: Tensor | None  # [outputs, features + 1]: weights, and the bias last. None if it is for another task
    reads_cls: bool  # whether the rows read the raw [CLS] state

    @classmethod
    def of(cls, name: str, pretrained: Pretrained) -> "TrainedHead | None":
        """None if the checkpoint was not fine-tuned. Call this before a network replaces the output layer."""
        model, folder = pretrained.model, Path(name)
        manifest = Manifest.read(folder) if (folder / MANIFEST).is_file() else None
        custom = manifest is not None and manifest.head == "custom"
        old_task, new_task = _task_suffix("".join(model.config.architectures or ())), _task_suffix(type(model).__name__)
        if new_task is None or (old_task is None and not custom):
            return None
        rows, (layer_name, layer) = None, output_layer(model)
        reads_cls = model.config.model_type == "bert" and bool(model.bert.pooler) and is_pass_through(model.bert.pooler)
        if old_task == new_task and f"{layer_name}.weight" not in pretrained.untrained:
            rows = _rows_of(layer) * _temperature(folder)
            rows[:, :-1] *= PASS_THROUGH_SCALE if reads_cls else 1
        labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
        kind = model.config.problem_type
        is_regression = kind == "regression" or (kind is None and len(labels) == 1)
        return cls(folder, manifest, manifest.labels if manifest else labels, is_regression, rows, reads_cls)

    @torch.no_grad()
    def carry_over(self, network: Network, new: Manifest) -> str:
        if new.head == "custom" or (self.manifest and self.manifest.head == "custom"):
            return self._carry_custom(network, new)
        if self.rows is None or self.is_regression != (new.task == "regression"):
            return _new_head("the model was fine-tuned for another task")
        if new.pooling == "cls" and not self.reads_cls:
            return _new_head("the model's own reads the pooler, and head.pooling=cls does not")
        if new.task == "qa":  # its output layer was never replaced
            return _KEPT
        layer = network.head.linear if isinstance(network.head, LinearHead) else output_layer(network.model)[1]
        if new.task == "choice":
            _set_rows(layer, self.rows)
            return _KEPT
        if isinstance(network.head, RegressionHead):
            return self._carry_regression(network.head, self.rows, new)
        return self._carry_classes(network, layer, self.rows.clone(), new)

    def _carry_classes(self, network: Network, layer: nn.Linear, old: Tensor, new: Manifest) -> str:
        if not (matches := match_classes(self.labels, new.labels)):
            return _describe(self.labels, new.labels, matches)
        if not old[0].any():  # head=bce stores the logits 0 and z. Centre them, so that a new class starts between
            old -= old.mean(0)
        if self.reads_cls and new.pooling == "pooler":
            pooler = network.model.bert.pooler.dense
            nn.init.eye_(pooler.weight).mul_(NEARLY_LINEAR)
            old[:, :-1] /= NEARLY_LINEAR
        bce = isinstance(network.head, BceHead)
        rows = old.new_zeros(2, old.shape[1]) if bce else _rows_of(layer)
        rows[list(matches)] = old[list(matches.values())]
        _set_rows(layer, rows.diff(dim=0) if bce else rows)
        return _describe(self.labels, new.labels, matches)

    def _carry_regression(self, head: RegressionHead, row: Tensor, new: Manifest) -> str:
        """The stored row predicts in the labels' unit, but the head learns standardised labels."""
        if self.manifest is None and not match_classes(self.labels, new.labels):
            return _new_head(f"the model predicts {listed(self.labels)}, and the data's label is {new.labels[0]}")
        before = self.manifest.task_options if self.manifest else new.task_options
        mean, spread, note = new.task_options["mean"], new.task_options["spread"], _KEPT
        if max(abs(before["mean"] - mean), before["spread"], spread) > SAME_SCALE * min(before["spread"], spread):
            note += f" Its numbers are rescaled, from about {before['mean']:.4g} to the data's {mean:.4g}."
            mean, spread = before["mean"], before["spread"]
        row = row.double()
        row[:, -1] += (before.get("offset", 0.0) if self.manifest else 0.0) - mean
        _set_rows(head.linear, row / spread)
        return note

    def _carry_custom(self, network: Network, new: Manifest) -> str:
        old = self.manifest
        settings = attrgetter("head_class", "head_options", "pooling")
        if old is None or settings(old) != settings(new):
            return _new_head("the model was trained with another head class, or with other settings for it")
        if not (matches := match_classes(old.labels, new.labels)):
            return _describe(old.labels, new.labels, matches)
        stored, fresh = load_file(self.folder / CUSTOM_HEAD_WEIGHTS), above_encoder_weights(network)
        if old.labels != new.labels:
            linear = [name for name, module in network.head.named_modules() if isinstance(module, nn.Linear)]
            if not linear or network.head.get_submodule(linear[-1]).out_features != len(new.labels):
                return _new_head("the classes have changed, and its last linear layer has no row for each")
            for key in stored.keys() & {f"head.{linear[-1]}.weight", f"head.{linear[-1]}.bias"}:
                rows = fresh[key].clone()
                rows[list(matches)] = stored[key][list(matches.values())]
                stored[key] = rows
        if _shapes(stored) != _shapes(fresh):
            return _new_head(f"the stored weights do not fit {new.head_class} as it is built for these classes")
        network.load_state_dict(stored, strict=False)
        return _describe(old.labels, new.labels, matches)


def _task_suffix(class_name: str) -> str | None:
    """The end of a transformers class's name, which says its task. None for a bare encoder or a language model."""
    return next((ending for ending in _FINE_TUNED if class_name.endswith(ending)), None)


def match_classes(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """For the index of each new class that the old ones have too, its old index."""
    places = {label_key(label): index for index, label in enumerate(old)}
    return {index: places[key] for index, key in enumerate(map(label_key, new)) if key in places}


def _describe(old: Sequence[str], new: Sequence[str], matches: dict[int, int]) -> str:
    if not matches:
        return _new_head(f"none of the model's classes ({listed(old)}) is in the data")
    kept = [new[index] for index in matches]
    note = f"Kept the model's trained head for {counted(len(kept), 'class', 'classes')}: {listed(kept)}."
    if added := [label for index, label in enumerate(new) if index not in matches]:
        note += f" New: {listed(added)}."
    if dropped := [old[index] for index in sorted(set(range(len(old))) - set(matches.values()))]:
        note += f" Dropped, since the data lacks them: {listed(dropped)}."
    return note


def _new_head(reason: str) -> str:
    return f"The head starts anew: {reason}."


def _temperature(folder: Path) -> float:
    """The temperature that calibration folded into the stored output layer."""
    file = folder / BEST_RECORD
    return json.loads(file.read_text(encoding="utf-8")).get("temperature", 1.0) if file.is_file() else 1.0


def _rows_of(layer: nn.Linear) -> Tensor:
    bias = layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
    return torch.column_stack([layer.weight, bias]).detach()


def _set_rows(layer: nn.Linear, rows: Tensor) -> None:
    layer.weight.copy_(rows[:, :-1])
    layer.bias.copy_(rows[:, -1])


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}
