"""Tasks have no weights. They turn rows into sequences, and a network's outputs into answers and scores.

Nothing here imports torch, so that an export predicts and is scored without it.
"""

from typing import Any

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

__all__ = ["TASK_TYPES", "Classification", "Task", "task_of"]


def task_of(result: dict[str, Any]) -> Task:
    """A run's task, as far as scoring and showing its records needs it."""
    return TASK_TYPES[result["config"]["task"]](result["data"]["labels"])
