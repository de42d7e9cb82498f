"""Tasks have no weights. They turn rows into sequences, and a network's outputs into answers and scores.

Nothing here imports torch, so that an export predicts and is scored without it.
"""

from collections.abc import Mapping
from typing import Any

from bertune.data.encoding import TextSettings
from bertune.data.files import Columns
from bertune.data.training_data import TrainingData
from bertune.tasks.base import Task
from bertune.tasks.choice import Choice
from bertune.tasks.classification import Classification
from bertune.tasks.multilabel import Multilabel
from bertune.tasks.pretrain import Pretraining
from bertune.tasks.qa import QuestionAnswering
from bertune.tasks.regression import Regression
from bertune.tasks.tagging import Tagging

TASK_TYPES: dict[str, type[Task]] = {
    task.NAME: task
    for task in (Classification, Regression, Multilabel, Tagging, QuestionAnswering, Choice, Pretraining)
}

__all__ = ["TASK_TYPES", "Classification", "Task", "task_from_dict"]


def task_from_dict(stored: Mapping[str, Any]) -> Task:
    """The inverse of `Task.to_dict`."""
    fields = dict(stored)
    if data := fields.get("training_data"):
        nested = {"columns": Columns(**data["columns"]), "text": TextSettings(**data["text"])}
        fields["training_data"] = TrainingData(**data | nested)
    return TASK_TYPES[fields.pop("name")](**fields)
