"""Stopping a run anywhere and continuing it."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

from bertune import UserError
from bertune.cli.main import main
from bertune.errors import Interrupted
from bertune.runs import Run
from toys import on, same_weights, signal_at, toy_rows, write_csv

RECORDED = ("metrics", "best_step", "train_steps", "train_examples")


def assert_same_run(run, unbroken):
    assert run.result["status"] == "finished"
    assert same_weights(run, unbroken)
    assert [run.result[key] for key in RECORDED] == [unbroken.result[key] for key in RECORDED]
    for ours, expected in zip(run.result["history"], unbroken.result["history"], strict=True):
        assert (ours["step"], ours["metrics"]) == (expected["step"], expected["metrics"])
        assert ours["train_loss"] == pytest.approx(expected["train_loss"], rel=1e-5)
    assert not run.checkpoint.parent.exists()
    assert not list(run.path.rglob("*.partial"))


def interrupted(train, folder, *overrides, hook="train_batch_end", occurrence=3):
    with pytest.raises(Interrupted):
        train(*overrides, callbacks=[signal_at(hook, occurrence)], folder=folder)
    assert Run(folder).result["status"] == "interrupted"
    return Run(folder)


@pytest.mark.parametrize(
    ("overrides", "points"),
    [
        ([], [1, 7, 8, 9, 15, 16]),
        (["trainer.accumulate_grad_batches=3", "trainer.val_check_interval=4"], [2, 3, 4, 8, 12]),
        (["trainer.max_steps=11", "trainer.check_val_every_n_epoch=3", "head.pooling=cls"], [8, 10, 11]),
    ],
)
def test_stopped_after_any_batch_it_resumes_to_the_same_weights(train, tmp_path, overrides, points):
    overrides = ["monitor=loss", *overrides]
    unbroken = train(*overrides)
    for point in points:
        run = interrupted(train, tmp_path / str(point), *overrides, occurrence=point)
        main(["resume", str(run.path)])
        assert_same_run(run, unbroken)


@pytest.mark.parametrize("occurrence", [1, 2])
def test_stopped_just_after_a_validation_it_resumes_to_the_same_weights(train, tmp_path, occurrence):
    run = interrupted(train, tmp_path, "monitor=loss", hook="validation_end", occurrence=occurrence)
    main(["resume", str(run.path)])
    assert_same_run(run, train("monitor=loss"))


def test_stopped_at_every_batch_in_turn_it_still_gets_there(train, tmp_path, monkeypatch):
    from bertune.cli import resume

    run = interrupted(train, tmp_path, "monitor=loss", "data.batch_size=16", occurrence=1)
    monkeypatch.setattr(resume, "build_callbacks", lambda _: [signal_at("train_batch_end", 1)])
    for _ in range(7):
        with pytest.raises(SystemExit, match="143"):
            main(["resume", str(run.path)])
    main(["resume", str(run.path)])
    assert_same_run(run, train("monitor=loss", "data.batch_size=16"))


def test_real_processes_are_killed_and_resumed(train, toy_overrides, tmp_path):
    """One run meets SIGKILL twice, then Ctrl-C, then SIGTERM, each soon after a new checkpoint."""
    overrides = ["trainer.max_epochs=40", "trainer.check_val_every_n_epoch=4", "monitor=loss", "checkpoint.every=0.05s"]
    run, arguments = Run(tmp_path / "run"), ["train", *toy_overrides, *overrides, f"hydra.run.dir={tmp_path / 'run'}"]

    def written():
        return run.checkpoint.stat().st_mtime_ns if run.checkpoint.exists() else None

    for number, status, delay in [(9, -9, 0), (9, -9, 0.13), (signal.SIGINT, 130, 0), (signal.SIGTERM, 143, 0.02)]:
        before = written()
        command = [sys.executable, "-c", "from bertune.cli.main import main; main()", *arguments]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            while written() == before:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            time.sleep(delay)
            process.send_signal(number)
            message = process.stderr.read().decode()
        assert process.returncode == status
        assert ("bertune resume run" in message) == (status > 0)
        assert torch.load(run.checkpoint, weights_only=True)["global_step"] > 0  # needs no allow-list
        arguments = ["resume", "run"]
    main(["resume", str(run.path)])
    assert_same_run(run, train(*overrides[:-1]))


def test_a_full_disk_leaves_the_former_checkpoint_whole(train, tmp_path, monkeypatch):
    save = torch.save

    def filling(checkpoint, file):
        if checkpoint["global_step"] < 5:
            return save(checkpoint, file)
        file.write(b"half a checkpoint")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run = Run(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"disk is full.*bertune resume"):
        patch.setattr(torch, "save", filling)
        train("checkpoint.every=0.000001s", folder=run.path)
    assert (run.result["status"], torch.load(run.checkpoint)["global_step"]) == ("failed", 4)
    main(["resume", str(run.path)])
    assert_same_run(run, train())


def test_a_checkpoint_that_cannot_be_written_fails_the_run_aloud(train, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr(torch, "save", refuse)
    with pytest.raises(PermissionError):
        train("checkpoint.every=0.000001s")


def test_a_kill_while_the_model_folder_is_swapped_loses_nothing(train, tmp_path):
    run = interrupted(train, tmp_path, "monitor=loss", hook="validation_end", occurrence=2)
    run.model.rename(tmp_path / ".model.former")
    (tmp_path / ".model.123.partial").mkdir()
    main(["resume", str(run.path)])
    assert_same_run(run, train("monitor=loss"))


def test_ctrl_c_saves_even_though_it_closed_the_output_pipe(toy_overrides, tmp_path):
    command = [sys.executable, "-c", "from bertune.cli.main import main; main()", "train", *toy_overrides]
    command += ["trainer.max_epochs=5000", f"hydra.run.dir={tmp_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True) as process:
        next(line for line in process.stdout if line.startswith(b"Epoch"))
        process.stdout.close()
        os.killpg(process.pid, signal.SIGINT)
    assert (process.returncode, Run(tmp_path).result["status"]) == (130, "interrupted")
    assert Run(tmp_path).checkpoint.exists()


def test_running_out_of_memory_gives_advice(train):
    with pytest.raises(UserError, match=r"Out of memory.*data\.batch_size"):
        train(callbacks=[on(train_batch_start=lambda *_: torch.empty(2**60, dtype=torch.uint8))])


def test_resume_needs_only_the_folder_and_refuses_changed_data(train, tmp_path, monkeypatch, capsys):
    rows = toy_rows(64, seed=64)
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "rows.csv", rows)
    run = Run(shutil.move(interrupted(train, tmp_path / "run", "data.train=rows.csv").path, tmp_path / "moved"))
    monkeypatch.chdir(run.path)

    write_csv(tmp_path / "rows.csv", [(rows[0][0], "positive"), *rows[1:]])
    with pytest.raises(SystemExit, match="1"):
        main(["resume", "."])
    assert "has changed since this run began" in capsys.readouterr().err
    write_csv(tmp_path / "rows.csv", rows)
    main(["resume", "."])
    assert_same_run(run, train())


def test_a_run_that_read_line_ends_in_cells_as_lf_resumes(train, tmp_path):
    def save(line_end):
        return write_csv(tmp_path / "rows.csv", [(text.replace(" ", line_end), y) for text, y in toy_rows(64, seed=64)])

    run = interrupted(train, tmp_path / "run", f"data.train={save('\n')}")
    save("\r\n")
    main(["resume", str(run.path)])
    assert_same_run(Run(run.path), train())


def test_resume_runs_only_code_that_the_user_names(train, tmp_path, capsys):
    timer = "lightning.pytorch.callbacks.Timer"
    run = interrupted(train, tmp_path, "head._target_=toys.TwoLayerHead", f"+callbacks.timer._target_={timer}")
    named = ["resume", str(run.path)]
    for option in (["--head", "toys.TwoLayerHead"], ["--callback", timer]):
        with pytest.raises(SystemExit, match="1"):
            main(named)
        assert " ".join(option) in capsys.readouterr().err
        named += option
    main(named)
    assert run.result["status"] == "finished"


def test_a_run_in_progress_cannot_be_resumed_beside_it(train, tmp_path, capsys):
    run = interrupted(train, tmp_path)
    with run.locked(), pytest.raises(SystemExit, match="1"):
        main(["resume", str(run.path)])
    assert "Another process" in capsys.readouterr().err
