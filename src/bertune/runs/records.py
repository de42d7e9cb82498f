"""The content of `result.json`, with a class for each stage that a run can have reached.

These classes only read. `Run.update` writes plain data, so keys that they do not know are kept.
"""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, JsonValue

from bertune.config.schema import Config
from bertune.tasks import TASK_TYPES, Task
from bertune.tasks.metrics.diagnosis import remarks

Status = Literal["running", "finished", "failed", "interrupted", "pruned", "killed"]
Scores = dict[str, float]  # by metric


class SweepOrigin(BaseModel):
    """The sweep that a run is a job of."""

    name: str
    key: str  # a hash of the job's settings
    depth: int | None = None  # how many folders the job is below the sweep's
    report_texts: JsonValue = None  # unchecked, since a refused job has no config to keep it in


class DataRecord(BaseModel):
    fingerprint: str
    validation_fingerprint: str
    labels: list[str]
    rows: dict[str, int]  # by split
    notes: list[str] = []


class Validation(BaseModel):
    """One validation during training. Its metrics are from before calibration."""

    step: int
    epoch: float
    train_seconds: float
    train_loss: float | None
    metrics: Scores
    warnings: list[str] = []


class _BaseRecord(BaseModel):
    status: Status
    overrides: list[str] = []
    sweep: SweepOrigin | None = None
    error: str | None = None


class RefusedRecord(_BaseRecord):
    """A sweep's job that failed before training began, as on a wrong setting or an unreadable file."""


class RunRecord(_BaseRecord):
    """A run that has begun. Unless it is a `TrainedRecord`, it is still training or was stopped in training."""

    config: Config
    data: DataRecord
    monitor: str
    hardware: dict[str, str]
    versions: dict[str, str]
    planned_steps: int | None = None
    wandb_id: str | None = None

    @property
    def task(self) -> Task:
        """The run's task, with enough of its state to score and show stored predictions."""
        return TASK_TYPES[self.config.task](self.data.labels)

    @property
    def sign(self) -> int:
        """1 if a higher score on the monitored metric is better, and -1 if a lower one is."""
        return self.task.scorer.METRICS[self.monitor].sign


class TrainedRecord(RunRecord):
    """A run whose training has ended. Its intervals and test scores are added before its status is `finished`."""

    metrics: dict[str, Scores]  # by split
    intervals: dict[str, dict[str, list[float]]] = {}  # by split and metric: the lower and the upper end
    history: list[Validation]
    best_step: int
    train_steps: int
    train_examples: int
    train_seconds: float
    temperature: float = 1.0
    warnings: list[str] = []
    remarks: list[str] = []  # a short form of each warning, which quotes nothing from the data

    @property
    def score(self) -> float:
        """The saved model's validation score on the monitored metric."""
        return self.metrics["validation"][self.monitor]


type JobRecord = RefusedRecord | RunRecord


def parse_record(result: Mapping[str, object]) -> JobRecord:
    """The file does not name its stage, so this is the one place that infers it from the keys."""
    if "train_steps" in result or result.get("status") == "finished":
        return TrainedRecord.model_validate({**result, "remarks": remarks(result)})
    return RunRecord.model_validate(result) if "config" in result else RefusedRecord.model_validate(result)
