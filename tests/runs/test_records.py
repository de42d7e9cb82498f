"""Reading `result.json` as a typed record."""

import json
import sys
from pathlib import Path

import pytest

from bertune.errors import UserError
from bertune.runs import Run
from bertune.runs.records import RefusedRecord, RunRecord, TrainedRecord

pytestmark = pytest.mark.quick
STORED = Path(__file__).parents[1] / "stored" / "format1"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "result.json").write_bytes((STORED / "finished" / "result.json").read_bytes())
    return Run(tmp_path)


def test_a_record_holds_what_the_file_does(run):
    stored, record = json.loads((run.path / "result.json").read_text()), run.trained_record
    dumped = record.model_dump()
    for key in stored.keys() - {"format_version", "config"}:
        assert dumped[key] == stored[key]
    assert (record.config.optim.lr, record.task.labels, record.score) == (0.02, ["negative", "positive"], 1.0)


def test_the_class_says_how_far_the_run_got(tmp_path):
    refused, interrupted, finished = Run(tmp_path), Run(STORED / "interrupted"), Run(STORED / "finished")
    refused.create(status="failed", error="no such file")
    kinds = [type(run.read_record()) for run in (refused, interrupted, finished)]
    assert kinds == [RefusedRecord, RunRecord, TrainedRecord]
    with pytest.raises(UserError, match="refused before it began: no such file"):
        _ = refused.record
    with pytest.raises(UserError, match="has not finished training"):
        _ = interrupted.trained_record


def test_unknown_keys_are_read_past_and_survive_an_update(run):
    run.update(note="mine", config=run.result["config"] | {"teacher": "big"})
    run.update(status="running")
    assert (run.record.status, run.result["note"], run.result["config"]["teacher"]) == ("killed", "mine", "big")


@pytest.mark.parametrize(
    "damage", [{"status": "done"}, {"metrics": {"validation": {"f1": "high"}}}, {"config": {}}, {"warnings": 3}]
)
def test_a_damaged_record_is_named(run, damage):
    run.update(**damage)
    with pytest.raises(UserError, match=r"result\.json is damaged: "):
        run.read_record()


def test_reading_opens_nothing_that_the_record_names(run, monkeypatch):
    (run.path / "named_head.py").write_text("class Head: ...")
    monkeypatch.syspath_prepend(run.path)
    config = run.result["config"]
    config["head"]["_target_"] = "named_head.Head"
    config["model"]["extra_tokens"] = "missing.txt"
    config["callbacks"] = {"one": {"_target_": "named_head.Head", "home": "${oc.env:HOME}"}}
    run.update(config=config)
    assert run.record.config.callbacks == config["callbacks"]
    assert "named_head" not in sys.modules
