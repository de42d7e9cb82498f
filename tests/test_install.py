"""The installed package, away from the checkout, on a real pretrained model."""

import json
import os
import subprocess
import sys
from pathlib import Path


def test_a_wheel_trains_and_predicts_in_an_empty_folder(tmp_path, bert_tiny):
    site, work = tmp_path / "site", tmp_path / "work"
    work.mkdir()
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
    ]
    subprocess.run([*install, Path(__file__).parents[1]], check=True, capture_output=True)

    def run(*command):
        env = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(command, cwd=work, env=env, check=True, capture_output=True, text=True)
        assert "leaked" not in done.stderr
        return done.stdout

    assert run(sys.executable, "-c", "from bertune.config.presets import CONF; print(CONF)").startswith(str(site))
    run(site / "bin" / "bertune", "train", "model=bert_tiny")
    (folder,) = (work / "outputs").iterdir()
    assert json.loads((folder / "result.json").read_text())["metrics"]["validation"]["accuracy"] > 0.7
    answer = run(site / "bin" / "bertune", "predict", folder, "A wonderful, warm and beautiful film.")
    assert json.loads(answer)["prediction"] == "positive"
