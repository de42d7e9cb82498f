"""What runs, sweeps and reports may replace or delete, and what a killed process leaves."""

import csv
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import bertune
from bertune import UserError
from bertune.core.overwriting import CHECKSUMS_FOLDER, check_replaceable, remove_if_ours, writing
from bertune.core.storage import replacing
from bertune.runs import Run
from sweeps.test_sweeps import once, summary, sweep  # noqa: F401
from toys import on
from training.test_resume import interrupted

# ruff: noqa: F811
NOTES = "what I found out\n"


def write(path, text=NOTES):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def append(path):
    return write(path, Path(path).read_text() + NOTES)


def forget_checksums(folder):
    """As bertune 0.1 left its folders."""
    for records in list(Path(folder).rglob(CHECKSUMS_FOLDER)):
        shutil.rmtree(records)


@pytest.mark.quick
@pytest.mark.parametrize("change", [lambda out: append(out / "a"), lambda out: write(out / "sub" / "b")])
def test_a_folder_is_replaced_only_while_all_its_files_are_as_written(tmp_path, change):
    for text in ("one", "two"):
        with writing(tmp_path / "out") as draft:
            write(draft / "a", text)
        write(tmp_path / "out" / ".DS_Store")
    changed = change(tmp_path / "out")
    with pytest.raises(UserError, match=f"{changed}.*--force"):
        check_replaceable(tmp_path / "out")
    with writing(tmp_path / "out", force=True) as draft:
        write(draft / "a", "three")
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "a"]


@pytest.mark.quick
def test_an_edit_made_while_the_new_file_is_written_survives(tmp_path):
    with pytest.raises(UserError), writing(tmp_path / "out") as draft:
        write(draft, "new")
        write(tmp_path / "out")
    assert [path.read_text() for path in tmp_path.iterdir()] == [NOTES]


def test_only_a_dead_processs_draft_is_cleared_away(tmp_path):
    script = "import sys, pathlib, bertune.core.storage as s\nwith s.replacing(pathlib.Path(sys.argv[1])) as draft:"
    script += "\n draft.write_text('half'); print(flush=True); input()"
    mine = {write(tmp_path / name) for name in (".thesis.partial", ".thesis.7.partial", ".b.former", ".c.former")}

    def leftovers():
        with replacing(tmp_path / "b") as draft:
            write(draft)
        return set(tmp_path.iterdir()) - mine - {tmp_path / "b"}

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "a"], **pipes) as process:
        process.stdout.readline()
        assert len(leftovers()) == 1
        process.kill()
    assert not leftovers() and all(path.exists() for path in mine)


@pytest.mark.parametrize("name", ["report.html", "analysis.json", "logs", "logs/version_0/metrics.csv"])
def test_a_run_refuses_a_users_file_before_training(cli, toy_overrides, name):
    file = write(f"run/{name}")
    status, out, err = cli("train", *toy_overrides, "hydra.run.dir=run")
    assert (status, "Schedule" in out, file.read_text(), Run(Path("run")).exists) == (1, False, NOTES, False)
    assert ("--force" in err) == ("logs" not in name)
    assert cli("train", "--force", *toy_overrides, "hydra.run.dir=run")[0] == ("logs" in name)


@pytest.mark.parametrize(
    ("command", "name"),
    [("train", "summary.csv"), ("train", "report.html"), ("train", "multirun.yaml"), ("tune", "study.sqlite3")],
)
def test_a_sweep_refuses_a_users_file_before_training(sweep, command, name):
    arguments = {"train": ["train", "-m"], "tune": ["tune", "search.trials=1"]}[command]
    file = write(f"sweep/{name}")
    status, out, err = sweep(command=arguments)
    assert (status, "Job" in out, name in err, file.read_text()) == (1, False, True, NOTES)
    assert sweep(command=[*arguments, "--force"])[0] == 0
    assert file.read_bytes() != NOTES.encode()


@pytest.mark.parametrize(
    ("command", "data"),
    [
        (["train", "-m"], "data.train=sweep/summary.csv"),
        (["train", "-m"], "data.test=null,link.csv"),
        (["tune", "search.trials=1"], "data.train=sweep/summary.csv"),
    ],
)
def test_a_sweep_never_replaces_its_own_data(sweep, toy_files, command, data):
    file = write("sweep/summary.csv", rows := toy_files["train"].read_text())
    Path("link.csv").symlink_to(file)
    status, _, err = sweep(data, command=[*command, "--force"])
    assert (status, "data to be read" in err, file.read_text()) == (1, True, rows)
    assert (sweep()[0], file.read_text()) == (1, rows)  # nor has --force marked it as bertune's


def test_a_run_never_replaces_its_own_data(cli, toy_overrides):
    file = write("run/analysis.json", rows := '[{"text": "good", "label": "positive"}]')
    status, _, err = cli("train", "--force", *toy_overrides, f"data.test={file}", "hydra.run.dir=run")
    assert (status, "data to be read" in err, file.read_text()) == (1, True, rows)


def test_predict_never_writes_a_runs_or_a_sweeps_own_files(sweep, cli):
    def contents():
        return {file: file.read_bytes() for file in Path("sweep").rglob("*") if file.is_file()}

    assert sweep("seed=1,2")[0] == 0
    before = contents()
    Path("link").symlink_to("sweep")
    tests = [f"{job}/predictions/test.jsonl" for job in "01"]  # only the winner has one yet
    for name in [
        "summary.csv",
        "0/predictions/validation.jsonl",
        *tests,
        "0/logs/version_0/metrics.csv",
        "0/model/a.csv",
    ]:
        for force in ([], ["--force"]):
            status, _, err = cli("predict", "sweep/0", "good", "--output", f"link/{name}", *force)
            assert (status, "own files" in err) == (1, True)
    assert contents() == before
    for name in ("sweep/0/summary.csv", "sweep/0/predictions/mine.jsonl", "predictions/test.jsonl"):
        assert cli("predict", "sweep/0", "good", "--output", name)[0] == 0


def test_tune_adds_no_tables_to_a_users_database(sweep):
    Path("sweep").mkdir()
    with closing(sqlite3.connect("sweep/study.sqlite3")) as database:
        database.execute("CREATE TABLE patients (name)")
    before = Path("sweep/study.sqlite3").read_bytes()
    assert (sweep(command=["tune"])[0], Path("sweep/study.sqlite3").read_bytes()) == (1, before)


@pytest.mark.parametrize("older", [False, True])
def test_a_moved_sweep_goes_on_and_keeps_every_edit(sweep, monkeypatch, tmp_path, older):
    settings = ["monitor=loss", "trainer.max_epochs=3"]
    write("first/3/notes.txt")
    assert sweep("optim.lr=1e-9,2e-9,3e-9,4e-9", *settings, folder="first")[0] == 0
    shutil.move("first", "sweep")
    monkeypatch.setenv("BERTUNE_CACHE", str(tmp_path / "another machine"))
    if older:
        forget_checksums("sweep")
    edits = [append("sweep/0/model/README.md"), write("sweep/1/model/model.onnx"), Path("sweep/3/notes.txt")]
    os.utime(edits[0], (later := Path("sweep/0/result.json").stat().st_mtime + 60, later))

    shutil.copy("sweep/summary.csv", "unedited.csv")
    with Path("unedited.csv").open(newline="") as old, Path("sweep/summary.csv").open("w", newline="") as new:
        csv.writer(new).writerows([*row, "my remark"] for row in csv.reader(old))
    status, out, err = sweep("optim.lr=3e-3", *settings, "keep_best=1")
    assert (status, "Job" in out, "summary.csv" in err) == (1, False, True)

    shutil.move("unedited.csv", "sweep/summary.csv")
    status, _, err = sweep("optim.lr=3e-3", *settings, "keep_best=1")
    assert (status, len(summary()), err.count("left as it is")) == (0, 5, 2)
    assert all(file.read_text().endswith(NOTES) for file in edits)
    assert {path.parts[1] for path in Path("sweep").glob("*/model")} == {"0", "1", summary()[0]["job"]}


def test_an_older_summary_is_known_though_a_job_has_finished_since(sweep, cli):
    settings = ["data.batch_size=16,8", *once("SIGTERM", step=11)]
    assert (sweep(*settings)[0], sweep("data.batch_size=16", *settings[1:])[0]) == (143, 0)
    assert [row["status"] for row in summary()] == ["finished", "interrupted"]
    assert cli("resume", "sweep/1", "--callback", "toys.SignalOnce")[0] == 0
    forget_checksums("sweep")
    assert (sweep(*settings)[0], [row["status"] for row in summary()]) == (0, ["finished", "finished"])


def test_a_card_that_was_edited_is_not_rewritten_when_its_job_wins(sweep):
    assert sweep()[0] == 0
    Path("sweep/0/predictions/test.jsonl").unlink()  # as if another job had won
    card, page = append("sweep/0/model/README.md"), append("sweep/0/report.html")
    status, _, err = sweep()
    assert (status, err.count("left as it is"), Path("sweep/0/predictions/test.jsonl").exists()) == (0, 2, True)
    assert card.read_text().endswith(NOTES) and page.read_text().endswith(NOTES)


@pytest.mark.parametrize("name", ["model/notes.txt", "predictions/validation.jsonl", "analysis.json", "report.html"])
def test_resume_refuses_to_lose_an_edit(train, cli, tmp_path, name):
    run = interrupted(train, tmp_path / "run", hook="validation_end", occurrence=1)
    file, own_checkpoint = write(run.path / name), write(run.checkpoint.with_name("mine.ckpt"))
    status, out, err = cli("resume", run.path)
    assert (status, "Schedule" in out, name in err, file.read_text()) == (1, False, True, NOTES)
    assert (cli("resume", run.path, "--force")[0], run.result["status"]) == (0, "finished")
    assert list(run.checkpoint.parent.iterdir()) == [own_checkpoint]


def test_a_model_that_is_edited_during_training_is_kept_under_another_name(train, tmp_path):
    def edit(trainer, _):
        if trainer.current_epoch == 1:
            write(tmp_path / "model" / "notes.txt")

    run = train("monitor=loss", "trainer.max_epochs=8", callbacks=[on(train_epoch_start=edit)], folder=tmp_path)
    assert run.result["best_step"] > 8
    assert (tmp_path / "model-edited-1" / "notes.txt").read_text() == NOTES


def test_report_refuses_an_edited_page_and_replaces_an_older_bertunes(trained, cli):
    shutil.copytree(trained.path, "runs/a")
    page = write("runs/a/report.html", Path("runs/a/report.html").read_text().replace("<h1>", "<h1>Draft: "))
    for arguments in (["runs/a"], ["runs", "--no-texts"]):
        assert (cli("report", *arguments)[0], "Draft: " in page.read_text()) == (1, True)
    assert (cli("report", "runs/a", "--force")[0], "Draft: " in page.read_text()) == (0, False)
    forget_checksums("runs")
    assert cli("report", "runs/a")[0] == 0


def test_a_run_whose_process_is_gone_is_shown_as_killed(train, cli, tmp_path, capsys):
    def copy_as_a_kill_leaves_it(trainer, _):
        if trainer.current_epoch == 1:
            assert Run(tmp_path / "live").result["status"] == "running"
            shutil.copytree(tmp_path / "live", "runs/dead")

    train(callbacks=[on(train_epoch_start=copy_as_a_kill_leaves_it)], folder=tmp_path / "live")
    assert "unfinished" not in capsys.readouterr().err
    for folder in ("runs/dead", "runs"):
        assert (cli("report", folder)[0], "killed" in Path(folder, "report.html").read_text()) == (0, True)
    bertune.load("runs/dead/model")
    assert "status: killed" in capsys.readouterr().err
    train("model.name=runs/dead", "trainer.max_steps=1")
    assert capsys.readouterr().err.count("status: killed") == 1
    assert cli("predict", "runs/dead", "good")[2].count("bertune resume runs/dead") == 1
    assert cli("resume", "runs/dead")[0] == 0
    assert "unfinished" not in cli("predict", "runs/dead", "good")[2]


def test_a_model_is_not_deleted_with_an_export_inside_it(tmp_path):
    for folder in (tmp_path / "model", tmp_path / "model" / "onnx"):
        with writing(folder) as draft:
            write(draft / "weights")
    assert not remove_if_ours(tmp_path / "model")
    assert remove_if_ours(tmp_path / "model" / "onnx") and remove_if_ours(tmp_path / "model")
