"""Overrides as users type them, and `bertune.train` inside their own Hydra apps."""

import string
from dataclasses import dataclass
from pathlib import Path

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.version import getbase
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer

import bertune
from bertune.config.compose import compose
from bertune.config.quoting import quoted, split_overrides
from bertune.errors import UserError
from bertune.runs import Run
from toys import toy_rows, write_csv


def read(argument):
    (override,) = OverridesParser.create().parse_overrides([quoted(argument)])
    if override.is_sweep_override():
        return tuple(read(f"key={value}") for value in override.sweep_string_iterator())
    return override.value()


@given(st.text(string.ascii_letters + "äłž类別тé ()[]'\"&=#!+;~", max_size=12))
def test_any_file_name_reaches_hydra_whole(middle):
    assert read(f"data.train=a{middle}.csv") == f"a{middle}.csv"


@pytest.mark.quick
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Größe,'a,b',3", ("Größe", "a,b", 3)),
        ("choice(название,text)", ("название", "text")),
        ("[süß, 1,[naïve]]", ["süß", 1, ["naïve"]]),
        ("[é,a],[ø]", (["é", "a"], ["ø"])),
        ("{_target_:a.B,name:Zoë}", {"_target_": "a.B", "name": "Zoë"}),
        ("Ann's (2).csv,Jo's.csv", ("Ann's (2).csv", "Jo's.csv")),
        ("[final] rows.csv", "[final] rows.csv"),
        ("range(2)", (0, 1)),
        ("~/rows.csv", f"{Path.home()}/rows.csv"),
    ],
)
def test_lists_and_sweeps_keep_their_structure(value, expected):
    assert read(f"+key={value}") == expected


@pytest.mark.quick
def test_one_string_is_split_only_between_overrides():
    assert split_overrides(" data.train=my rows.csv  +a.b=[1, 2] ~c") == ["data.train=my rows.csv", "+a.b=[1, 2]", "~c"]


@pytest.mark.parametrize("command", [["train"], ["train", "-m"], ["tune", "search.trials=1"], None])
def test_every_way_to_train_takes_names_in_any_script(cli, model_folder, command):
    write_csv(Path("opinie, część (2).csv"), toy_rows(32), header=("treść", "評価"))
    folder = Path("wynik%20ż?x")
    overrides = ["data=file", "data.train=opinie, część (2).csv", "data.text=treść", "data.label=評価"]
    overrides += [f"model.name={model_folder()}", "trainer.max_steps=2", f"hydra.run.dir={folder}"]
    if command:
        status, _, err = cli(*command, *overrides)
        assert status == 0, err
    else:
        bertune.train(" ".join(overrides))
    (result,) = folder.rglob("result.json")
    assert Run(result.parent).result["config"]["data"]["label"] == "評価"
    assert len(list(Path().iterdir())) == 2  # nothing was written under another spelling of the folder's name


@dataclass
class TheirConfig:
    colour: str = "red"


def test_train_works_inside_a_hydra_app_and_leaves_it_as_it_was(train, monkeypatch):
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    monkeypatch.setattr(BaseContainer, "_resolvers", dict(BaseContainer._resolvers))
    store.store(name="config", node=TheirConfig)
    with hydra.initialize(version_base="1.2", job_name="theirs"):
        OmegaConf.register_new_resolver("now", lambda _: "their time", replace=True)
        assert train("trainer.max_steps=1").result["status"] == "finished"
        assert (OmegaConf.create({"at": "${now:x}"}).at, str(getbase())) == ("their time", "1.2")
        config = hydra.compose("config", return_hydra_config=True)
    assert (config.colour, config.hydra.job.name) == ("red", "theirs")


def test_options_for_a_built_in_head_are_refused():
    with pytest.raises(UserError, match="A built-in head takes none"):
        compose(["+head.options.hidden=4"])[0].config()
