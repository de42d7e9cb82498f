"""Intervals that stay honest on few rows, and warnings about a model that has learnt little."""

import json
import shutil

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

import bertune
from bertune.inference import training_rows
from bertune.tasks import TASK_TYPES
from bertune.tasks.metrics import intervals
from bertune.tasks.metrics.diagnosis import diagnose
from bertune.tasks.metrics.evaluation import Evaluation
from toys import on, toy_rows, write_csv

NAMES = list("abcd")


def classified(true, predicted, kind="classification"):
    rows = zip(true, predicted, strict=True)
    return TASK_TYPES[kind](NAMES), [
        {"label": a, "prediction": b, "probabilities": {name: 0.7 if name == b else 0.1 for name in NAMES}}
        for a, b in rows
    ]


def answered(kind, true, predicted):
    """A task and its records, from a number from 0 to 3 for each row's label and for its prediction."""
    if kind in ("classification", "choice"):
        return classified([NAMES[k] for k in true], [NAMES[k] for k in predicted], kind)

    def record(a, b):
        return {
            "regression": {"label": float(a), "prediction": float(b)},
            "multilabel": {
                "label": [NAMES[a % 4]],
                "prediction": [NAMES[b % 4]],
                "probabilities": {name: 0.9 if name == NAMES[b % 4] else 0.1 for name in NAMES},
            },
            "tagging": {
                key: [{"label": "X", "start": k, "end": k + 1, "text": "x"}]
                for key, k in (("label", a), ("prediction", b))
            },
            "qa": {"label": [{"text": f"w{a}"}], "prediction": f"w{b}"},
        }[kind]

    return TASK_TYPES[kind](NAMES), list(map(record, true, predicted))


def bounds(task, records, names=None):
    evaluation = Evaluation(task, records)
    return evaluation.intervals(evaluation.resample(names or task.scorer.HEADLINES))


def findings(task, records, class_rows=None):
    evaluation = Evaluation(task, records)
    return diagnose(task, evaluation.scores, evaluation.outcomes, "text", class_rows or {})


KINDS = ["classification", "choice", "regression", "multilabel", "tagging", "qa"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("predicted", [[0, 1, 2, 3], [3, 2, 1, 0]], ids=["right", "wrong"])
def test_four_rows_never_give_a_narrow_interval(kind, predicted):
    task, records = answered(kind, range(4), predicted)
    for name, (low, high) in bounds(task, records).items():
        assert low <= task.scorer.score(records)[name] <= high and high - low > 0.45


@pytest.mark.quick
@pytest.mark.parametrize("rows", [4, 60])
def test_a_perfect_score_gets_wilsons_interval(rows):
    expected = binomtest(rows, rows).proportion_ci(method="wilson")
    assert bounds(*answered("qa", [1] * rows, [1] * rows))["exact_match"] == pytest.approx(expected, abs=1e-4)


def test_two_rows_of_a_class_limit_what_a_thousand_say_about_macro_f1():
    found = bounds(*classified(*["a" * 998 + "bb"] * 2))
    assert found["f1"][0] < 0.7 and found["accuracy"][0] > 0.99


def test_a_loss_gets_no_interval_from_a_handful_of_rows():
    assert bounds(*classified("ab", "aa"), ["loss"]).keys() == {"accuracy"}
    assert "loss" in bounds(*classified("ab" * 9, "aa" * 9), ["loss"])


@pytest.mark.parametrize("largest", [10_000, 200])
def test_with_plenty_of_rows_the_interval_is_the_binomials_even_from_partial_draws(monkeypatch, largest):
    monkeypatch.setattr(intervals, "LARGEST_DRAW", largest)
    expected = binomtest(1600, 2000).proportion_ci()
    found = bounds(*answered("qa", [0] * 2000, [0] * 1600 + [1] * 400))
    assert found["exact_match"] == pytest.approx(expected, abs=0.003)


def test_the_ends_of_a_narrow_interval_are_printed_apart():
    assert intervals.format_interval([0.99996, 1.0]) == "0.99996 to 1.00000"
    assert intervals.format_interval([0.5, 0.75]) == "0.500 to 0.750"


@pytest.mark.quick
@pytest.mark.parametrize("kind", KINDS)
def test_guessing_is_flagged_and_a_fair_model_is_not(kind):
    rng = np.random.default_rng(0)
    true, guesses = rng.integers(400 if kind in ("tagging", "qa") else 4, size=(2, 300)).tolist()
    assert [one.remark for one in findings(*answered(kind, true, guesses))] == ["is no better than chance"]
    assert findings(*answered(kind, true, true[:150] + guesses[150:])) == []


def test_trailing_the_majority_class_is_flagged_unless_the_rare_class_is_found():
    true = "a" * 950 + "b" * 50
    (lazy,) = findings(*classified(true, "b" * 4 + "a" * 993 + "b" * 3), {"a": 9500, "b": 500})
    assert "majority class scores 0.950" in lazy.message and "head.class_weights=balanced" in lazy.message
    assert findings(*classified(true, "b" * 100 + "a" * 860 + "b" * 40)) == []


@pytest.mark.parametrize("kind", ["classification", "multilabel"])
@pytest.mark.parametrize("rare", [100, 10])
def test_classes_that_are_never_predicted_are_named(kind, rare):
    (one,) = findings(*answered(kind, [0, 1, 2, 3] * 20, [0, 1, 0, 1] * 20), {"a": 100, "b": 100, "c": rare, "d": rare})
    assert "never predicts 2 of the 4 classes in these texts ('c', 'd')." in one.message
    assert ("imbalanced" in one.message) == (rare == 10)


PUSH = on(train_start=lambda _, module: module.network.head.linear.bias.data.copy_(torch.tensor([0, 50])))


@pytest.mark.parametrize(
    ("negatives", "settings", "causes"),
    [
        (4, [], {"head.class_weights=balanced"}),
        (4, ["head.class_weights=balanced"], set()),
        (32, [], set()),
        (32, ["optim.lr=0.02"], {"lower optim.lr"}),
    ],
)
def test_a_collapse_is_blamed_only_on_what_the_run_shows(train, cli, toy_files, tmp_path, negatives, settings, causes):
    rows = toy_rows(32, labels=["positive"]) + toy_rows(negatives, labels=["negative"])
    file = write_csv(tmp_path / "rows.csv", rows)
    run = train(f"data.train={file}", "trainer.max_steps=1", "report_texts=false", *settings, callbacks=[PUSH])
    (warning,) = run.result["warnings"]
    assert {cause for cause in ("head.class_weights=balanced", "lower optim.lr") if cause in warning} == causes
    assert "the model predicts one class" in (run.path / "report.html").read_text()

    _, out, err = cli("evaluate", run.path, "--input", toy_files["test"], "--json")
    assert json.loads(out)["rows"] == 19 and "answers 'positive' for every text" in err
    assert ("head.class_weights=balanced" in err) == ("head.class_weights=balanced" in causes)


def test_evaluate_counts_the_rows_that_the_model_was_trained_on(trained, cli, toy_files, tmp_path, capsys):
    rows = [(f" {text.upper()}", label) for text, label in toy_rows(64, seed=64)[:7]] + toy_rows(19, seed=19)
    file = write_csv(tmp_path / "mixed.csv", rows)
    for source in (trained.path, trained.model):
        assert "trained on 7 of the 26 rows" in cli("evaluate", source, "--input", file)[2]
    bertune.load(trained).evaluate(*zip(*rows, strict=True))
    assert "trained on 7 of the 26 rows" in capsys.readouterr().err
    assert "Warning" not in cli("evaluate", trained.path, "--input", toy_files["test"])[2]

    older = shutil.copytree(trained.path, tmp_path / "older")
    (older / training_rows.FILE).write_bytes(b"PK\x03\x04")
    assert "is damaged" in cli("evaluate", older, "--input", file)[2]
    (older / training_rows.FILE).unlink()
    status, _, err = cli("evaluate", older, "--input", file)
    assert (status, "Warning" in err) == (0, False)
