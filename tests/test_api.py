"""`bertune.train` from Python: data in memory, and the caller's process."""

import csv
import logging
import os
import random
import signal
import sys
import warnings

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint

import bertune
from bertune.errors import Interrupted
from bertune.runs import Run
from toys import same_weights, signal_at


@pytest.fixture
def train_on(toy_overrides, toy_files, tmp_path):
    """Like the `train` fixture, on the same rows as DataFrames, or as whatever `convert` makes of those."""
    overrides = [override for override in toy_overrides if not override.startswith(("data=", "data.t", "data.v"))]

    def run(*more, convert=lambda frame: frame, callbacks=()):
        splits = {name: convert(pd.read_csv(file)) for name, file in toy_files.items()}
        return bertune.train([*overrides, f"hydra.run.dir={tmp_path / 'run'}", *more], callbacks, **splits)

    return run


@pytest.mark.quick
@pytest.mark.parametrize("convert", [lambda frame: frame[::-1], datasets.Dataset.from_pandas])
def test_rows_in_memory_train_as_the_same_rows_in_files(train, train_on, convert):
    run, from_files = train_on(convert=convert), train()
    assert same_weights(run, from_files)
    assert run.result["metrics"]["test"]["accuracy"] == from_files.result["metrics"]["test"]["accuracy"]
    assert not run.checkpoint.parent.exists()  # and with it the copy of the rows
    card = (run.model / "README.md").read_text()
    assert "trained for classification on custom data\n" in card and "DataFrame" not in card


def test_a_run_on_dataframes_resumes_from_the_command_line(train, train_on, cli, tmp_path):
    with pytest.raises(Interrupted):
        train_on(callbacks=[signal_at("train_batch_end", 5)])
    assert cli("resume", tmp_path / "run")[0] == 0
    assert same_weights(Run(tmp_path / "run"), train())


def test_dataframes_and_lightnings_callbacks_reach_every_rank(train_on):
    callbacks = [LearningRateMonitor(), ModelCheckpoint(monitor="train/loss")]
    result = train_on("trainer.devices=2", "trainer.max_epochs=10", callbacks=callbacks).result
    assert (result["hardware"]["device"][:11], result["metrics"]["test"]["accuracy"] > 0.9) == ("2 processes", True)


def test_training_leaves_the_process_as_it_found_it(train):
    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
            (torch.get_num_threads(), torch.get_deterministic_debug_mode(), torch.is_grad_enabled()),
            {name: value for name, value in os.environ.items() if name != "CUBLAS_WORKSPACE_CONFIG"},
            (list(sys.path), list(sys.argv), list(warnings.filters), csv.field_size_limit()),
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
            [logging.getLogger(name).level for name in ("", "transformers", "lightning.pytorch")],
        )

    train()  # importing the libraries is what sets some of these
    torch.manual_seed(7)
    before = state()
    train("trainer.deterministic=true", "seed=3")
    assert state() == before
