"""One label for each text or pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Classification:
    labels: Sequence[str]

    # The metrics that can pick the best model, each with 1 if higher is better and -1 if lower is.
    MONITORS = {"accuracy": 1, "f1": 1, "precision": 1, "recall": 1, "mcc": 1, "auroc": 1, "loss": -1}  # noqa: RUF012
    DEFAULT_MONITOR = "accuracy"

    def decode(self, probabilities: Tensor) -> list[dict[str, Any]]:
        return [
            {"prediction": self.labels[best], "probabilities": dict(zip(self.labels, row, strict=True))}
            for best, row in zip(probabilities.argmax(1).tolist(), probabilities.tolist(), strict=True)
        ]

    def score(self, probabilities: Tensor, targets: Tensor) -> dict[str, float]:
        """Metrics over a whole split. Those that are per class are macro averages, also for two classes."""
        # Imported here because it takes a second, and predicting has no use for it.
        from torchmetrics.functional import classification as metrics

        classes = len(self.labels)
        predicted = probabilities.argmax(1)
        answers = (predicted, targets, classes)
        likelihoods = probabilities.gather(1, targets[:, None]).clamp(min=torch.finfo(torch.float32).tiny)
        counts = targets.bincount(minlength=classes)
        varied = len(predicted.unique()) > 1 and len(targets.unique()) > 1
        scores = {
            "accuracy": metrics.multiclass_accuracy(*answers, average="micro"),
            "f1": metrics.multiclass_f1_score(*answers, average="macro"),
            "precision": metrics.multiclass_precision(*answers, average="macro"),
            "recall": metrics.multiclass_recall(*answers, average="macro"),
            # Undefined, and so 0, where either side has one class. torchmetrics invents a value there.
            "mcc": metrics.multiclass_matthews_corrcoef(*answers) if varied else torch.zeros(()),
            "loss": -likelihoods.log().mean(),
            "majority_accuracy": counts.max() / len(targets),
        }
        if len(present := counts.nonzero()[:, 0]) > 1:  # a class with no rows has no curve
            curves = [metrics.binary_auroc(probabilities[:, k], targets == k) for k in present]
            scores["auroc"] = torch.stack(curves).mean()
        return {name: round(float(value), 6) for name, value in scores.items()}

    def warnings(self, probabilities: Tensor, targets: Tensor) -> list[str]:
        predicted = probabilities.argmax(1).unique()
        if len(predicted) > 1 or len(targets.unique()) == 1:
            return []
        return [
            f"The model answers {self.labels[int(predicted)]!r} for every validation text. It has collapsed "
            "or not learnt yet: try a lower optim.lr, more steps or another seed."
        ]
