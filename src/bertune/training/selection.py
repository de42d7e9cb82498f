"""Keeping the model that is best on validation data."""

import json
from typing import Any

from lightning import Callback, Trainer

from bertune import terminal
from bertune.inference.saved import Manifest, save_model
from bertune.storage import replacing, write_json
from bertune.training.datamodule import TextData
from bertune.training.meter import Meter
from bertune.training.run import Run

RECORD = "validation.json"


class KeepBest(Callback):
    """Writes `model/` whenever validation improves, so even a run that dies leaves a usable model.

    The best score is stored in that folder, and so cannot come apart from the weights that earned it.
    """

    def __init__(self, run: Run, data: TextData, manifest: Manifest, monitor: str, meter: Meter) -> None:
        self.run, self.data, self.manifest, self.monitor, self.meter = run, data, manifest, monitor, meter
        self.history: list[dict[str, Any]] = []

    @property
    def best(self) -> dict[str, Any]:
        file = self.run.model / RECORD
        return json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        scored, totals = pl_module.scored["validation"], self.meter.totals
        record = {
            "step": trainer.global_step,
            "epoch": round(totals.examples / len(self.data.splits["train"]), 2),
            "train_seconds": round(totals.seconds, 2),
            "train_loss": self.meter.take_mean_loss(),
            "metrics": scored.metrics,
            "warnings": scored.warnings,
        }
        self.history.append(record)
        for logger in trainer.loggers:
            logger.log_metrics({f"validation/{key}": value for key, value in scored.metrics.items()}, record["step"])

        improved = self._beats_best(record, pl_module.task.MONITORS[self.monitor])
        if improved:
            pl_module.check_finite()
            self.run.write_predictions("validation", self.data.corpus, pl_module.task.decode(scored.probabilities))
            with replacing(self.run.model) as draft:
                save_model(draft, pl_module.classifier, self.data.encoder.tokenizer, self.manifest)
                write_json(draft / RECORD, record)
        loss = "" if record["train_loss"] is None else f"training loss {record['train_loss']:.3f}, "
        terminal.say(
            f"Epoch {record['epoch']:g}",
            f"{loss}validation {self.monitor} {scored.metrics[self.monitor]:.4f}"
            f"{' (best)' if improved else ''}, after {terminal.duration(totals.seconds)}",
        )

    def _beats_best(self, record: dict[str, Any], sign: int) -> bool:
        """Ties go to the lower loss. A resumed run that repeats the best step replaces it."""

        def rank(entry: dict[str, Any]) -> tuple[float, float]:
            return sign * entry["metrics"][self.monitor], -entry["metrics"]["loss"]

        best = self.best
        return not best or best["step"] == record["step"] or rank(record) > rank(best)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]
