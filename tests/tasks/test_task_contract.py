"""What every task must do."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

import bertune
from bertune.cli.main import main
from bertune.config.schema import TASKS
from bertune.errors import Interrupted
from bertune.runs import Run
from task_toys import stock_answer, write_task
from toys import json_lines, rounded, same_weights, signal_at


@pytest.fixture(scope="module", params=TASKS)
def case(request, train, tmp_path_factory):
    file, overrides = write_task(request.param, tmp_path_factory.mktemp(request.param))
    run = train(*overrides, "trainer.max_epochs=50", "trainer.check_val_every_n_epoch=25", "optim.lr=5e-3")
    task = run.record.task if request.param != "choice" else bertune.load(run).task
    texts = [task.text_from_record(record) for record in run.predictions("validation")]
    if task.TYPED_SPECIALS:
        texts = [(text.replace("plot", "[MASK]"),) for (text,) in texts]
    inputs = [text[0] if len(text) == 1 else text for text in texts]
    return SimpleNamespace(
        name=request.param, task=task, file=file, overrides=overrides, run=run, texts=texts, inputs=inputs
    )


def test_it_overfits_a_few_rows(case):
    metric = next(name for name in case.task.scorer.HEADLINES if case.task.scorer.METRICS[name].sign > 0)
    assert case.run.result["metrics"]["validation"][metric] > 0.85


def test_the_stock_class_gives_the_same_outputs(case):
    for text, ours in zip(case.texts, bertune.load(case.run).predict(case.inputs[:3]), strict=False):
        expected = stock_answer(case.name, case.run.model, text)
        assert {key: ours[key] for key in expected} == rounded(expected)


def test_a_row_gets_the_same_answer_alone_as_in_a_batch(case):
    model = bertune.load(case.run)
    assert model.predict(case.inputs) == rounded([model.predict([one])[0] for one in case.inputs])


def test_evaluate_repeats_the_runs_scores(case, cli):
    scores = json.loads(cli("evaluate", case.run.path, "--input", case.file, "--json")[1])
    assert scores == pytest.approx(case.run.result["metrics"]["validation"] | {"rows": 24}, abs=1e-3, rel=1e-3)


def test_predict_writes_the_same_to_every_format(case, cli):
    records = json_lines(cli("predict", case.run.path, "--input", case.file)[1])
    for name in ("out.parquet", "out.csv"):
        assert cli("predict", case.run.path, "--input", case.file, "--output", name)[0] == 0
    assert pq.read_table("out.parquet").to_pylist() == records
    assert len(Path("out.csv").read_text().splitlines()) == 1 + len(records) == 25


def test_the_onnx_export_gives_the_same_answers(case, cli):
    assert cli("export", case.run.path, "--output", "onnx")[0] == 0
    assert bertune.load("onnx").predict(case.inputs) == rounded(bertune.load(case.run).predict(case.inputs))


def test_it_resumes_to_the_same_weights(case, train, tmp_path):
    with pytest.raises(Interrupted):
        train(*case.overrides, callbacks=[signal_at("train_batch_end", 2)], folder=tmp_path)
    main(["resume", str(tmp_path)])
    assert same_weights(Run(tmp_path), train(*case.overrides))


def test_a_sweep_ranks_the_job_that_learnt_first(case, cli, toy_overrides):
    settings = [*toy_overrides, *case.overrides, "trainer.max_epochs=12", "trainer.check_val_every_n_epoch=12"]
    status, out, _ = cli("train", "-m", *settings, "optim.lr=1e-9,5e-3", "hydra.sweep.dir=sweep")
    assert (status, "Winner    sweep/1" in out) == (0, True)
    assert "Each setting" in Path("sweep/report.html").read_text()


def test_the_model_cards_examples_run(case, monkeypatch, capsys):
    monkeypatch.chdir(case.run.model)
    ours, stock = re.findall(r"```python\n(.*?)```", Path("README.md").read_text(), re.DOTALL)
    capsys.readouterr()
    exec(ours, {})
    assert "'prediction'" in capsys.readouterr().out
    exec(stock, {})


@pytest.mark.parametrize("kind", ["roberta", "modernbert"])
def test_other_architectures_save_what_they_learnt(case, train, model_folder, cli, kind):
    run = train(*case.overrides, f"model.name={model_folder(kind)}", "trainer.precision=bf16-mixed")
    scores = json.loads(cli("evaluate", run.path, "--input", case.file, "--json")[1])
    assert scores == pytest.approx(run.result["metrics"]["validation"] | {"rows": 24}, abs=1e-3, rel=1e-3)
