"""Reading a corpus for a new or a fitted task, and storing tasks."""

import io
import pickle
from dataclasses import replace

import pytest
import torch

from bertune.config.schema import TASKS, DataConfig
from bertune.data.encoding import TextSettings
from bertune.data.files import read_table
from bertune.data.training_data import TrainingData
from bertune.errors import UserError
from bertune.tasks import TASK_TYPES, Classification, task_from_dict
from bertune.tasks.corpus import read_corpus
from task_toys import write_task
from toys import toy_rows, write_csv, write_json_lines

pytestmark = pytest.mark.quick


def data_config(train, **changes):
    unset = ["source", "subset", "hub_id", "validation", "test", "train_max_length", "limit_train", "limit_eval"]
    settings = dict.fromkeys(unset) | {"clean": True, "batch_size": 8, "max_length": 32, "truncation": "head"}
    return DataConfig(name="file", train=str(train), validation_size=0.2, **settings | changes)


def test_the_config_accepts_exactly_the_tasks_that_exist():
    assert sorted(TASKS) == sorted(TASK_TYPES)


@pytest.mark.parametrize("name", TASKS)
def test_a_task_and_its_corpus_survive_pickling_and_a_weights_only_checkpoint(name, tmp_path):
    columns = {"text": "first", "text_pair": "second"} if name == "classification" else {}
    data = data_config(write_task(name, tmp_path)[0], **columns)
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


def test_tables_in_memory_give_the_same_corpus_as_their_files(toy_files):
    from_files = data_config(toy_files["train"], validation=str(toy_files["validation"]), test=str(toy_files["test"]))
    tables = {name: read_table(file, from_files) for name, file in toy_files.items()}
    for task, splits in {
        "classification": ["train", "validation", "test"],
        "pretrain": ["train", "validation"],
    }.items():
        corpus = read_corpus(task, data_config("no-such-file.csv"), 0, tables)
        assert (list(corpus.splits), corpus.fingerprint) == (splits, read_corpus(task, from_files, 0).fingerprint)


def test_a_choice_task_refuses_rows_with_another_number_of_candidates(tmp_path):
    task = read_corpus("choice", data_config(write_task("choice", tmp_path)[0]), 0).task
    rows = [{"text": text, "choice0": "good", "choice1": "bad", "label": 0} for text, _ in toy_rows(9)]
    with pytest.raises(UserError, match="has 2 candidates a row, and training had 3"):
        read_corpus(task, data_config(write_json_lines(tmp_path / "two.jsonl", rows)), 0)


@pytest.mark.parametrize(
    ("name", "benchmark", "own"),
    [("classification", "accuracy", "f1"), ("choice", "accuracy", "accuracy"), ("regression", "spearman", "spearman")],
)
def test_only_classification_monitors_another_metric_on_own_data(name, benchmark, own):
    scorer = TASK_TYPES[name]().scorer
    assert (scorer.default_monitor(own_data=False), scorer.default_monitor(own_data=True)) == (benchmark, own)
