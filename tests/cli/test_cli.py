"""The commands, their messages and their exit status."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from toys import toy_rows, write_csv


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.batch_sise=4", "no setting data.batch_sise. Did you mean data.batch_size?"),
        ("+data.max_lenght=4", "no setting data.max_lenght. Did you mean data.max_length?"),
        ("lr=1e-5", "Did you mean optim.lr?"),
        ("+head.hidden=3", "no setting head.hidden"),
        ("model=bert", "Choose from bert_base,"),
        ("optim.lr=fast", "optim.lr=fast is not allowed: it must be a number"),
        ("optim.lr=1e-5,2e-5", "Add -m"),
        ("data.batch_size=0", "data.batch_size=0 is not allowed"),
        ("data.truncation=middle", "one of head, tail, head_tail"),
        ("(1).csv", "Write key=value"),
        ("data.train=missing.csv", "missing.csv"),
        ("data.text=review", "review"),
        ("data=sst2", "add data=file"),
        ("data.max_length=201", "past this model's limit of 200"),
        ("data.max_length=2", "at least 3"),
        ("model.freeze=3", "more than the model's 2 layers"),
        ("model.name=./nowhere", "no such folder"),
        ("head._target_=toys.Missing", "Cannot build the head toys.Missing"),
        ("data.subset=emotion", "give only one"),
        ("search=default", "bertune tune"),
        ("monitor=speed", "one of accuracy,"),
        ("budget=20", "a time such as"),
        ("trainer.precision=bf16-true", "trainer.precision=bf16-true is not allowed"),
        ("trainer.accelerator=abacus", "abacus"),
        ("trainer.val_check_interval=99", "more batches than an epoch has"),
    ],
)
def test_a_mistake_gets_one_message_before_any_training(cli, toy_overrides, override, message):
    status, out, err = cli("train", *toy_overrides, override)
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert message in err
    assert not list(Path().glob("outputs/*"))


def test_impossible_pairings_are_refused(cli, toy_overrides, model_folder, tmp_path):
    three = write_csv(tmp_path / "three.csv", toy_rows(30, labels=("negative", "neutral", "positive")))
    assert "the data has 3. Use head=softmax" in cli("train", *toy_overrides, "head=bce", f"data.train={three}")[2]
    roberta = [*toy_overrides, f"model.name={model_folder('roberta')}"]
    assert "BERT models only" in cli("train", *roberta, "head.pooling=cls")[2]
    assert "limit of 199" in cli("train", *roberta, "data.max_length=200")[2]


def test_a_run_never_overwrites_another(cli, toy_overrides, trained):
    before = trained.result
    status, _, err = cli("train", *toy_overrides, f"hydra.run.dir={trained.path}")
    assert (status, trained.result) == (1, before)
    assert "never overwrites" in err


def test_predict_prints_json_lines(cli, trained):
    status, out, err = cli("predict", trained.path, "good great good", "--precision", "32", "bad dull bad")
    assert (status, err) == (0, "")
    assert [json.loads(line)["prediction"] for line in out.splitlines()] == ["positive", "negative"]


def test_predict_keeps_every_row_and_column_and_no_formula(cli, trained, tmp_path):
    rows = [("7", "good great good"), ("8", ""), ("-9", "=1+1 bad dull bad")]
    file = write_csv(tmp_path / "new.csv", rows, ("id", "text"))
    for name in ("out.jsonl", "out.csv"):
        assert cli("predict", trained.path, "--input", file, "--output", name)[0] == 0
    records = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [(record["id"], record["text"]) for record in records] == rows
    assert (records[0]["prediction"], records[2]["prediction"]) == ("positive", "negative")
    table = list(csv.reader(Path("out.csv").read_text().splitlines()))
    assert table[0] == ["id", "text", "prediction", "probabilities"]
    assert table[3][:3] == ["-9", "'=1+1 bad dull bad", "negative"]
    assert "is the input file" in cli("predict", trained.path, "--input", file, "--output", file)[2]


def test_evaluate_reads_names_or_their_indices(cli, trained, toy_files, tmp_path):
    status, out, err = cli("evaluate", trained.path, "--input", toy_files["test"], "--json")
    assert (status, "text from 'text', label from 'label'" in err) == (0, True)
    assert json.loads(out) == pytest.approx(trained.result["metrics"]["test"] | {"rows": 19}, abs=1e-5)

    numbered = write_csv(tmp_path / "numbered.csv", [(text, int(y == "positive")) for text, y in toy_rows(19, seed=19)])
    _, again, err = cli("evaluate", trained.path, "--input", numbered, "--json")
    assert again == out
    assert "0 as negative, 1 as positive" in err
    assert "majority class" in cli("evaluate", trained.path, "--input", numbered)[1]


def test_evaluate_and_predict_read_the_columns_that_training_did(cli, train, tmp_path):
    flip = {"negative": "positive", "positive": "negative"}
    rows = [(f"the plot {number}", flip[label], text, label) for number, (text, label) in enumerate(toy_rows(64))]
    file = write_csv(tmp_path / "wide.csv", rows, ("text", "label", "title", "mood"))
    files = [f"data.train={file}", f"data.validation={file}", "data.test=null"]
    run = train(*files, "data.text=title", "data.label=mood", "trainer.max_epochs=10")
    assert json.loads(cli("evaluate", run.path, "--input", file, "--json")[1])["accuracy"] == 1
    records = map(json.loads, cli("predict", run.path, "--input", file)[1].splitlines())
    assert [record["prediction"] for record in records] == [row[3] for row in rows]


def test_a_head_alone_gets_a_higher_rate_unless_one_is_given(cli, toy_overrides):
    common = [override for override in toy_overrides if not override.startswith("optim.lr")]
    assert "rate 0.001" in cli("train", *common, "model.freeze=all")[1]
    assert "rate 2e-05" in cli("train", *common, "model.freeze=all", "optim.lr=2e-5")[1]


def test_a_source_needs_its_kind(cli):
    assert "add data=file" in cli("train", "data.source=someone/reviews")[2]


def test_check_describes_a_file(cli, tmp_path):
    rows = [
        ("good film", "Yes"),
        ("Good  film", "no"),
        ("", "no"),
        ("bad", ""),
        ("a dull plot", "no"),
        ("a dull plot", "NO"),
    ]
    file = write_csv(tmp_path / "reviews.csv", rows, ("Review", "Label"))
    report = json.loads(cli("check", file, "--json")[1])
    assert (report["rows"], report["text"], report["label"]) == (6, "Review", "Label")
    assert report["labels"] == {"no": 4, "Yes": 1}
    assert report["left_out"] == {"blank_text": [4], "blank_label": [5]}
    assert (report["duplicates"], report["conflicts"], report["words"]["max"]) == (2, [[2, 3]], 3)
    assert "1 with a blank text (row 4)" in cli("check", file)[1]


def test_help_and_check_import_no_torch(toy_files):
    script = "from bertune.cli.main import main; main()"
    for arguments in (["--help"], ["train", "--help"], ["check", toy_files["train"]]):
        done = subprocess.run([sys.executable, "-X", "importtime", "-c", script, *arguments], capture_output=True)
        assert b" pydantic" not in done.stderr or arguments[0] == "train"
        assert (done.returncode, b" bertune.errors" in done.stderr, b" torch" in done.stderr) == (0, True, False)


@pytest.mark.parametrize("label", ["null", "target"])
def test_a_test_file_without_the_label_column_is_not_scored_against_another(train, tmp_path, label):
    rows = [(n % 2, text, int(y == "positive")) for n, (text, y) in enumerate(toy_rows(40))]
    file = write_csv(tmp_path / "train.csv", rows, ("verified", "text", "target"))
    test = write_csv(tmp_path / "test.csv", [row[:2] for row in rows], ("verified", "text"))
    run = train(f"data.train={file}", "data.validation=null", f"data.test={test}", f"data.label={label}")
    assert (list(run.result["metrics"]), len(run.predictions("test"))) == (["validation"], 40)


def test_a_clean_prediction_prints_nothing_beside_its_answer(trained):
    command = [sys.executable, "-c", "from bertune.cli.main import main; main()", "predict", trained.path, "good"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""


@pytest.mark.quick
def test_a_command_leaves_the_import_path_as_it_was(cli):
    before = list(sys.path)
    assert (cli("report", "nowhere")[0], sys.path) == (1, before)
