"""The shipped configs, composed by Hydra and read as presets."""

import pytest

from bertune.config.compose import compose
from bertune.config.presets import CONF, defaults, preset
from bertune.config.schema import DataConfig, OptimConfig, validate


def settings(*overrides):
    return compose(overrides)[0].config()


@pytest.mark.parametrize("choice", [f"{file.parent.name}={file.stem}" for file in sorted(CONF.glob("*/*.yaml"))])
def test_every_shipped_config_composes_and_takes_effect(cli, choice):
    def effect(*overrides):
        composed, (status, sweeper, _) = (
            compose(overrides)[0],
            cli("train", *overrides, "-c", "hydra", "-p", "hydra.sweeper"),
        )
        assert status == 0
        return composed.config(), composed.search, sweeper

    needed = ["data.train=x.csv"] if choice == "data=file" else []
    default_choices = ("data=sample", "head=softmax", "logger=csv", "model=bert_base", "recipe=standard")
    assert (effect(choice, *needed) == effect()) == (choice in default_choices)


@pytest.mark.quick
def test_the_reference_recipes():
    imdb, sst2 = settings("experiment=imdb_softmax"), settings("experiment=sst2_bce")
    summaries = [
        (c.data.name, c.head.name, c.head.pooling, c.data.max_length, c.data.batch_size, c.optim.schedule, c.optim.lr)
        for c in (imdb, sst2)
    ]
    assert summaries == [
        ("imdb", "softmax", "pooler", 512, 16, "linear", 2e-5),
        ("sst2", "bce", "cls", 30, 64, "constant", 2e-5),
    ]
    assert (imdb.trainer.max_epochs, imdb.optim.warmup, sst2.trainer.max_epochs, sst2.optim.weight_decay) == (
        2,
        0,
        1,
        0,
    )


@pytest.mark.quick
@pytest.mark.parametrize("choice", ["sample", "imdb", "copa", "goemotions"])
def test_a_preset_is_what_hydra_composes(choice):
    values, expected = preset("data", choice), settings(f"data={choice}")
    assert validate(DataConfig, values["data"]) == expected.data
    assert (validate(OptimConfig, values["optim"]), values["task"]) == (expected.optim, expected.task)


@pytest.mark.quick
def test_presets_are_fresh_copies_and_a_hub_id_is_no_preset():
    preset("head", "bce")["optim"].clear()
    assert (preset("head", "bce")["head"]["name"], preset("head", "bce")["optim"]) == ("bce", defaults()["optim"])
    assert [preset("model", name) for name in ("google-bert/bert-base-cased", "../config")] == [None, None]
