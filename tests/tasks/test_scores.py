"""Scores against scikit-learn, and the choice of the best model."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

import bertune
from bertune.inference.engine import TorchEngine
from bertune.inference.scoring import Scoring
from bertune.tasks.classification import Classification
from bertune.tasks.metrics.classification import ClassificationScorer, accuracy_interval
from toys import on, same_weights, toy_rows, weights_of, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def reference(probabilities, targets):
    predicted, classes = probabilities.argmax(1), range(probabilities.shape[1])
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        targets, predicted, average="macro", zero_division=0
    )
    scores = {
        "accuracy": metrics.accuracy_score(targets, predicted),
        "f1": f1,
        "precision": precision,
        "recall": recall,
        "mcc": metrics.matthews_corrcoef(targets, predicted),
        "loss": metrics.log_loss(targets, probabilities, labels=classes),
        "majority_accuracy": np.bincount(targets).max() / len(targets),
    }
    if len(set(targets)) > 1:
        scores["auroc"] = np.mean([metrics.roc_auc_score(targets == k, probabilities[:, k]) for k in set(targets)])
    return scores


@pytest.mark.quick
@given(st.integers(2, 6), st.integers(1, 40), st.integers(0, 1000), st.floats(0, 3))
def test_metrics_match_scikit_learn(classes, rows, seed, bias):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(rows, classes)) + bias * np.arange(classes) / classes * 4
    probabilities, targets = torch.tensor(logits).softmax(1).float(), rng.integers(classes, size=rows)
    records = [
        {"label": str(target), "probabilities": dict(enumerate(row))}
        for target, row in zip(targets, probabilities.tolist(), strict=True)
    ]
    scores = Classification([str(k) for k in range(classes)]).scorer.score(records)
    assert scores == pytest.approx(reference(probabilities.numpy(), targets), abs=1e-4)


@pytest.mark.quick
@pytest.mark.parametrize(("right", "rows"), [(0, 5), (793, 872), (20, 20)])
def test_the_interval_is_wilsons(right, rows):
    expected = binomtest(right, rows).proportion_ci(method="wilson")
    assert accuracy_interval(right / rows, rows) == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize("tokens", [1, 50, 10_000])
def test_a_runs_scores_cover_whole_splits_at_any_batch_size(train, monkeypatch, toy_files, tokens):
    monkeypatch.setattr(TorchEngine, "batch_tokens", property(lambda _: tokens, lambda *_: None), raising=False)
    run = train()
    model = bertune.load(run)
    for split, count in {"validation": 23, "test": 19}.items():
        texts, labels = zip(*toy_rows(count, seed=count), strict=True)
        alone = np.array([list(model.predict(text)[0]["probabilities"].values()) for text in texts])
        stored = run.predictions(split)
        assert [(row["text"], row["label"]) for row in stored] == list(zip(texts, labels, strict=True))
        np.testing.assert_allclose([list(row["probabilities"].values()) for row in stored], alone, atol=1e-5)
        targets = np.array([label == "positive" for label in labels], dtype=int)
        assert run.result["metrics"][split] == pytest.approx(reference(alone, targets), abs=1e-4)


def script_scores(monkeypatch, accuracies):
    remaining, score = list(accuracies), ClassificationScorer.score

    def scripted(self, records):
        scores = score(self, records)
        return scores | {"accuracy": remaining.pop(0)} if len(records) == 23 else scores

    monkeypatch.setattr(ClassificationScorer, "score", scripted)


def test_the_best_validation_is_kept_and_not_the_last_or_the_sanity_check(train, monkeypatch):
    script_scores(monkeypatch, [0.6, 0.9, 0.7, 0.8])
    heads = {}
    record = on(validation_end=lambda t, m: heads.update({t.global_step: m.network.head.linear.weight.clone()}))
    run = train("trainer.max_epochs=4", "trainer.num_sanity_val_steps=2", callbacks=[record])
    result = run.result
    assert (result["best_step"], result["metrics"]["validation"]["accuracy"]) == (16, 0.9)
    assert [entry["metrics"]["accuracy"] for entry in result["history"]] == [0.6, 0.9, 0.7, 0.8]
    assert [step for step, head in heads.items() if torch.equal(head, weights_of(run)["classifier.weight"])] == [16]


def test_monitoring_the_loss_keeps_the_lowest(train):
    result = train("monitor=loss", "trainer.max_epochs=4").result
    losses = [entry["metrics"]["loss"] for entry in result["history"]]
    assert result["metrics"]["validation"]["loss"] == min(losses) < max(losses)


def test_early_stopping_waits_for_its_patience(train, monkeypatch):
    script_scores(monkeypatch, [0.6, 0.9, 0.7, 0.8, 1.0])
    result = train("trainer.max_epochs=9", "early_stopping=2").result
    assert (result["status"], result["train_steps"], result["best_step"]) == ("finished", 32, 16)


def test_the_test_split_is_scored_once_after_training_and_decides_nothing(train, monkeypatch, tmp_path):
    scored, answers = [], Scoring.answers
    monkeypatch.setattr(
        Scoring, "answers", lambda self, *args: scored.append(len(self.examples)) or answers(self, *args)
    )
    run = train("trainer.max_epochs=3")
    assert scored == [23, 23, 23, 19]

    flipped = [(text, {"negative": "positive", "positive": "negative"}[label]) for text, label in toy_rows(19, seed=19)]
    other = train("trainer.max_epochs=3", f"data.test={write_csv(tmp_path / 'flipped.csv', flipped)}")
    assert same_weights(run, other)
    assert other.result["metrics"]["test"]["accuracy"] == pytest.approx(1 - run.result["metrics"]["test"]["accuracy"])


def test_constant_predictions_are_flagged(train, trained, capsys):
    push = on(train_start=lambda _, module: module.network.head.linear.bias.data.copy_(torch.tensor([0, 50])))
    run = train(callbacks=[push])
    assert "'positive' for every validation text" in run.result["warnings"][0]
    assert "'positive' for every validation text" in capsys.readouterr().err
    assert trained.result["warnings"] == []
    assert trained.result["metrics"]["test"]["accuracy"] > 0.9


def test_neither_row_order_nor_label_names_change_the_predicted_names(train, trained, tmp_path):
    rows = toy_rows(64, seed=64)
    reordered = write_csv(tmp_path / "reordered.csv", rows[::-1])
    assert same_weights(trained, train("trainer.max_epochs=10", f"data.train={reordered}"))

    names = {"negative": "z", "positive": "a"}  # which sort the other way round
    renamed = write_csv(tmp_path / "renamed.csv", [(text, names[label]) for text, label in rows])
    run = train("trainer.max_epochs=10", f"data.train={renamed}", f"data.validation={renamed}", "data.test=null")
    texts = ["the film was good great good", "bad dull bad plot"]
    assert [row["prediction"] for row in bertune.load(trained).predict(texts)] == ["positive", "negative"]
    assert [row["prediction"] for row in bertune.load(run).predict(texts)] == ["a", "z"]
