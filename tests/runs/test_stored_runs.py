"""Runs in every released format still open. `stored/` holds one of each, on a toy model, and is never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

import bertune
from bertune.inference import manifest
from bertune.runs import Run
from bertune.runs.folder import FORMAT_VERSION
from toys import rounded

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(params=sorted(STORED.glob("format*")), ids=lambda path: path.name)
def stored(request, cli):
    """Its starting model, data and runs, in the working directory, from where its paths lead."""
    shutil.copytree(request.param, Path.cwd(), dirs_exist_ok=True)


def test_the_present_format_has_a_stored_run():
    newest = max(STORED.glob("format*"), key=lambda path: int(path.name.removeprefix("format"))) / "finished"
    versions = [
        json.loads((newest / name).read_text())["format_version"] for name in ("result.json", "model/bertune.json")
    ]
    assert versions == [FORMAT_VERSION, manifest.FORMAT_VERSION]


@pytest.mark.quick
@pytest.mark.usefixtures("stored")
def test_a_stored_run_predicts_as_it_did_and_gets_a_report(cli):
    records = Run(Path("finished")).predictions("validation")
    expected = [{key: record[key] for key in ("text", "prediction", "probabilities")} for record in records]
    assert bertune.load("finished").predict([record["text"] for record in records]) == rounded(expected, 4)
    assert [cli("report", folder)[0] for folder in ("finished", "interrupted", ".")] == [0, 0, 0]


@pytest.mark.usefixtures("stored")
def test_a_stored_checkpoint_resumes_to_the_finished_runs_scores(cli):
    assert cli("resume", "interrupted")[0] == 0
    resumed, finished = (Run(Path(name)).result for name in ("interrupted", "finished"))
    assert resumed["metrics"] == rounded(finished["metrics"])
