"""What may be added to a sweep's folder, and which choices a later command must remember."""

import json
import shutil
from pathlib import Path

import optuna
import pytest

from bertune.runs import Run
from bertune.runs.folder import exclusive
from sweeps.test_sweeps import summary, sweep  # noqa: F401
from toys import toy_rows, write_csv
from training.test_clusters import slurm

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["optim.lr=1e-3"], ["optim.lr=2e-3,3e-3"]),
        (["data.limit_train=20", "seed=1"], ["data.limit_train=20", "seed=2"]),
        (["data.train=./rows.csv"], ["data.limit_eval=9"]),
    ],
)
def test_no_job_is_added_once_the_data_has_changed(sweep, first, second):
    write_csv(Path("rows.csv"), toy_rows(40))
    assert sweep("data.train=rows.csv", *first)[0] == 0
    before = Path("sweep/summary.csv").read_bytes()
    write_csv(Path("rows.csv"), toy_rows(40, seed=1))
    status, out, err = sweep("data.train=rows.csv", *second, "keep_best=1")
    assert (status, "Schedule" in out, err.count("has changed since job 0")) == (1, False, 1)
    assert (Path("sweep/summary.csv").read_bytes(), len(list(Path("sweep").glob("[0-9]*")))) == (before, 1)
    write_csv(Path("rows.csv"), toy_rows(40))
    assert sweep("data.train=rows.csv", *second)[0] == 0


def as_an_older_bertune_stored_it(run):
    result = run.result
    for section, key in [("model", "revision"), ("data", "revision")]:
        del result["config"][section][key]
    run.update(config=result["config"], sweep=result["sweep"] | {"key": "0" * 16})


def test_a_search_goes_on_after_an_upgrade_but_not_on_other_data(sweep):
    def tune(trials):
        return sweep("data.train=rows.csv", f"search.trials={trials}", command=["tune"])

    write_csv(Path("rows.csv"), toy_rows(64))
    assert tune(1)[0] == 0
    study = optuna.load_study(study_name="bertune", storage="sqlite:///sweep/study.sqlite3")
    values, end = json.JSONDecoder().raw_decode(signature := study.user_attrs["search"])
    del values["model"]["revision"]
    study.set_user_attr("search", json.dumps(values) + signature[end:])
    write_csv(Path("rows.csv"), toy_rows(65))
    status, _, err = tune(2)
    assert (status, "has changed since job 0" in err) == (1, True)
    write_csv(Path("rows.csv"), toy_rows(64))
    assert (tune(2)[0], len(summary())) == (0, 2)


def test_finished_jobs_are_known_after_an_upgrade_and_a_move(sweep, toy_files, monkeypatch):
    settings = [f"data.{name}={shutil.copy(file, file.name)}" for name, file in toy_files.items()]
    assert sweep(*settings, "optim.lr=1e-9,3e-3", "seed=1")[0] == 0
    for job in "01":
        as_an_older_bertune_stored_it(Run(Path("sweep", job)))
    monkeypatch.chdir(shutil.move(Path.cwd(), Path.cwd().with_name("moved")))
    for file in Path("sweep").glob("*/predictions/test.jsonl"):
        file.unlink()

    status, out, err = sweep(*settings, "optim.lr=1e-9,3e-3", "seed=1")
    assert (status, out.count("Skipped"), "no test score" in err) == (0, 2, False)
    status, out, _ = sweep(*settings, "optim.lr=1e-9,3e-3", "seed=1,2")
    assert (status, out.count("Skipped"), [row["rank"] for row in summary()]) == (0, 2, ["1", "1", "2", "2"])


def test_keep_best_leaves_a_model_of_each_training_set(sweep):
    for name, seed in [("a", 1), ("b", 2)]:
        Path(name).mkdir()
        write_csv(Path(name, "rows.csv"), toy_rows(32, seed))
    assert sweep("data.train=a/rows.csv,b/rows.csv", "seed=1,2", "keep_best=1")[0] == 0
    kept = [row["data.train"] for row in summary() if Path("sweep", row["job"], "model").exists()]
    assert sorted(kept) == ["a/rows.csv", "b/rows.csv"]


@pytest.mark.parametrize("command", [["train", "-m"], ["tune"]])
def test_a_second_sweep_in_the_folder_is_refused_at_once(sweep, command):
    with exclusive(Path("sweep")):
        status, _, err = sweep(command=command)
    assert (status, "Another process" in err, [path.name for path in Path("sweep").iterdir()]) == (1, True, [".lock"])


def test_the_winner_is_scored_through_the_launcher(sweep, monkeypatch):
    monkeypatch.setattr("bertune.training.fit.score_on_test", lambda *_: pytest.fail("scored in this process"))
    assert sweep("hydra/launcher=submitit_local")[0] == 0
    assert summary()[0]["test_accuracy"]
    assert sorted(path.name for path in Path("sweep").glob("[!.]*/")) == ["0"]


def pages(folder):
    return "".join(file.read_text() for name in ("report.html", "summary.csv") for file in Path(folder).rglob(name))


def test_texts_stay_out_of_a_sweeps_reports(sweep, cli):
    """The second job fails with a message that quotes a label, and the first has mistakes to show."""
    write_csv(Path("odd.csv"), [*toy_rows(8), ("good", "confidential")])
    settings = ["optim.lr=1e-9", "data.test=null,odd.csv"]
    assert sweep(*settings, folder="open")[0] == 1
    assert "confidential" in pages("open") and 'id="mistakes"' in pages("open")

    sweep(*settings, "report_texts=false", folder="all/private")
    assert cli("report", "open", "--no-texts")[0] == 0
    Path("open/summary.csv").unlink()
    for folder in ("all", "all/private", "all/private/0", "all/private/1", "open", "open/0", "open/1"):
        for page in Path("all").rglob("report.html"):  # the runs' own records must be enough
            page.unlink()
        assert cli("report", folder)[0] == 0
        assert "confidential" not in pages(".") and 'id="mistakes"' not in pages(".")
    sweep(*settings, "seed=3", folder="open")
    assert "confidential" not in pages("open") and 'id="mistakes"' not in pages("open")
    assert (cli("report", "open/0", "--texts")[0], 'id="mistakes"' in pages("open")) == (0, True)


def test_a_trial_on_one_batch_is_not_taken_for_the_job_on_all_of_them(sweep):
    assert sweep("trainer.limit_train_batches=1")[0] == 0
    status, out, _ = sweep()
    assert (status, "Skipped" in out, sorted(row["rank"] for row in summary())) == (0, False, ["1", "2"])


@pytest.mark.parametrize("command", [["train", "-m"], ["tune"]])
@pytest.mark.parametrize(
    "variables", [slurm(per_node=2), {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}]
)
def test_a_sweep_that_is_started_once_for_each_rank_is_refused(sweep, monkeypatch, command, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("bertune.training.fit.fit", lambda *_, **__: pytest.fail("it would wait for the other rank"))
    status, _, err = sweep(command=command)
    assert (status, "must be started once" in err, Path("sweep").exists()) == (1, True, False)


def test_a_job_keeps_the_folder_that_hydra_logs_in(sweep):
    Path("sweep/0").mkdir(parents=True)
    Path("sweep/0/bertune.log").touch()
    assert (sweep()[0], summary()[0]["job"]) == (0, "0")
