"""The real Hub client against a small server that stands in for the Hub."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import ModelCard

from bertune.runs import Run
from toys import same_weights, toy_rows, write_csv

OLD, NEW = "a" * 40, "b" * 40
_FILE = re.compile(r"/(?:datasets/)?(?P<repo>team/\w+)/resolve/(?P<revision>\w+)/(?P<name>.+)")
_API = re.compile(r"/api/\w+/(?P<repo>team/\w+)(?:/(?P<call>revision|tree|paths-info)/(?P<revision>\w+))?(?P<name>.*)")

# The libraries read the Hub's address when they are imported, so the commands need a process of their own.
COMMANDS = """
import json, sys
from bertune.cli.main import main
for command in json.loads(sys.argv[1]):
    try:
        main(command)
    except SystemExit:
        pass
"""


class Hub(BaseHTTPRequestHandler):
    """Serves `server.repos[name][commit]`, a folder. The branch main is at NEW, and the tag v1 at OLD."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        found = _FILE.fullmatch(path) or _API.fullmatch(path)
        if found and found["repo"] == "team/gated":
            return self.answer(401, {}, {"X-Error-Code": "GatedRepo"})
        if not found or found["repo"] not in self.server.repos:
            return self.answer(404, {}, {"X-Error-Code": "RepoNotFound"})
        commit = {None: NEW, "main": NEW, "v1": OLD}.get(found["revision"], found["revision"])
        if not (folder := self.server.repos[found["repo"]].get(commit)):
            return self.answer(404, {}, {"X-Error-Code": "RevisionNotFound"})
        files = {file.name: file.read_bytes() for file in folder.iterdir()}
        if found.re is _FILE and (content := files.get(found["name"])):
            return self.answer(200, content, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()})
        if found["name"]:
            return self.answer(404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if found["call"] in ("tree", "paths-info"):
            listing = [(name, len(one), hashlib.sha1(one).hexdigest()) for name, one in files.items()]
            return self.answer(200, [{"type": "file", "path": a, "size": b, "oid": c} for a, b, c in listing], {})
        siblings = [{"rfilename": name} for name in files]
        return self.answer(200, {"id": found["repo"], "sha": commit, "siblings": siblings}, {})

    do_HEAD = do_POST = do_GET

    def answer(self, status, content, headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, model_folder, toy_overrides):
    """The folder and the messages of several commands that were run against the stand-in."""
    root = tmp_path_factory.mktemp("hub")
    for commit, rows in ((OLD, 40), (NEW, 60)):
        (root / commit).mkdir()
        (root / commit / "README.md").write_text("Toy reviews.\n")
        write_csv(root / commit / "train.csv", toy_rows(rows))
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.repos = {
        "team/encoder": {OLD: model_folder(), NEW: model_folder(width=16)},
        "team/reviews": {OLD: root / OLD, NEW: root / NEW},
    }
    threading.Thread(target=server.serve_forever, daemon=True).start()

    common = [one for one in toy_overrides if not re.match(r"data\.(train|validation|test)=", one)]
    common = ["train", *common, "trainer.max_steps=2", "model.name=team/encoder", "data.source=team/reviews"]
    commands = [
        [*common, "data.revision=v1", "model.revision=v1", "hydra.run.dir=old"],
        [*common, "hydra.run.dir=new"],
        [*common, f"data.revision={OLD}", f"model.name={model_folder()}", "hydra.run.dir=local"],
        [*common, "data.source=team/gated"],
        [*common, "model.name=team/gated"],
        [*common, "data.revision=v9"],
    ]
    env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(root / "home")}
    env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    # For a data set's main branch, `datasets` also asks a second service, on another host.
    script = f"import datasets; datasets.config.USE_PARQUET_EXPORT = False\n{COMMANDS}"
    done = subprocess.run(
        [sys.executable, "-c", script, json.dumps(commands)], cwd=root, env=env, capture_output=True, text=True
    )
    server.shutdown()
    print(done.stderr)  # shown if a test fails
    assert done.returncode == 0
    return root, [line.removeprefix("Error").strip() for line in done.stderr.splitlines() if line.startswith("Error")]


def test_a_revision_chooses_the_files_and_its_commit_is_recorded(outcome):
    old, new, local = (Run(outcome[0] / name) for name in ("old", "new", "local"))
    commits = [[run.result["config"][key]["revision"] for key in ("model", "data")] for run in (old, new, local)]
    assert commits == [[OLD, OLD], [NEW, NEW], [None, OLD]]
    assert sum(old.result["data"]["rows"].values()) == 40
    assert sum(new.result["data"]["rows"].values()) == 60
    assert same_weights(old, local)


def test_gated_repositories_and_missing_revisions_are_named_as_such(outcome):
    data, model, revision = outcome[1]
    assert data == model
    assert re.match(r"team/gated is gated\. .*hf auth login", data)
    assert revision.startswith("team/reviews has no revision v9")


def test_the_card_names_its_base_model_data_and_scores_but_no_local_path(outcome):
    run = Run(outcome[0] / "old")
    card = ModelCard.load(run.model / "README.md").data
    assert (card.base_model, card.datasets, card.metrics) == ("team/encoder", ["team/reviews"], ["accuracy", "f1"])
    scores = {(one.dataset_revision, one.dataset_split, one.metric_type): one.metric_value for one in card.eval_results}
    assert scores == {(OLD, "validation", name): run.result["metrics"]["validation"][name] for name in card.metrics}
    assert ModelCard.load(outcome[0] / "local" / "model" / "README.md").data.base_model is None
