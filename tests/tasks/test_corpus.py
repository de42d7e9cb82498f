"""Reading a corpus for a new or a fitted task, and storing tasks."""

import io
import pickle
from dataclasses import replace

import pytest
import torch

from bertune.config.schema import TASKS, DataConfig
from bertune.data.encoding import TextSettings
from bertune.data.training_data import TrainingData
from bertune.errors import UserError
from bertune.tasks import TASK_TYPES, Classification, task_from_dict
from bertune.tasks.corpus import read_corpus
from task_toys import write_task
from toys import toy_rows, write_csv

pytestmark = pytest.mark.quick


def data_config(train, **changes):
    unset = ["source", "subset", "hub_id", "validation", "test", "train_max_length", "limit_train", "limit_eval"]
    settings = dict.fromkeys(unset) | {"clean": True, "batch_size": 8, "max_length": 32, "truncation": "head"}
    return DataConfig(name="file", train=str(train), validation_size=0.2, **settings | changes)


def test_the_config_accepts_exactly_the_tasks_that_exist():
    assert sorted(TASKS) == sorted(TASK_TYPES)


@pytest.mark.parametrize("name", TASKS)
def test_a_task_and_its_corpus_survive_pickling_and_a_weights_only_checkpoint(name, tmp_path):
    data = data_config(write_task(name, tmp_path)[0])
    corpus = read_corpus(name, data, 0)
    copy = pickle.loads(pickle.dumps(corpus))
    assert (copy.task, copy.fingerprint) == (corpus.task, corpus.fingerprint)

    training_data = TrainingData(corpus.columns, TextSettings(True, 32, "head"), "digest", ["word"], [3, 4])
    task, checkpoint = replace(corpus.task, training_data=training_data), io.BytesIO()
    torch.save(task.to_dict(), checkpoint)
    restored = task_from_dict(torch.load(io.BytesIO(checkpoint.getvalue()), weights_only=True))
    assert (restored, restored.training_data) == (task, training_data)
    assert read_corpus(restored, data, 0).fingerprint == corpus.fingerprint


def test_a_fitted_task_keeps_its_classes_and_refuses_others(tmp_path):
    data = data_config(write_csv(tmp_path / "rows.csv", toy_rows(20)))
    task = Classification(["positive", "neutral", "negative"])
    assert read_corpus(task, data, 0).task is task
    with pytest.raises(UserError, match=r"row \d+.*'negative'"):
        read_corpus(Classification(["positive", "neutral"]), data, 0)
