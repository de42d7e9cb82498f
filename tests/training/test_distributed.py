"""Two real gloo processes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bertune.cli.main import main
from bertune.data.sampling import shard
from bertune.errors import Interrupted
from bertune.runs import Run
from task_toys import write_task
from toys import SignalOnce, rounded, toy_rows, weights_of, write_csv


def assert_same_update(run, alone, start):
    ours, expected = (
        torch.cat(
            [(weights[f"bert.{name}"] - start[name]).flatten() for name in start if "layer.0" in name or "word" in name]
        )
        for weights in map(weights_of, (run, alone))
    )
    assert (ours - expected).norm() < 0.01 * expected.norm()


@pytest.fixture
def plain(model_folder):
    """The override for a model without dropout, and its weights."""
    folder = model_folder(dropout=0.0)
    return f"model.name={folder}", weights_of(type("Base", (), {"model": folder}))


def test_a_sweep_on_two_ranks_updates_and_scores_as_one_rank_does(cli, toy_overrides, train, plain, tmp_path):
    seven = write_csv(tmp_path / "seven.csv", toy_rows(7))
    settings = [plain[0], f"data.validation={seven}", "monitor=loss", "data.batch_size=9"]  # the last batch has one row
    status, *_ = cli(
        "train",
        "-m",
        *toy_overrides,
        *settings,
        "trainer.devices=2",
        "trainer.accumulate_grad_batches=1,2",
        "hydra.sweep.dir=sweep",
    )
    assert (status, sorted(str(file.parent) for file in Path().rglob("result.json"))) == (0, ["sweep/0", "sweep/1"])
    for job in (0, 1):
        run, alone = Run(Path(f"sweep/{job}")), train(*settings, f"trainer.accumulate_grad_batches={job + 1}")
        assert_same_update(run, alone, plain[1])
        assert run.predictions("validation") == rounded(alone.predictions("validation"))
        assert run.result["metrics"]["validation"] == rounded(alone.result["metrics"]["validation"])
        assert (run.result["train_examples"], run.result["hardware"]["device"][:11]) == (128, "2 processes")


def test_a_signal_to_the_second_rank_saves_the_run_and_windows_cross_ranks(train, plain, tmp_path):
    settings = [*write_task("qa", tmp_path)[1], plain[0], "trainer.check_val_every_n_epoch=2"]
    run, alone = Run(tmp_path / "run"), train(*settings)
    with pytest.raises(Interrupted):
        train(*settings, "trainer.devices=2", callbacks=[SignalOnce(tmp_path / "marker", rank=1)], folder=run.path)
    main(["resume", str(run.path)])
    assert_same_update(run, alone, plain[1])
    assert run.predictions("validation") == rounded(alone.predictions("validation"))


@given(st.lists(st.integers(1, 512), min_size=1, max_size=64), st.integers(1, 8))
def test_ranks_get_tokens_that_differ_by_at_most_one_text(lengths, ranks):
    loads = np.bincount(shard(np.array(lengths), ranks), lengths, ranks)
    assert np.ptp(loads) <= max(lengths)
