"""Small random models and toy data, so that most tests download nothing and take under a second."""

import itertools
import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from transformers import AutoConfig

import bertune
from bertune.cli.main import main
from toys import make_model, toy_rows, write_csv

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--rehearse-gpu", action="store_true", help="run the GPU's whole-run tests on the CPU")


def pytest_runtest_setup(item):
    rehearsed = item.config.getoption("--rehearse-gpu") and "accelerator" in item.fixturenames
    if item.get_closest_marker("gpu") and not (torch.cuda.is_available() or rehearsed):
        pytest.skip("no GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["BERTUNE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """`model_folder(kind)` is a saved random model of that architecture, with the toy vocabulary."""
    root = tmp_path_factory.mktemp("models")

    def get(kind="bert", **changes):
        folder = root / "-".join([kind, *(f"{key}{value}" for key, value in changes.items())])
        if not folder.exists():
            make_model(kind, folder, **changes)
        return folder

    return get


@pytest.fixture(scope="session")
def toy_files(tmp_path_factory):
    root = tmp_path_factory.mktemp("toy")
    sizes = {"train": 64, "validation": 23, "test": 19}
    return {name: write_csv(root / f"{name}.csv", toy_rows(size, seed=size)) for name, size in sizes.items()}


@pytest.fixture(scope="session")
def toy_overrides(model_folder, toy_files):
    """A run of two epochs of eight steps, in fp32 on the CPU."""
    return [
        "data=file",
        f"model.name={model_folder()}",
        *(f"data.{name}={file}" for name, file in toy_files.items()),
        "data.max_length=32",
        "data.batch_size=8",
        "optim.lr=3e-3",
        "monitor=accuracy",
        "trainer.max_epochs=2",
        "trainer.precision=32",
        "trainer.accelerator=cpu",
    ]


@pytest.fixture(scope="session")
def train(toy_overrides, tmp_path_factory):
    root, numbers = tmp_path_factory.mktemp("runs"), itertools.count()

    def run(*overrides, callbacks=(), folder=None):
        folder = folder or root / f"run{next(numbers)}"
        return bertune.train([*toy_overrides, f"hydra.run.dir={folder}", *overrides], callbacks)

    return run


@pytest.fixture(scope="session")
def trained(train):
    """A run that has learnt the toy task. Tests must not change it."""
    return train("trainer.max_epochs=10")


@pytest.fixture(scope="session")
def real_data():
    root = os.environ.get("BERTUNE_DATA")
    if not root or not Path(root, "files").is_dir():
        pytest.skip("BERTUNE_DATA does not point at the real data sets")
    return Path(root).resolve()


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and gives its status, output and error output."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")

    def run(*arguments):
        if arguments[0] == "export" and not find_spec("onnxruntime"):
            pytest.skip("ONNX Runtime is not installed")
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def bert_tiny():
    """The name of a real pretrained model."""
    name = "google/bert_uncased_L-2_H-128_A-2"
    try:
        AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"cannot get {name} from the Hub")
    return name
