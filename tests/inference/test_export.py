"""ONNX exports. The contract suite holds each task's plain export to its model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import bertune
from bertune.nn.kernels import int8
from task_toys import write_task
from toys import rounded, toy_rows, weights_of

TEXTS = [text for text, _ in toy_rows(19, seed=19)]


def test_int8_stays_close_whatever_the_batch_and_needs_no_torch(cli, trained, toy_files):
    status, out, _ = cli("export", trained.path, "--output", "small", "--int8")
    assert (status, "on 23 rows" in out) == (0, True)
    model, exact = bertune.load("small"), bertune.load(trained).predict(TEXTS)
    assert rounded(exact, 7) != model.predict(TEXTS) == rounded(exact, 2)
    assert model.predict(TEXTS) == rounded([model.predict(text)[0] for text in TEXTS], 4)
    assert json.loads(cli("evaluate", "small", "--input", toy_files["test"], "--json")[1])["accuracy"] > 0.9
    assert "needs the run itself" in cli("predict", "small", "--explain", "good")[2]
    assert sys.prefix.encode() not in Path("small/model.onnx").read_bytes()

    script = (
        "import sys; from bertune.cli.main import main; main(); assert not {'torch', 'transformers'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script, "predict", "small", "good"], check=True)


def test_an_export_that_quantising_ruins_is_refused_unless_told_otherwise(cli, trained, monkeypatch):
    build = int8.Int8Linear.__init__

    def ruinous(layer, linear):
        build(layer, linear)
        layer.scales *= 1000
        layer.weight.random_(-127, 128, generator=torch.Generator().manual_seed(0))

    monkeypatch.setattr(int8.Int8Linear, "__init__", ruinous)
    status, _, err = cli("export", trained.path, "--output", "small", "--int8")
    assert "The export loses" in err
    assert (status, list(Path().iterdir())) == (1, [])
    assert cli("export", trained.path, "--output", "small", "--int8", "--max-loss", 100)[0] == 0


def test_a_model_damaged_since_its_run_is_refused(cli, trained):
    weights = weights_of(trained)
    weights["classifier.weight"] = -weights["classifier.weight"]
    save_file(weights, shutil.copytree(trained.path, Path("run")) / "model" / "model.safetensors")
    assert "The export loses" in cli("export", "run", "--output", "onnx")[2]


def test_a_shift_that_no_correlation_sees_is_refused(cli, train, tmp_path):
    run = train(*write_task("regression", tmp_path)[1], "trainer.max_epochs=10")
    weights = weights_of(run)
    save_file(weights | {"classifier.bias": weights["classifier.bias"] + 50}, run.model / "model.safetensors")
    assert "The export loses" in cli("export", run.path, "--output", "onnx")[2]


def test_int8_needs_rows_to_check_on_and_no_other_file_is_replaced(cli, trained, toy_files):
    shutil.copytree(trained.model, "alone")
    assert "--input FILE" in cli("export", "alone", "--output", "small", "--int8")[2]
    assert "would be lost" in cli("export", trained.path, "--output", "alone")[2]
    assert "on 19 rows" in cli("export", "alone", "--output", "small", "--int8", "--input", toy_files["test"])[1]


def test_options_that_would_do_nothing_are_refused(cli, trained):
    assert "--label is for reading a file" in cli("export", trained.path, "--output", "onnx", "--label", "y")[2]
    assert "--text-pair is for reading a file" in cli("predict", trained.path, "good", "--text-pair", "bad")[2]
    assert cli("export", trained.path, "--output", "onnx")[0] == 0
    assert "precision was fixed when it was made" in cli("predict", "onnx", "good", "--precision", "32")[2]
    assert "head built in" in cli("predict", "onnx", "good", "--head", "toys.TwoLayerHead")[2]


@pytest.mark.parametrize("kind", ["roberta", "distilbert"])
def test_other_architectures_export(cli, train, model_folder, kind):
    run = train(f"model.name={model_folder(kind)}", "head=bce")
    assert cli("export", run.path, "--output", "onnx")[0] == 0
    assert bertune.load("onnx").predict(TEXTS) == rounded(bertune.load(run).predict(TEXTS), 4)


def test_no_file_beside_an_export_is_lost_even_with_force(cli, trained, toy_files):
    export = ["export", trained.path, "--output", "onnx"]
    assert cli(*export)[0] == 0
    assert cli("predict", "onnx", "--input", toy_files["test"], "--output", "onnx/answers.csv")[0] == 0
    for options in ([], ["--force"]):
        status, _, err = cli(*export, *options)
        assert (status, "answers.csv" in err, Path("onnx/answers.csv").exists()) == (1, True, True)
    Path("onnx/answers.csv").unlink()
    Path("onnx/tokenizer.json").write_text("{}")
    assert (cli(*export)[0], cli(*export, "--force")[0]) == (1, 0)
