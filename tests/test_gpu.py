"""Whole runs on a GPU. The kernels' own tests are in test_attention.py and test_encoder.py."""

import pytest
import torch

import bertune
from toys import on

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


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
