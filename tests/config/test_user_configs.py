"""A user's own config folder, in every way to train."""

import shlex
from pathlib import Path

import pytest

import bertune
from bertune.config.compose import compose
from bertune.runs import Run

GLOBAL = "# @package _global_\n"


def write(name, text):
    (file := Path("my conf", f"{name}.yaml")).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


@pytest.fixture
def own_configs(cli, model_folder, toy_files):
    write("data/reviews", f"{GLOBAL}defaults: [file, _self_]\ndata: {{train: {toy_files['train']}, max_length: 32}}")
    write("model/toy", f"{GLOBAL}model: {{name: {model_folder()}}}")
    choices = "override /data: reviews, override /model: toy"
    write("experiment/short", f"{GLOBAL}defaults: [{choices}]\nseed: 7\ntrainer: {{max_steps: 2, accelerator: cpu}}")
    write("project", "defaults: [config, override experiment: short, _self_]")
    write("search/rates", "trials: 1\nspace: {optim: {lr: {range: [1e-4, 1e-3]}}}")


LOCATIONS = [
    ["--config-dir", "my conf", "experiment=short"],
    ["hydra.searchpath=[my conf]", "experiment=short"],
    ["--config-dir", "my conf", "--config-name", "project"],
]


@pytest.mark.usefixtures("own_configs")
@pytest.mark.parametrize("location", LOCATIONS, ids=["config-dir", "searchpath", "primary"])
@pytest.mark.parametrize("command", [["train"], ["train", "-m"], ["tune", "search=rates"], None], ids=str)
def test_own_configs_train_and_the_stored_arguments_find_them_from_elsewhere(
    cli, toy_files, monkeypatch, command, location
):
    if command:
        status, _, err = cli(*command, *location, "hydra.run.dir=out")
        assert status == 0, err
    else:
        bertune.train([*location, "hydra.run.dir=out"])
    (file,) = Path("out").rglob("result.json")
    record = Run(file.parent).record
    assert (record.status, record.config.seed, record.config.data.train) == ("finished", 7, str(toy_files["train"]))

    monkeypatch.chdir("out")
    assert compose(record.overrides)[0].config() == record.config


@pytest.mark.usefixtures("own_configs")
@pytest.mark.parametrize("location", [LOCATIONS[0], LOCATIONS[2]], ids=["config-dir", "primary"])
def test_a_sweeps_repeat_command_runs(cli, location):
    out = cli("train", "-m", *location, "optim.lr=1e-4")[1]
    _, *repeat = shlex.split(out.rpartition("Repeat")[2].splitlines()[0])
    assert (cli(*repeat, "hydra.run.dir=again")[0], Run(Path("again")).record.config.seed) == (0, 7)


@pytest.mark.usefixtures("own_configs")
def test_jobs_in_other_processes_find_own_configs(cli):
    status, _, err = cli("train", "-m", *LOCATIONS[2], "hydra/launcher=submitit_local", "hydra.sweep.dir=out")
    assert (status, Run(Path("out/0")).record.config.seed) == (0, 7), err


@pytest.mark.quick
@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize(
    ("arguments", "rate"),
    [
        (["model.freeze=all"], 1e-3),
        (["experiment=frozen"], 1e-3),
        (["experiment=frozen", "optim.lr=3e-5"], 3e-5),
        (["experiment=frozen", "data=slow"], 3e-5),
        (["experiment=frozen", "+optim=slow"], 3e-5),
        (["experiment=frozen", "data=slow", "model=bert_tiny"], 1e-3),  # bertune's file has the last word on the rate
        (["model.freeze=all", "--config-name=project"], 3e-5),
    ],
)
def test_a_head_alone_gets_a_higher_rate_unless_the_user_chose_one(arguments, rate):
    write("experiment/frozen", GLOBAL + "model: {freeze: all}")
    write("data/slow", GLOBAL + "defaults: [sample, _self_]\noptim: {lr: 3e-5}")
    write("optim/slow", "lr: 3e-5")
    write("project", "defaults: [config, _self_]\noptim: {lr: 3e-5}")
    assert compose(["--config-dir=my conf", *arguments])[0].config().optim.lr == rate


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config-dir=my conf", "data=imdb"], "data/imdb.yaml would be ignored"),
        (["--config-dir=my conf", "data=revews"], "There is no data=revews"),
        (["--config-dir=nowhere"], "nowhere"),
        (["--config-name=project"], "Give its folder with --config-dir"),
    ],
)
@pytest.mark.parametrize("command", ["train", "tune"])
def test_a_config_that_is_not_used_is_never_passed_over(cli, command, arguments, message):
    write("data/imdb", GLOBAL + "seed: 7")
    status, _, err = cli(command, *arguments)
    assert (status, message in err) == (1, True), err
