"""Which values `validate` takes, what it makes of them, and what it says about the others."""

from copy import deepcopy
from operator import attrgetter

import pytest

from bertune.config.compose import compose
from bertune.config.presets import preset
from bertune.config.schema import Config, DataConfig, HeadConfig, validate
from bertune.errors import UserError

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def config_with():
    base = compose([])[0].values

    def build(key, value):
        values = deepcopy(base)
        section, _, name = key.rpartition(".")
        (values[section] if section else values)[name] = value
        return validate(Config, values)

    return build


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("data.labels", [0, 1.5, True], ["0", "1.5", "True"]),
        ("data.text", 2024, "2024"),
        ("trainer.precision", 32, "32"),
        ("optim.lr", "3e-5", 3e-5),
        ("optim.lr", 1, 1.0),
        ("model.freeze", 1, 1),
        ("model.freeze", 0.0, 0.0),
        ("trainer.val_check_interval", 1, 1),
        ("trainer.val_check_interval", 1.0, 1.0),
        ("trainer.limit_train_batches", "1e0", 1.0),
        ("trainer.devices", [0, 2], [0, 2]),
        ("calibrate", "no", False),
    ],
)
def test_a_value_gets_its_keys_type(config_with, key, given, expected):
    value = attrgetter(key)(config_with(key, given))
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("key", "value", "wanted"),
    [
        ("optim.lr", float("nan"), "a finite number"),
        ("optim.weight_decay", float("inf"), "a finite number"),
        ("optim.warmup", 1, "less than 1"),
        ("data.limit_train", 1.0, "an integer"),
        ("early_stopping", True, "a number"),
        ("model.freeze", 1.0, "a number of layers, a share below 1, or all"),
        ("trainer.val_check_interval", 0, "greater than 0"),
        ("trainer.max_epochs", 0, "greater than 0, or -1 for no limit"),
        ("data.labels", "spam", "a list"),
        ("optim.schedule", "cosine", "one of linear, constant"),
        ("optim", 3, "a group of settings"),
    ],
)
def test_a_wrong_value_is_named_with_what_is_allowed(config_with, key, value, wanted):
    with pytest.raises(UserError) as refusal:
        config_with(key, value)
    assert str(refusal.value) == f"{key}={value} is not allowed: it must be {wanted}."


def test_a_section_alone_is_checked_under_its_full_keys():
    data, head = preset("data", "sst2")["data"], preset("head", "softmax")["head"]
    with pytest.raises(UserError, match=r"no setting data\.batchsize\. Did you mean data\.batch_size"):
        validate(DataConfig, data | {"batchsize": 8})
    with pytest.raises(UserError, match=r"^data\.batch_size=0 is not allowed"):
        validate(DataConfig, data | {"batch_size": 0})
    assert validate(HeadConfig, head | {"_target_": "my.Head", "hidden": 3}).options == {"hidden": 3}
