"""Whole runs on a GPU. The kernels' own tests are in test_attention.py and test_encoder.py."""

import json

import pytest
import torch

import bertune
from bertune.config.schema import TASKS
from bertune.errors import Interrupted
from bertune.runs import Run
from bertune.tasks import TASK_TYPES
from task_toys import write_task
from toys import on, rounded, signal_at

pytestmark = pytest.mark.gpu


@pytest.fixture
def accelerator(request):
    return "trainer.accelerator=" + ("cpu" if request.config.getoption("--rehearse-gpu") else "gpu")


@pytest.mark.parametrize("task", TASKS)
def test_every_task_makes_the_cpus_update_in_fp32(train, model_folder, accelerator, tmp_path, task):
    settings = [*write_task(task, tmp_path)[1], f"model.name={model_folder(dropout=0.0, width=128)}", "optim.lr=3e-4"]
    ours, expected = train(*settings, accelerator), train(*settings)
    losses = [[entry["train_loss"] for entry in run.result["history"] if entry["step"]] for run in (ours, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


@pytest.mark.parametrize("task", TASKS)
def test_every_task_learns_in_half_precision_resumes_and_predicts(
    train, cli, model_folder, accelerator, tmp_path, task
):
    file, settings = write_task(task, tmp_path)
    settings += [accelerator, f"model.name={model_folder(width=128)}", "trainer.precision=auto", "optim.lr=2e-3"]
    settings += ["trainer.max_epochs=50", "trainer.check_val_every_n_epoch=50"]
    run = Run(tmp_path / "run")
    with pytest.raises(Interrupted):
        train(*settings, callbacks=[signal_at("train_batch_end", 5)], folder=run.path)
    assert cli("resume", run.path)[0] == 0

    kind, scores = TASK_TYPES[task], run.result["metrics"]["validation"]
    metric = next(name for name in kind.SCORER.HEADLINES if kind.SCORER.METRICS[name].sign > 0)
    assert scores[metric] > 0.75
    evaluated = json.loads(cli("evaluate", run.path, "--input", file, "--json")[1])
    assert evaluated[metric] == pytest.approx(scores[metric], abs=0.05)


def test_explanations_and_embeddings_are_the_cpus(trained):
    ours, expected = (bertune.load(trained, device=device) for device in ("cuda", "cpu"))
    text = "the plot was good and the music great"
    assert ours.predict(text, explain=True) == rounded(expected.predict(text, explain=True), digits=2)
    assert ours.embed(text) == pytest.approx(expected.embed(text), abs=1e-2)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "modernbert"])
@pytest.mark.parametrize("precision", ["auto", "16-mixed", "32"])
def test_a_run_learns_and_its_model_predicts_the_same(train, model_folder, kind, precision):
    model = f"model.name={model_folder(kind, width=128)}"
    run = train(
        model, "trainer.accelerator=gpu", f"trainer.precision={precision}", "trainer.max_epochs=12", "optim.lr=1e-3"
    )
    assert run.result["metrics"]["test"]["accuracy"] > 0.9
    stored = run.predictions("validation")
    for row, loaded in zip(stored, bertune.load(run).predict([row["text"] for row in stored]), strict=True):
        assert loaded["probabilities"] == pytest.approx(row["probabilities"], abs=0.03)


@pytest.mark.parametrize("precision", ["bf16-mixed", "32"])
def test_a_step_never_waits_for_the_gpu(train, model_folder, precision):
    watched, pinned = [], []
    look = on(train_end=lambda trainer, _: pinned.extend(batch.ids.is_pinned() for batch in trainer.train_dataloader))

    def watch(trainer, *_):
        if inside := 10 <= trainer.global_step < 15:  # clear of start-up and of validation
            watched.append(trainer.global_step)
        torch.cuda.set_sync_debug_mode("error" if inside else "default")

    settings = ["trainer.accelerator=gpu", f"trainer.precision={precision}", "trainer.log_every_n_steps=100"]
    try:
        train(f"model.name={model_folder(width=128)}", *settings, callbacks=[on(train_batch_end=watch), look])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(watched) == 5
    assert pinned == [True] * 8
