"""The real wandb client, offline, and TensorBoard."""

import json
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

from bertune.cli.main import main
from bertune.errors import Interrupted
from tasks.test_scores import script_scores
from toys import signal_at, toy_rows

BLOCK, HEADER = 32768, 7  # of LevelDB's log format, in which wandb keeps what it would upload


def recorded(folder):
    """The records of each offline session in a run's folder, by their kind."""
    sessions = []
    for file in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        data, at, pending, records = file.read_bytes(), HEADER, b"", {}
        while (at := at + (left := -at % BLOCK) * (left < HEADER)) < len(data):
            _, size, kind = struct.unpack_from("<IHB", data, at)
            pending, at = pending + data[at + HEADER : at + HEADER + size], at + HEADER + size
            if kind in (1, 4):  # a whole record, or its last part
                record, pending = Record.FromString(pending), b""
                records.setdefault(name := record.WhichOneof("record_type"), []).append(getattr(record, name))
        sessions.append(records)
    return sessions


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in Path(folder, "wandb").rglob("*") if file.is_file())


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb_home"))
    yield
    wandb.teardown()


def test_without_a_login_it_records_offline_and_is_calm(toy_overrides, tmp_path):
    env = {"HOME": str(tmp_path), "PATH": "", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, Path(__file__).parents[2] / "train.py", *toy_overrides, "logger=wandb"]
    command += ["trainer.max_epochs=3", "monitor=loss"]
    done = subprocess.run(command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "\x1b" not in done.stdout and "\r" not in done.stdout
    (folder,) = (tmp_path / "outputs").iterdir()
    assert f"wandb sync {next(folder.glob('wandb/offline-run-*'))}" in done.stdout
    (records,) = recorded(folder)
    logged = {key.split(".")[0] for row in records["history"] for key in values(row.item)}
    assert {"train/loss", "train/examples_per_second", "validation/accuracy", "confusion_matrix_table"} <= logged
    assert values(records["run"][0].config.update)["optim"]["lr"] == 3e-3
    assert not any(text.encode() in stored_bytes(folder) for text, _ in toy_rows(23, seed=23))
    assert "model" not in [artifact.type for artifact in records.get("artifact", ())]


def test_three_jobs_are_three_runs_in_one_group_and_a_crash_shows(offline, cli, toy_overrides):
    cli("train", "-m", *toy_overrides, "logger=wandb", "optim.lr=3e-3,1e30,1e-3", "hydra.sweep.dir=grid")
    jobs = [recorded(f"grid/{job}")[0] for job in range(3)]
    parts = [records for job in range(3) for records in recorded(f"grid/{job}")]
    summaries = [values(item for one in part.get("summary", ()) for item in one.update) for part in parts]
    assert sum("test/accuracy" in summary for summary in summaries) == 1  # the winner's
    assert len({records["run"][0].run_id for records in parts}) == 3
    assert {records["run"][0].run_group for records in jobs} == {"grid"}
    assert [records["exit"][0].exit_code for records in jobs] == [0, 1, 0]


def test_a_resumed_run_keeps_its_id_and_continues_its_steps(offline, train, tmp_path):
    with pytest.raises(Interrupted):
        train(
            "logger=wandb", "trainer.log_every_n_steps=1", callbacks=[signal_at("train_batch_end", 5)], folder=tmp_path
        )
    main(["resume", str(tmp_path)])
    first, second = recorded(tmp_path)
    assert first["run"][0].run_id == second["run"][0].run_id
    for records in (first, second):
        assert records["run"][0].resume  # or syncing the second part would replace the first
        assert ("*", "trainer/global_step") in [(one.glob_name, one.step_metric) for one in records["metric"]]
    rows = [values(row.item) for records in (first, second) for row in records["history"]]
    assert [row["trainer/global_step"] for row in rows if "train/loss" in row] == list(range(1, 17))


def test_the_summary_names_the_best_scores_and_uploads_are_by_request(offline, train, monkeypatch):
    script_scores(monkeypatch, [0.6, 0.9, 0.7])
    run = train("logger=wandb", "trainer.max_epochs=3", "optim.lr=1e-9", "logger.texts=true", "logger.weights=true")
    (records,) = recorded(run.path)
    assert values(item for one in records["summary"] for item in one.update)["validation/accuracy"] == 0.9
    assert any(text.encode() in stored_bytes(run.path) for text, _ in toy_rows(23, seed=23))
    assert "model" in [artifact.type for artifact in records["artifact"]]


def test_wandb_stays_disabled_where_the_user_has_disabled_it(offline, cli, toy_overrides, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    status, out, _ = cli("train", *toy_overrides, "logger=wandb", "hydra.run.dir=run")
    assert (status, "disabled by WANDB_MODE" in out, recorded("run")) == (0, True, [])


def test_a_rejected_key_gets_one_line(offline, cli, toy_overrides, monkeypatch):
    class Rejecting(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(401)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Rejecting) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        status, _, err = cli("train", *toy_overrides, "logger=wandb")
        server.shutdown()
    assert (status, "Traceback" in err) == (1, False)
    assert "W&B refused to start the run" in err.splitlines()[-1]


def test_tensorboard_gets_the_curves(train):
    run = train("logger=tensorboard")
    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("validation/loss")
    assert [event.value for event in events] == pytest.approx([one["metrics"]["loss"] for one in run.result["history"]])
