"""Keeping the model that is best on validation data."""

import json
from collections.abc import Callable, Iterator

from lightning import Callback, LightningModule, Trainer

from bertune.config.presets import rate_for_new_weights
from bertune.core import terminal
from bertune.core.overwriting import writing_in_training
from bertune.core.records import Record
from bertune.core.storage import write_json
from bertune.errors import counted
from bertune.inference.manifest import BEST_RECORD
from bertune.inference.saved import save_model
from bertune.inference.training_rows import TrainingRows
from bertune.runs import Run
from bertune.runs.records import Scores, Validation
from bertune.tasks.metrics.diagnosis import ModelWarning, diagnose, remarks
from bertune.training.callbacks.meter import Meter
from bertune.training.optimizer import check_finite
from bertune.training.predictions import write_predictions
from bertune.training.setup import TrainingSetup

# Wider encoders need lower learning rates. This allows 1.3e-4 for BERT-base and 8e-4 for bert_tiny.
MAX_RATE_TIMES_WIDTH = 0.1

# Is told of each validation: the share of the schedule that is done, and the score, negated if lower is better.
type ScoreListener = Callable[[float, float], None]


class BestValidation(Validation):
    """The content of `model/validation.json`. Stored with the weights, it cannot come apart from them."""

    remarks: tuple[str, ...] = ()
    temperature: float
    calibrated_metrics: Scores


class KeepBest(Callback):
    """Writes `model/` whenever validation improves, so even a run that dies leaves a usable model."""

    def __init__(self, run: Run, setup: TrainingSetup, meter: Meter, on_score: ScoreListener | None) -> None:
        self.run, self.meter, self.monitor, self.sign = run, meter, setup.monitor, setup.monitor_sign
        self.config, self.module, self.data = setup.config, setup.module, setup.data
        self.on_score = on_score
        self.history: list[Validation] = []
        self.class_counts: dict[str, int] = {}  # only where head.class_weights could be advised
        task = self.data.task
        if task.NAME == "classification" and task.training_data and not self.config.head.class_weights:
            self.class_counts = dict(zip(task.labels, task.training_data.class_counts, strict=True))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        TrainingRows.of(self.data.corpus.splits["train"].texts(), self.class_counts.values()).write(self.run)

    def has_validated(self, step: int) -> bool:
        return any(entry.step == step for entry in self.history)

    def best(self) -> BestValidation | None:
        file = self.run.model / BEST_RECORD
        return BestValidation.model_validate(json.loads(file.read_bytes())) if file.exists() else None

    def outcome(self) -> dict[str, object]:
        """For `result.json`."""
        best = self.best()
        assert best is not None
        return {
            "metrics": {"validation": best.calibrated_metrics},
            "temperature": best.temperature,
            "warnings": best.warnings,
            "remarks": remarks(best.model_dump()),
            "best_step": best.step,
        } | self.state_dict()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        metrics, totals, step = self.module.metrics, self.meter.totals, trainer.global_step
        findings = self._diagnose(step)
        entry = Validation(
            step=step,
            epoch=round(totals.examples / len(self.data.examples("train")), 2),
            train_seconds=round(totals.seconds, 2),
            train_loss=self.meter.take_mean_loss(),
            metrics=metrics,
            warnings=[finding.message for finding in findings],
        )
        self.history.append(entry)
        for logger in trainer.loggers:
            logger.log_metrics({f"validation/{name}": value for name, value in metrics.items()}, step)

        if improved := step > 0 and self._beats_best(entry):  # a validation at step 0 is only a baseline
            self._save(entry, findings)
        loss = "" if entry.train_loss is None else f"training loss {entry.train_loss:.3f}, "
        terminal.say(
            f"Epoch {entry.epoch:g}",
            f"{loss}validation {self.monitor} {metrics[self.monitor]:.4f}"
            f"{' (best)' if improved else ''}, after {terminal.duration(totals.seconds)}",
        )
        if self.on_score:
            self.on_score(step / self.module.schedule.steps, self.sign * metrics[self.monitor])

    def _diagnose(self, step: int) -> list[ModelWarning]:
        module, rate = self.module, self.config.optim.lr
        usual_rate = rate_for_new_weights(self.config.model.freeze, self.config.model.lora)
        if rate * module.network.model.config.hidden_size > MAX_RATE_TIMES_WIDTH and not usual_rate:
            advice = f"A rate of {rate:g} is high for a model of this size: try a lower optim.lr."
        else:
            advice = f"It had {counted(step, 'step')} of training, and more may help."
        outcomes = module.task.scorer.count_outcomes(module.predictions)
        return diagnose(module.task, module.metrics, outcomes, "validation text", self.class_counts, advice)

    def _beats_best(self, entry: Validation) -> bool:
        """Ties go to the lower loss, and then to the later step. A resumed run may repeat the best step."""

        def rank(validation: Validation) -> tuple[float, float, int]:
            return self.sign * validation.metrics[self.monitor], -validation.metrics.get("loss", 0), validation.step

        best = self.best()
        return best is None or best.step == entry.step or rank(entry) > rank(best)

    def _save(self, entry: Validation, findings: list[ModelWarning]) -> None:
        module, task = self.module, self.module.task
        check_finite(module)
        temperature = 1.0
        if self.config.calibrate and module.manifest.head != "custom":  # it is folded into a stock output layer
            temperature = task.temperature(module.predictions)

        def calibrated() -> Iterator[Record]:
            return (task.with_temperature(record, temperature) for record in module.predictions)

        best = BestValidation(
            **entry.model_dump(),
            remarks=tuple(finding.remark for finding in findings),
            temperature=temperature,
            calibrated_metrics=entry.metrics if temperature == 1 else task.scorer.score(calibrated()),
        )
        write_predictions(self.run, "validation", self.data.corpus, self.data.examples("validation"), calibrated())
        with writing_in_training(self.run.model) as draft:
            save_model(draft, module.network, module.tokenizer, module.manifest, temperature)
            write_json(draft / BEST_RECORD, best.model_dump())

    def state_dict(self) -> dict[str, object]:
        return {"history": [entry.model_dump() for entry in self.history]}

    def load_state_dict(self, state_dict: dict) -> None:
        self.history = [Validation.model_validate(entry) for entry in state_dict["history"]]
