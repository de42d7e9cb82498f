"""Scoring many classes and many rows: the same scores, from little memory and small files."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

import bertune
from bertune.inference import predictor
from bertune.tasks import TASK_TYPES
from bertune.tasks.metrics import scorer
from bertune.tasks.metrics.evaluation import Evaluation
from bertune.tasks.metrics.inputs import IndexSets
from bertune.tasks.probabilities import MANY_CLASSES, Probabilities
from tasks.test_scores import reference
from toys import toy_rows, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@given(st.integers(2, 300), st.integers(1, 30), st.integers(0, 99))
def test_scores_from_a_stream_of_chunks_match_scikit_learn_with_ties(classes, chunk, seed):
    rng, task = np.random.default_rng(seed), TASK_TYPES["classification"](list(map(str, range(classes))))
    probabilities, targets = (
        softmax(rng.integers(3, size=(6, classes)), 1)[rng.integers(6, size=40)],
        rng.integers(max(0, classes - 8), classes, size=40),
    )
    records = (
        {"label": str(target), "probabilities": Probabilities(task.label_index, row)}
        for target, row in zip(targets, probabilities, strict=True)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scorer, "CHUNK_RECORDS", chunk)
        assert task.scorer.score(records) == pytest.approx(reference(probabilities, targets), abs=1e-5)


@pytest.mark.quick
@given(st.integers(1, 300), st.floats(0, 1), st.integers(0, 99))
def test_sparse_sets_select_rows_as_a_matrix_does(classes, density, seed):
    rng = np.random.default_rng(seed)
    mask, rows = rng.random((20, classes)) < density, rng.integers(20, size=30)
    assert IndexSets.of(mask)[rows].counts().tolist() == mask[rows].sum(0).tolist()


@pytest.mark.quick
def test_multilabel_scores_from_chunks_match_scikit_learn(monkeypatch):
    monkeypatch.setattr(scorer, "CHUNK_RECORDS", 7)
    rng, names = np.random.default_rng(0), np.array(list("abc"))
    true, probabilities = rng.random((50, 3)) < 0.4, rng.random((50, 3))
    scores = TASK_TYPES["multilabel"](list(names)).scorer.score(
        {"label": list(names[a]), "probabilities": dict(zip(names, b, strict=True))}
        for a, b in zip(true, probabilities, strict=True)
    )
    expected = {f"{one}_f1": metrics.f1_score(true, probabilities > 0.5, average=one) for one in ("micro", "macro")}
    expected["accuracy"] = metrics.accuracy_score(true, probabilities > 0.5)
    assert scores == pytest.approx(expected | {"loss": metrics.log_loss(true.ravel(), probabilities.ravel())}, abs=1e-5)


@pytest.mark.parametrize(("task", "monitor"), [("classification", "auroc"), ("multilabel", "loss")])
def test_a_run_with_many_classes_stores_few_of_them_and_still_exports(train, cli, tmp_path, task, monitor):
    classes = MANY_CLASSES + 60
    rows = [(text, f"c{number}") for number, (text, _) in enumerate(toy_rows(classes))]
    file = write_csv(tmp_path / "rows.csv", rows)
    settings = [f"data.train={file}", f"data.validation={file}", f"data.test={file}", "trainer.max_steps=2"]
    run = train(f"task={task}", f"monitor={monitor}", *settings)

    answers = bertune.load(run).predict([text for text, _ in rows])
    assert type(answers[0]["probabilities"]) is dict and len(answers[0]["probabilities"]) == classes
    for split in ("validation", "test"):
        for stored, answer, (_, label) in zip(run.predictions(split), answers, rows, strict=True):
            kept, whole = stored["probabilities"], answer["probabilities"]
            assert label in kept and len(kept) <= 11 and max(kept.values()) == pytest.approx(max(whole.values()), 1e-3)
            assert kept == pytest.approx({name: whole[name] for name in kept}, rel=1e-3)
    scores = json.loads(cli("evaluate", run.path, "--input", file, "--json")[1])
    assert scores == pytest.approx(run.result["metrics"]["validation"] | {"rows": classes}, abs=1e-3)
    assert run.analysis["explanations"]

    status, out, _ = cli("export", run.path, "--output", "onnx")
    assert (status, f"Checked   {bertune.load(run).task.scorer.HEADLINES[0]}" in out) == (0, True)
    script = "import sys; from bertune.cli.main import main; main(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, "evaluate", "onnx", "--input", file], check=True)


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_scoring_holds_neither_every_probability_nor_a_confusion_matrix(monkeypatch):
    monkeypatch.setattr(scorer, "CHUNK_RECORDS", 100)
    task, rng = TASK_TYPES["classification"](list(map(str, range(2000)))), np.random.default_rng(0)
    records = (
        {"label": str(row % 20), "prediction": "0", "probabilities": Probabilities(task.label_index, rng.random(2000))}
        for row in range(3000)
    )
    assert peak_bytes(lambda: Evaluation(task, records)) < 3000 * 2000 * 8 / 4


def test_evaluating_more_rows_takes_a_few_bytes_for_each(trained, monkeypatch):
    monkeypatch.setattr(predictor, "CHUNK_ROWS", 100)
    monkeypatch.setattr(scorer, "CHUNK_RECORDS", 100)
    model, (texts, labels) = bertune.load(trained), zip(*toy_rows(100), strict=True)

    def peak(copies):
        given = list(zip(texts)) * copies, labels * copies
        return peak_bytes(lambda: model.evaluation(*given))

    peak(1)  # whatever is loaded at first use
    assert (peak(23) - peak(3)) / 2000 < 100
