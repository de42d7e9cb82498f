"""Training on from a fine-tuned model keeps its head, class by class."""

import json
import shutil

import pytest
import torch
import transformers

import bertune
from task_toys import write_task
from toys import rounded, toy_rows, weights_of, write_csv

STILL = ["optim.lr=1e-12", "trainer.max_steps=1"]  # a run that saves the network as it was started
OWN_HEAD = "toys.TwoLayerHead"


def answers(run, key="probabilities"):
    return [record[key] for record in run.predictions("validation")]


def note_of(run):
    return run.result["data"]["notes"][-1]


def data(tmp_path, *labels):
    file = write_csv(tmp_path / "rows.csv", toy_rows(60, labels=labels))
    return [f"data.train={file}", f"data.validation={file}", "data.test=null"]


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("bert", [], []),
        ("bert", ["head=bce"], []),
        ("bert", [], ["head=bce"]),
        ("bert", ["head=bce", "head.pooling=cls"], ["head=bce", "head.pooling=cls"]),
        ("roberta", [], []),
        ("roberta", [f"head._target_={OWN_HEAD}"], [f"head._target_={OWN_HEAD}"]),
    ],
)
def test_training_on_starts_from_the_same_answers(train, model_folder, kind, before, after):
    first = train(f"model.name={model_folder(kind)}", *before)
    second = train(f"model.name={first.path}", "seed=1", *after, *STILL)
    assert answers(second) == rounded(answers(first), 4)
    assert "2 classes: negative, positive" in note_of(second)


@pytest.mark.parametrize("task", ["regression", "multilabel", "tagging", "qa", "choice"])
def test_every_task_keeps_its_head(train, tmp_path, task):
    settings = write_task(task, tmp_path)[1]
    first = train(*settings)
    second = train(*settings, f"model.name={first.model}", "seed=1", *STILL)
    key = "probabilities" if task in ("multilabel", "choice") else "prediction"
    assert answers(second, key) == rounded(answers(first, key))
    assert note_of(second).startswith("Kept")


@pytest.mark.parametrize("task", ["classification", "regression", "tagging", "qa", "choice", "pretrain"])
def test_a_head_for_another_task_is_left_behind(train, tmp_path, task):
    first = train(*write_task("multilabel" if task != "classification" else "regression", tmp_path)[1], *STILL)
    second = train(*write_task(task, tmp_path)[1], f"model.name={first.path}", *STILL)
    assert task == "pretrain" or "another task" in note_of(second)


def test_rows_follow_their_class_names(train, trained, tmp_path):
    old = weights_of(trained)["classifier.weight"]
    run = train(f"model.name={trained.path}", *data(tmp_path, "negative", "neutral", "positive"), *STILL)
    torch.testing.assert_close(weights_of(run)["classifier.weight"][[0, 2]], old)
    assert note_of(run).endswith("negative, positive. New: neutral.")

    run = train(f"model.name={trained.path}", *data(tmp_path, "neutral", "positive"), "data.labels=[positive,neutral]")
    assert note_of(run).endswith("1 class: positive. New: neutral. Dropped, since the data lacks them: negative.")


def test_a_users_head_grows_a_row_for_a_new_class(train, tmp_path):
    first = train(f"head._target_={OWN_HEAD}")
    three = data(tmp_path, "negative", "neutral", "positive")
    second = train(f"model.name={first.path}", f"head._target_={OWN_HEAD}", *three, *STILL)
    old, new = (bertune.load(run, head=OWN_HEAD).predict("good film")[0]["probabilities"] for run in (first, second))
    assert new["positive"] / new["negative"] == pytest.approx(old["positive"] / old["negative"], rel=1e-4)
    assert "another head class" in note_of(train(f"model.name={first.path}", *STILL))


def test_a_raw_cls_head_goes_on_under_the_default_pooling(train):
    first = train("head.pooling=cls", "trainer.max_epochs=10")
    assert answers(train(f"model.name={first.path}", *STILL)) == rounded(answers(first), 1)


def test_the_temperature_is_taken_out_again(train, trained, tmp_path):
    folder = shutil.copytree(trained.model, tmp_path / "model")
    (folder / "validation.json").write_text(json.dumps({"temperature": 2.0}))
    run = train(f"model.name={folder}", *STILL)
    torch.testing.assert_close(weights_of(run)["classifier.weight"], 2 * weights_of(trained)["classifier.weight"])


@pytest.mark.parametrize(("factor", "shift", "follows"), [(2, 30, False), (100, 0, True)])
def test_a_regression_keeps_its_numbers_unless_the_unit_changed(train, tmp_path, factor, shift, follows):
    def prices(factor, shift):
        rows = [(text, (1000 + 50 * (label == "positive")) * factor + shift) for text, label in toy_rows(30)]
        file = write_csv(tmp_path / f"{factor}.csv", rows, ("text", "price"))
        return ["task=regression", "monitor=mae", f"data.train={file}", f"data.validation={file}", "data.test=null"]

    first = train(*prices(1, 0))
    second = train(*prices(factor, 0 if follows else shift - 1000), f"model.name={first.path}", *STILL)
    expected = [number * (factor if follows else 1) for number in answers(first, "prediction")]
    assert answers(second, "prediction") == pytest.approx(expected, rel=1e-5)
    assert ("rescaled" in note_of(second)) == follows


@pytest.mark.parametrize("names", [("POSITIVE", "NEGATIVE"), ("spam", "ham")])
def test_a_stock_classifier_keeps_the_rows_whose_names_match(train, model_folder, tmp_path, names):
    torch.manual_seed(0)
    stock = transformers.BertForSequenceClassification.from_pretrained(model_folder(), id2label=dict(enumerate(names)))
    stock.save_pretrained(tmp_path / "stock")
    transformers.AutoTokenizer.from_pretrained(model_folder()).save_pretrained(tmp_path / "stock")
    run = train(f"model.name={tmp_path / 'stock'}", *STILL)
    kept = torch.allclose(weights_of(run)["classifier.weight"], stock.classifier.weight.flip(0))
    assert kept == note_of(run).startswith("Kept") == (names[0] == "POSITIVE")


def test_the_head_can_be_reset(train, trained):
    new = weights_of(train(f"model.name={trained.path}", "head.reset=true", "seed=1", *STILL))["classifier.weight"]
    assert torch.cosine_similarity(new.flatten(), weights_of(trained)["classifier.weight"].flatten(), dim=0).abs() < 0.4
