"""Keeping the model that is best on validation data."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lightning import Callback, Trainer

from bertune.core import terminal
from bertune.core.overwriting import writing_in_training
from bertune.core.records import Record
from bertune.core.storage import write_json
from bertune.errors import counted
from bertune.inference.manifest import BEST_RECORD
from bertune.inference.saved import save_model
from bertune.inference.training_rows import TrainingRows
from bertune.runs import Run
from bertune.tasks.metrics.diagnosis import Finding, diagnose, remarks
from bertune.training.callbacks.meter import Meter
from bertune.training.predictions import write_predictions
from bertune.training.setup import TrainingSetup

# The rate that an encoder can bear falls with its width. This allows 1.3e-4 for BERT-base and 8e-4 for bert_tiny.
HIGHEST_RATE_TIMES_WIDTH = 0.1


class KeepBest(Callback):
    """Writes `model/` whenever validation improves, so even a run that dies leaves a usable model.

    The best score is stored in that folder, and so cannot come apart from the weights that earned it.
    """

    def __init__(self, run: Run, job: TrainingSetup, meter: Meter) -> None:
        self.run, self.job, self.monitor, self.meter = run, job, job.monitor, meter
        self.history: list[dict[str, Any]] = []
        corpus, labels = job.data.corpus, job.data.corpus.splits["train"].labels
        self.class_rows: dict[str, int] = {}  # only where head.class_weights could be set, and is not
        if corpus.task.NAME == "classification" and not job.config.head.class_weights:
            counts = Counter(labels)
            self.class_rows = {name: counts[name] for name in corpus.task.labels}

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        TrainingRows.of(self.job.data.corpus.splits["train"].texts(), self.class_rows.values()).write(self.run)

    @property
    def best(self) -> dict[str, Any]:
        file = self.run.model / BEST_RECORD
        return json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}

    def outcome(self) -> dict[str, Any]:
        """For `result.json`."""
        best = self.best
        return {
            "metrics": {"validation": best["calibrated_metrics"]},
            "temperature": best["temperature"],
            "warnings": best["warnings"],
            "remarks": remarks(best),
            "best_step": best["step"],
            "history": self.history,
        }

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        metrics, totals = pl_module.metrics, self.meter.totals
        findings = self._diagnose(pl_module, trainer.global_step)
        entry = {
            "step": trainer.global_step,
            "epoch": round(totals.examples / len(self.job.data.train), 2),
            "train_seconds": round(totals.seconds, 2),
            "train_loss": self.meter.take_mean_loss(),
            "metrics": metrics,
            "warnings": [finding.message for finding in findings],
            "remarks": [finding.remark for finding in findings],
        }
        self.history.append(entry)
        for logger in trainer.loggers:
            logger.log_metrics({f"validation/{key}": value for key, value in metrics.items()}, entry["step"])

        # A validation before the first step is only there to compare with.
        if improved := trainer.global_step > 0 and self._beats_best(
            entry, pl_module.task.scorer.METRICS[self.monitor].sign
        ):
            self._save(pl_module, entry)
        loss = "" if entry["train_loss"] is None else f"training loss {entry['train_loss']:.3f}, "
        terminal.say(
            f"Epoch {entry['epoch']:g}",
            f"{loss}validation {self.monitor} {metrics[self.monitor]:.4f}"
            f"{' (best)' if improved else ''}, after {terminal.duration(totals.seconds)}",
        )

    def _diagnose(self, module: Any, step: int) -> list[Finding]:
        task, config = module.task, self.job.config
        width = self.job.network.model.config.hidden_size
        if config.optim.lr * width > HIGHEST_RATE_TIMES_WIDTH and config.model.freeze != "all":
            advice = f"A rate of {config.optim.lr:g} is high for a model of this size: try a lower optim.lr."
        else:
            advice = f"It had {counted(step, 'step')} of training, and more may help."
        outcomes = task.scorer.count_outcomes(module.records)
        return diagnose(task, module.metrics, outcomes, "validation text", self.class_rows, advice)

    def _save(self, module: Any, entry: dict[str, Any]) -> None:
        job, task = self.job, module.task
        module.check_finite()
        temperature = 1.0
        if job.config.calibrate and job.manifest.head != "custom":  # only a stock output layer can absorb it
            temperature = task.temperature(module.records)

        def records() -> Iterator[Record]:
            return (task.rescaled(record, temperature) for record in module.records)

        metrics = entry["metrics"] if temperature == 1 else task.scorer.score(records())
        write_predictions(self.run, "validation", job.data.corpus, job.data.validation, records())
        with writing_in_training(self.run.model) as draft:
            save_model(draft, job.network, job.tokenizer, job.manifest, temperature)
            write_json(draft / BEST_RECORD, entry | {"temperature": temperature, "calibrated_metrics": metrics})

    def _beats_best(self, entry: dict[str, Any], sign: int) -> bool:
        """Ties go to the lower loss, or else the later step. A resumed run that repeats the best step replaces it."""

        def rank(one: dict[str, Any]) -> tuple[float, float, int]:
            return sign * one["metrics"][self.monitor], -one["metrics"].get("loss", 0), one["step"]

        best = self.best
        return not best or best["step"] == entry["step"] or rank(entry) > rank(best)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]
