"""Using a model: odd inputs, long texts, calibration, explanations, tokens, vectors and stock models."""

import io
import json
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from openpyxl.utils.escape import unescape
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.metrics import log_loss

import bertune
from bertune.inference import engine, predictor
from bertune.tasks.probabilities import fit_temperature
from inference.test_saved_model import stock_probabilities
from toys import json_lines, rounded, toy_rows, write_csv, write_json_lines


@pytest.mark.parametrize(
    "text", ["", " ", "😀🎬", "a\ud83d", "good " * 1_000_000, "x" * 5_000_000], ids=lambda text: ascii(text[:4])
)
def test_an_odd_text_gets_an_answer(trained, text):
    (record,) = bertune.load(trained).predict([text])
    assert (record["text"], sum(record["probabilities"].values())) == (text, pytest.approx(1))


def test_standard_input_may_be_lines_a_table_or_empty(cli, trained, monkeypatch):
    def piped(content):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return cli("predict", trained.path)

    for content in (b"good, great good\nbad dull bad\n", b'id,text\n1,"good, great good"\n2,bad dull bad\n'):
        records = json_lines(piped(content)[1])
        assert [(one["text"], one["prediction"]) for one in records] == [
            ("good, great good", "positive"),
            ("bad dull bad", "negative"),
        ]
    assert (
        "--delimiter none or"
        in piped(b"Bad, a dull film\nBad, the plot is dull\nGood, a great film\nGood, it is great\n")[2]
    )
    status, out, err = piped(b"")
    assert (status, out, "standard input" in err and "empty" in err) == (1, "", True)
    assert bertune.load(trained).predict([]) == []


@pytest.mark.quick
def test_a_file_streams_in_order_with_its_types_and_appears_only_whole(cli, trained, monkeypatch):
    monkeypatch.setattr(predictor, "CHUNK_ROWS", 7)
    texts = [text for text, _ in toy_rows(30)]
    pq.write_table(table := pa.table({"n": pa.array(range(30), pa.int16()), "text": texts}), "in.parquet")
    assert cli("predict", trained.path, "--input", "in.parquet", "--output", "out.parquet")[0] == 0
    written = pq.read_table("out.parquet")
    assert written.select(["n", "text"]) == table
    assert written.drop("n").to_pylist() == rounded([bertune.load(trained).predict(text)[0] for text in texts[:30]])

    calls, answers = iter([True, False]), predictor.Scoring.answers
    monkeypatch.setattr(predictor.Scoring, "answers", lambda *given: answers(*given) if next(calls) else sys.exit(9))
    assert cli("predict", trained.path, "--input", "in.parquet", "--output", "half.csv")[0] == 9
    assert sorted(file.name for file in Path().iterdir()) == ["in.parquet", "out.parquet"]


def test_a_workbook_keeps_text_as_text_and_says_how_sure_the_model_is(cli, trained):
    texts = ["=1+1 bad dull", "#N/A", "good \x07 _x0041_ café\nat last"]
    file = write_json_lines(Path("in.jsonl"), [{"id": 10**17 + 1, "n": 2, "text": text} for text in texts])
    assert cli("predict", trained.path, "--input", file, "--output", "out.xlsx")[0] == 0
    header, *rows = openpyxl.load_workbook("out.xlsx").active
    assert [cell.value for cell in header] == ["id", "n", "text", "prediction", "probabilities", "confidence"]
    for row, answer in zip(rows, bertune.load(trained).predict(texts), strict=True):
        assert [cell.data_type for cell in row] == list("snsssn")
        assert (row[0].value, row[3].value) == (str(10**17 + 1), answer["prediction"])
        assert row[5].value == pytest.approx(max(answer["probabilities"].values()))
    strings = ElementTree.fromstring(zipfile.ZipFile("out.xlsx").read("xl/worksheets/sheet1.xml")).itertext()
    assert set(texts) <= set(map(unescape, strings))
    assert "past Excel's" in cli("predict", trained.path, "good " * 7000, "--output", "long.xlsx")[2]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx", "parquet"])
def test_only_earlier_predictions_are_replaced(cli, trained, suffix):
    output = Path(f"out.{suffix}")
    for outcome in ("Saved", "Replaced"):
        assert outcome in cli("predict", trained.path, "good, great", "--output", output)[2]
    before = write_csv(output, toy_rows(5)).read_bytes()
    assert "--force" in cli("predict", trained.path, "good", "--output", output)[2]
    assert output.read_bytes() == before


def test_json_rows_come_out_as_they_went_in(cli, trained, monkeypatch):
    rows = [{"id": 1, "text": "good \ud83d", "meta": {"a": 1}}, {"id": "b2", "text": "bad", "meta": {"b": 2.0}, "n": 3}]
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(write_json_lines(Path("in.jsonl"), rows).read_bytes()))
    )
    for source in (["--input", "in.jsonl"], []):
        records = json_lines(cli("predict", trained.path, *source)[1])
        assert [dict(list(record.items())[:-2]) for record in records] == rows


def test_sigterm_leaves_no_half_written_file(trained, tmp_path):
    file = write_csv(tmp_path / "in.csv", toy_rows(100) * 2000)
    command = [Path(sys.executable).with_name("bertune"), "predict", trained.path, "--input", file, "--output", "a.csv"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while not any(tmp_path.glob(".*.partial")) and process.poll() is None:
            time.sleep(0.02)
        process.terminate()
    assert (process.returncode, list(tmp_path.iterdir())) == (143, [file])


def test_prediction_imports_neither_lightning_nor_hydra(trained, toy_files):
    script = "import sys; from bertune.cli.main import main; main(); assert not {'lightning', 'hydra'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", script, "evaluate", trained.path, "--input", toy_files["test"]], check=True)


def test_by_default_predict_gives_what_the_run_scored_in_half_precision_too(train, monkeypatch):
    monkeypatch.setattr(engine, "SMALL_JOB_FLOPS", 0)
    run = train("trainer.precision=auto", "data.max_length=10")
    for split in ("validation", "test"):
        stored = run.predictions(split)
        again = bertune.load(run).predict([record["text"] for record in stored])
        assert [one["probabilities"] for one in again] == rounded([one["probabilities"] for one in stored], 5)


@pytest.mark.quick
def test_windows_read_the_middle_that_truncation_drops(trained):
    text = "the film was bad " + "the plot " * 20 + "good great " * 60 + "the plot " * 20 + "dull bad"
    cut, whole = (bertune.load(trained, windows=windows).predict([text, "bad film"]) for windows in (False, True))
    assert (cut[0]["prediction"], whole[0]["prediction"]) == ("negative", "positive")
    assert cut[1] == rounded(whole[1])


def test_the_temperature_minimises_the_loss_unless_the_rows_cannot_tell():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(400, 3)) * 5
    targets = (logits / 2 + rng.gumbel(size=logits.shape)).argmax(1)
    best = minimize_scalar(lambda t: log_loss(targets, softmax(logits / t, 1)), bounds=(0.5, 8)).x
    assert fit_temperature(logits, targets) == pytest.approx(best, abs=0.01)
    assert fit_temperature(logits[:50], targets[:50]) == fit_temperature(logits, logits.argmax(1)) == 1


@pytest.mark.parametrize("head", ["softmax", "bce"])
def test_the_temperature_is_folded_into_the_stock_model(train, tmp_path, head):
    rows = [(text, "positive" if number % 3 == 0 else label) for number, (text, label) in enumerate(toy_rows(150))]
    settings = [f"head={head}", f"data.validation={write_csv(tmp_path / 'noisy.csv', rows)}", "trainer.max_epochs=10"]
    run, raw = (train(*settings, "trainer.check_val_every_n_epoch=10", f"calibrate={on}") for on in (True, False))
    assert run.result["temperature"] > raw.result["temperature"] == 1
    assert run.result["metrics"]["validation"]["loss"] < raw.result["metrics"]["validation"]["loss"]
    stored = run.predictions("validation")[:5]
    assert stock_probabilities(run, [one["text"] for one in stored]) == rounded(
        [one["probabilities"] for one in stored], 4
    )


def test_deleting_the_top_words_moves_the_prediction_more_than_deleting_random_ones(bert_tiny, tmp_path):
    run = bertune.train(["model=bert_tiny", "trainer.max_epochs=3", f"hydra.run.dir={tmp_path}"])
    model, rng, drops = bertune.load(run), np.random.default_rng(0), []
    for record in model.predict([one["text"] for one in run.predictions("validation")[:40]], explain=True):
        words, label = record["explanation"], record["prediction"]
        assert "".join(word["space"] + word["word"] for word in words) == record["text"]
        orders = np.argsort([-word["weight"] for word in words]), rng.permutation(len(words))
        texts = ["".join(w["space"] + w["word"] for n, w in enumerate(words) if n not in order[:2]) for order in orders]
        drops.append([record["probabilities"][label] - one["probabilities"][label] for one in model.predict(texts)])
    top, random = np.mean(drops, 0)
    assert top > max(3 * random, 0.1)


def test_inspect_shows_what_the_stock_tokenizer_gives(cli, bert_tiny):
    texts, tokenizer = ("Unaffable heroes, and more", "A pair"), transformers.AutoTokenizer.from_pretrained(bert_tiny)
    shown = json.loads(cli("inspect", *texts, "--model", bert_tiny, "--max-length", 9, "--json")[1])
    stock = tokenizer(*texts, truncation=True, max_length=9)
    assert [shown[key] for key in ("ids", "segment_ids", "attention_mask")] == list(stock.values())
    assert (shown["tokens"], shown["cut"]) == (stock.tokens(), [",", "and", "more"])
    assert "##ffa" in cli("inspect", texts[0], "--model", bert_tiny)[1]


@pytest.mark.quick
def test_embed_gives_the_stock_encoders_vectors(trained):
    texts, model = ["the film was good", "bad"], bertune.load(trained)
    stock = transformers.pipeline("feature-extraction", str(trained.model), device="cpu")(texts)
    for (expected,), tokens, cls in zip(stock, model.embed(texts, tokens=True), model.embed(texts), strict=True):
        np.testing.assert_allclose(tokens, expected, atol=1e-4)
        np.testing.assert_allclose(cls, expected[0], atol=1e-4)


@pytest.mark.parametrize("kind", ["distilbert", "electra"])
def test_a_stock_classifier_scores_as_in_the_pipeline(cli, model_folder, toy_files, kind):
    torch.manual_seed(0)
    names = {0: "POSITIVE", 1: "NEGATIVE"}
    transformers.AutoModelForSequenceClassification.from_pretrained(model_folder(kind), id2label=names).save_pretrained(
        "stock"
    )
    transformers.AutoTokenizer.from_pretrained(model_folder(kind)).save_pretrained("stock")
    texts, labels = zip(*toy_rows(19, seed=19), strict=True)
    stock = stock_probabilities(type("Stock", (), {"model": "stock"}), list(texts))
    (typed,) = stock_probabilities(type("Stock", (), {"model": "stock"}), ["good [SEP] bad"])
    assert bertune.load("stock").predict("good [SEP] bad")[0]["probabilities"] == rounded(typed, 5)
    assert [one["probabilities"] for one in bertune.load("stock").predict(texts)] == rounded(stock, 5)
    loss = -np.mean(np.log([one[label.upper()] for one, label in zip(stock, labels, strict=True)]))
    assert json.loads(cli("evaluate", "stock", "--input", toy_files["test"], "--json")[1])["loss"] == pytest.approx(
        loss, abs=1e-5
    )
    assert "has not been trained for a task" in cli("predict", model_folder(kind), "a film")[2]


def test_a_position_from_training_is_not_used_where_it_holds_no_text(cli, train, tmp_path):
    (file := tmp_path / "bare.tsv").write_text("".join(f"{text}\t{label}\n" for text, label in toy_rows(40)))
    run = train(f"data.train={file}", "trainer.max_steps=1")
    Path("new.tsv").write_text("".join(f"{n}\t{text}\n" for n, (text, _) in enumerate(toy_rows(9))))
    assert "text from '1'" in cli("predict", run.path, "--input", "new.tsv")[2]


def test_a_whole_table_is_not_taken_for_its_column_names(trained):
    with pytest.raises(bertune.UserError, match="not the whole table"):
        bertune.load(trained).predict({"text": ["good"]})
