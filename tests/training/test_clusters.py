"""Launchers: the real torchrun, and processes with the variables that Slurm sets."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from bertune import UserError
from bertune.runs import Run
from bertune.training import stopping
from toys import on, rounded, same_weights, signal_at

TRAIN = Path(__file__).parents[2] / "train.py"


def slurm(nodes=1, per_node=1, rank=0, step=True):
    """As in a task of `srun`, or without `step` in the batch script itself."""
    variables = {"JOB_ID": 7, "JOB_NAME": "train", "NNODES": nodes, "NTASKS": nodes * per_node}
    variables |= {"PROCID": rank, "NODEID": rank // per_node, "LOCALID": rank % per_node}
    if step:
        variables |= {"STEP_NUM_TASKS": nodes * per_node, "STEP_NUM_NODES": nodes, "STEP_NODELIST": "127.0.0.[1-9]"}
        variables |= {"STEP_TASKS_PER_NODE": f"{per_node}(x{nodes})"}
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


@pytest.fixture
def plain(model_folder):
    """Without dropout, any number of ranks makes the same update."""
    return [f"model.name={model_folder(dropout=0.0)}", "trainer.max_epochs=1"]


def test_torchrun_makes_one_run_without_trainer_devices(train, toy_overrides, plain, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*torchrun, f"--master-port={find_free_network_port()}", TRAIN, *toy_overrides, *plain]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=600)
    (run,) = map(Run, (tmp_path / "outputs").iterdir())
    assert run.result["hardware"]["device"].startswith("2 processes")
    assert run.predictions("validation") == rounded(train(*plain).predictions("validation"))


def srun(nodes, per_node, folder, overrides_of):
    shared = os.environ | {"MASTER_PORT": str(find_free_network_port()), "OMP_NUM_THREADS": "1"}
    tasks = [
        subprocess.Popen(
            [sys.executable, TRAIN, *overrides_of(rank), f"hydra.run.dir={folder}"],
            env=shared | slurm(nodes, per_node, rank),
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(nodes * per_node)
    ]
    try:
        return [(task.communicate(timeout=600)[1], task.returncode) for task in tasks]
    finally:
        for task in tasks:
            task.kill()


def test_one_task_on_each_of_two_nodes_starts_that_nodes_devices(train, toy_overrides, plain, tmp_path):
    outcomes = srun(2, 1, tmp_path, lambda _: [*toy_overrides, *plain, "trainer.devices=2", "trainer.num_nodes=2"])
    assert [status for _, status in outcomes] == [0, 0], outcomes
    assert Run(tmp_path).result["hardware"]["device"].startswith("4 processes")
    assert Run(tmp_path).predictions("validation") == rounded(train(*plain).predictions("validation"))


def test_tasks_with_different_settings_do_not_train_one_model(toy_overrides, tmp_path):
    outcomes = srun(1, 2, tmp_path, lambda rank: [*toy_overrides, f"seed={rank}"])
    assert [("different settings" in message, status) for message, status in outcomes] == [(True, 1)] * 2


def test_one_device_in_a_batch_script_that_reserved_four_tasks(train, monkeypatch):
    for name, value in slurm(per_node=4, step=False).items():
        monkeypatch.setenv(name, value)
    assert "processes" not in train("trainer.max_steps=1").result["hardware"]["device"]


@pytest.mark.parametrize("override", ["trainer.devices=3", "trainer.num_nodes=3"])
def test_settings_that_contradict_the_launcher_are_refused(train, monkeypatch, override):
    for name, value in slurm(nodes=2, per_node=2).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=rf"srun started .*{override}"):
        train(override)


def test_pre_emption_saves_at_sigterm_and_requeues_at_sigusr2(train, cli, tmp_path, monkeypatch):
    """The handler does what Submitit's does: it requeues the job, and exits."""

    def requeue(*_):
        raise SystemExit("requeued")

    monkeypatch.setenv("SUBMITIT_FOLDER", str(tmp_path))
    monkeypatch.setattr(stopping, "REQUEUE_WAIT_SECONDS", 0)
    run, saved = Run(tmp_path / "run"), []
    callbacks = [
        signal_at("train_batch_end", 2),
        on(train_batch_end=lambda *_: saved.append(run.checkpoint.exists())),
        signal_at("train_batch_end", 5, signal.SIGUSR2),
    ]
    former = signal.signal(signal.SIGUSR2, requeue)
    try:
        with pytest.raises(SystemExit, match="requeued"):
            train(callbacks=callbacks, folder=run.path)
    finally:
        signal.signal(signal.SIGUSR2, former)
    assert saved == [False, False, True, True, True]
    assert cli("resume", run.path)[0] == 0
    assert same_weights(run, train())
