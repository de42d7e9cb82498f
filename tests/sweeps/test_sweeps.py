"""Sweeps and searches, through the command."""

import csv
import gc
import json
import shlex
import shutil
import statistics
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from bertune.runs import Run
from bertune.runs.jobs import find_jobs
from bertune.runs.ranking import rank
from bertune.tasks import Classification
from bertune.tasks.metrics.evaluation import Evaluation
from tasks.test_scores import script_scores
from toys import same_weights, toy_rows, write_csv


@pytest.fixture
def sweep(cli, toy_overrides):
    def run(*overrides, command=("train", "-m"), folder="sweep"):
        keys = {override.partition("=")[0] for override in overrides}
        common = [override for override in toy_overrides if override.partition("=")[0] not in keys]
        return cli(*command, *common, *overrides, f"hydra.sweep.dir={folder}")

    return run


def summary(folder="sweep"):
    with Path(folder, "summary.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def once(name, step=3):
    return [f"+callbacks.once={{_target_:toys.SignalOnce,marker:{Path('marker').absolute()},name:{name},step:{step}}}"]


def test_seeds_are_grouped_and_only_the_winner_meets_the_test_split(sweep, cli):
    status, out, _ = sweep("optim.lr=1e-9,3e-3", "seed=1,0", "trainer.max_epochs=8", "keep_best=2")
    rows, runs = summary(), [Run(Path(f"sweep/{number}")) for number in range(4)]
    assert status == 0
    assert [(row["rank"], row["optim.lr"]) for row in rows] == [("1", "0.003")] * 2 + [("2", "1e-09")] * 2
    scores = [run.result["metrics"]["validation"]["accuracy"] for run in runs[2:]]
    assert [float(rows[0][key]) for key in ("mean", "spread")] == pytest.approx(
        [statistics.mean(scores), statistics.stdev(scores)], abs=1e-5
    )
    assert [bool(row["test_accuracy"]) for row in rows] == [True, False, False, False]
    assert [path.parts[1] for path in Path("sweep").glob("*/predictions/test.jsonl")] == [rows[0]["job"]]
    assert [run.model.exists() for run in runs] == [False, False, True, True]
    assert "beats every other setting" in out

    _, *repeat = shlex.split(out.rpartition("Repeat")[2].splitlines()[0])
    assert cli(*repeat, "hydra.run.dir=again")[0] == 0
    assert same_weights(Run(Path("again")), Run(Path("sweep", rows[0]["job"])))


def test_the_ranking_goes_by_each_jobs_best_validation(sweep, monkeypatch):
    script_scores(monkeypatch, [0.6, 0.7, 0.9, 0.5])
    sweep("head=softmax,bce")
    assert [(row["head"], row["mean"]) for row in summary()] == [("bce", "0.9"), ("softmax", "0.7")]


def test_collapsed_and_failed_jobs_are_flagged_and_stop_nothing(sweep):
    status, out, err = sweep("optim.lr=-1,3,3e-3", "trainer.max_epochs=6")
    assert (status, "1 of 3 jobs failed" in err, "predicts one class" in out) == (1, True, True)
    assert [(row["status"], row["remark"]) for row in summary()] == [
        ("finished", ""),
        ("finished", "predicts one class"),
        ("failed", ""),
    ]


def test_repeating_the_command_skips_finished_jobs_and_resumes_broken_ones(sweep, train):
    settings = ["monitor=loss", *once("SIGTERM", step=11)]
    status, _, err = sweep("data.batch_size=16,8", *settings)
    assert (status, "repeat the command with hydra.sweep.dir=sweep" in err) == (143, True)
    written = Path("sweep/0/model/model.safetensors").stat().st_mtime_ns

    status, out, _ = sweep("data.batch_size=4,16,8", *settings)  # and the jobs' numbers have shifted
    assert (status, out.count("Skipped"), len(summary())) == (0, 1, 3)
    assert Path("sweep/0/model/model.safetensors").stat().st_mtime_ns == written
    assert same_weights(Run(Path("sweep/1")), train("monitor=loss"))


def test_a_head_alone_at_its_own_rate_is_not_taken_for_one_at_the_default_rate(cli, toy_overrides):
    common = [override for override in toy_overrides if not override.startswith("optim.lr")]
    for rate in ([], ["optim.lr=5e-5"]):
        assert cli("train", "-m", *common, "model.freeze=all", *rate, "hydra.sweep.dir=sweep")[0] == 0
    assert sorted(Run(Path("sweep", row["job"])).result["config"]["optim"]["lr"] for row in summary()) == [5e-5, 1e-3]


def test_a_finished_job_is_not_skipped_once_its_data_has_changed(sweep, tmp_path):
    file = write_csv(tmp_path / "rows.csv", toy_rows(20))
    assert sweep(f"data.train={file}")[0] == 0
    write_csv(file, toy_rows(20, seed=1))
    assert "has changed since" in sweep(f"data.train={file}")[2]


@pytest.mark.parametrize(("gained", "lost", "tied"), [(12, 0, False), (40, 28, True)])
def test_the_bootstrap_is_paired(trained, tmp_path, gained, lost, tied):
    """The leader is right on 12 more of 1,000 rows in both cases, which an unpaired test could never tell."""
    task, rows = Classification(["a", "b"]), np.arange(1000)
    for name, wrong in enumerate([rows < 200, (rows >= lost) & (rows < 200 + gained)]):
        answer = {"prediction": "a", "probabilities": {"a": 0.9, "b": 0.1}}
        records = [answer | {"label": "b" if is_wrong else "a"} for is_wrong in wrong]
        run = Run(shutil.copytree(trained.path, tmp_path / str(name)))
        run.update(
            metrics={"validation": task.scorer.score(records)}, config=run.result["config"] | {"budget": f"{name + 1}m"}
        )
        run.analysis_file.write_text(json.dumps({"resamples": Evaluation(task, records).resample(["accuracy"])}))
    (comparable,) = rank(find_jobs(tmp_path)).tables
    assert (comparable.winner.name, comparable.groups[1].tied, "can't be told apart" in comparable.verdict) == (
        "0",
        tied,
        tied,
    )


def test_twenty_jobs_leak_neither_memory_nor_disk(sweep, monkeypatch):
    from bertune.sweeps import job as module

    alive, run_job = [], module.run_job

    def counting(*arguments):
        run_job(*arguments)
        objects = gc.get_objects()
        alive.append(
            (sum(type(one) in (torch.Tensor, torch.nn.Parameter) for one in objects), sys.getallocatedblocks())
        )

    monkeypatch.setattr(module, "run_job", counting)
    assert sweep("seed=range(20)", "trainer.max_steps=2")[0] == 0
    (tensors, blocks), (last_tensors, last_blocks) = alive[2], alive[-1]
    assert last_tensors <= tensors
    assert last_blocks < 1.03 * blocks  # Hydra keeps each job's config
    assert not list(Path("sweep").rglob("*.ckpt"))


def test_submitit_gives_the_same_summary_and_a_pre_empted_job_resumes(sweep, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    settings = ["head=softmax,bce", "monitor=loss", *once("SIGUSR2")]
    assert sweep(*settings, "hydra/launcher=submitit_local", folder="far")[0] == 0
    assert len(list(Path("far").glob("*/logs/version_1"))) >= 1
    assert sweep(*settings)[0] == 0
    assert [row | {"train_seconds": 0} for row in summary("far")] == [row | {"train_seconds": 0} for row in summary()]


def test_tune_prunes_weak_trials_and_resumes(sweep):
    import optuna

    def tune(trials):
        space = [
            "optim.lr=interval(1e-4,3e-3)",
            "optim.layer_decay=interval(0.5,1)",
            "monitor=loss",
            "trainer.max_epochs=4",
        ]
        return sweep(
            *space, "trainer.val_check_interval=1.0", f"search.trials={trials}", *once("SIGTERM"), command=["tune"]
        )

    assert tune(3)[0] == 143
    assert tune(3)[0] == 0
    assert len(summary()) == 3
    assert tune(8)[0] == 0
    rows, study = summary(), optuna.load_study(study_name="bertune", storage="sqlite:///sweep/study.sqlite3")
    assert len(rows) == 8
    assert float(rows[0]["validation_loss"]) == pytest.approx(-study.best_value)
    pruned = [row for row in rows if row["status"] == "pruned"]
    assert pruned and not any(Path("sweep", row["job"], "model").exists() for row in pruned)


def test_keep_best_spares_other_runs_and_always_leaves_a_model(sweep, train):
    other = train("optim.lr=1e-9", folder=Path("sweep/other").absolute())
    for seeds in ("1", "1,2"):
        assert sweep("optim.lr=1e-3,3e-3", f"seed={seeds}", "keep_best=1", "monitor=loss")[0] == 0
        (kept,) = [row for row in summary() if Path("sweep", row["job"], "model").exists()]
        assert (kept["rank"], bool(kept["test_loss"]), other.model.exists()) == ("1", True, True)


def test_tune_recovers_from_failures_takes_whole_numbers_and_repeats_no_trial(sweep):
    space = ["data.train=late.csv", "optim.layer_decay=1", "data.batch_size=interval(15,16)", "trainer.max_epochs=1"]
    assert sweep(*space, command=["tune"])[0] == 1
    write_csv(Path("late.csv"), toy_rows(64))
    status, out, _ = sweep(*space, command=["tune"])
    assert (status, out.count("Schedule"), sorted(row["data.batch_size"] for row in summary())) == (0, 2, ["15", "16"])


@pytest.mark.parametrize("command", [["train", "-m"], ["tune", "search.trials=1"]])
def test_only_a_head_class_that_the_command_names_is_imported_to_score_the_winner(sweep, command):
    Path("own_heads.py").write_text("from toys import TwoLayerHead as First, TwoLayerHead as Second")
    assert sweep("head._target_=own_heads.First,own_heads.Second", command=command)[0] == 0
    assert summary()[0]["test_accuracy"]

    winner = Run(Path("sweep", summary()[0]["job"]))
    winner.predictions_file("test").unlink()
    stored = winner.result["config"]
    winner.update(config=stored | {"head": stored["head"] | {"_target_": "own_heads.Other"}})
    err = sweep("head._target_=own_heads.First,own_heads.Second", command=command)[2]
    assert "does not name its head class, own_heads.Other" in err
