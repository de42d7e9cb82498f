"""LoRA against stock transformers with the merged weights."""

import json

import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file

import bertune
from bertune.config.schema import TASKS
from bertune.errors import Interrupted
from bertune.nn.lora import LoraLinear
from bertune.runs import Run
from bertune.sweeps.search_space import Search
from mock_graphs import Recording
from task_toys import write_task
from toys import classifier_for, random_batch, rounded, same_weights, signal_at, weights_of

KINDS = ["bert", "distilbert", "modernbert", "electra"]


def with_random_updates(folder):
    network = classifier_for(folder, lora=3).eval()
    adapted = {name: module for name, module in network.model.named_modules() if isinstance(module, LoraLinear)}
    for module in adapted.values():
        torch.nn.init.normal_(module.up, std=0.02)
    return network, adapted


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_and_gradients_are_those_of_the_summed_weights(model_folder, kind):
    (ours, adapted), plain = with_random_updates(model_folder(kind)), classifier_for(model_folder(kind)).eval()
    assert len(adapted) == (8 if kind == "modernbert" else 12)
    batch, padded = random_batch([30, 2, 9])
    if kind in ("distilbert", "modernbert"):
        del padded["token_type_ids"]
    summed = {f"{name}.weight": one.weight + 16 / 3 * one.up @ one.down for name, one in adapted.items()}
    logits = ours(batch), plain.head(torch.func.functional_call(plain.model, summed, (), padded).logits)
    updates = [part for one in adapted.values() for part in (one.down, one.up)]
    gradients = [torch.autograd.grad(F.cross_entropy(x, torch.tensor([0, 1, 1])), updates) for x in logits]
    torch.testing.assert_close(*logits, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_a_frozen_weight_is_cast_once_and_again_only_if_it_changes():
    layer, x = LoraLinear(torch.nn.Linear(8, 6).requires_grad_(False), 2), torch.randn(5, 8)

    def casts():
        with torch.autocast("cpu", torch.bfloat16), Recording() as recording:
            layer(x).sum().backward()
        return sum("_to_copy" in str(call[0]) and call[1][0].shape == (6, 8) for call in recording.calls)

    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        layer(x)
    assert casts() == 0
    layer.weight.mul_(2)
    assert [casts(), casts()] == [1, 0]


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_learns_and_saves_a_stock_model_with_low_rank_changes(train, model_folder, kind):
    folder = model_folder(kind)
    run = train(f"model.name={folder}", "model.lora=2", "model.freeze=1", "trainer.max_epochs=15", "optim.lr=1e-2")
    assert run.result["metrics"]["validation"]["accuracy"] > 0.8
    stored = run.predictions("validation")[:5]  # by the network in training, whose updates are not merged
    stock = transformers.pipeline("text-classification", str(run.model), top_k=None, device="cpu")
    for row, theirs in zip(stored, stock([row["text"] for row in stored]), strict=True):
        assert row["probabilities"] == rounded({one["label"]: one["score"] for one in theirs})

    after = {name.partition(".")[2]: weight for name, weight in weights_of(run).items()}
    for name, before in load_file(folder / "model.safetensors").items():
        if ".1." in name and before.ndim == 2:
            assert 1 <= torch.linalg.matrix_rank(after[name] - before, atol=1e-5) <= 2, name
        elif "pooler" not in name:
            assert torch.equal(after[name], before), name


@pytest.mark.parametrize("task", TASKS)
def test_every_task_lowers_its_loss_and_reloads_with_the_same_scores(train, cli, tmp_path, task):
    file, settings = write_task(task, tmp_path)
    run = train(
        *settings, "model.lora=4", "trainer.max_epochs=6", "calibrate=false", "model.dropout=0", "head.dropout=0"
    )
    losses = [entry["train_loss"] for entry in run.result["history"] if entry["step"]]
    assert losses[-1] < losses[0]
    status, out, _ = cli("evaluate", run.path, "--input", file, "--json")
    scores = run.result["metrics"]["validation"]
    assert status == 0 and {name: json.loads(out)[name] for name in scores} == pytest.approx(scores, rel=1e-4, abs=1e-3)


def test_a_search_over_the_rank_needs_its_own_range_of_rates():
    assert Search.parse(["model.lora=8"])[0].space["optim.lr"].low > 1e-4
    assert Search.parse(["model.lora=8,16", "optim.lr=interval(2e-4,2e-3)"])[0].space.keys() >= {"model.lora"}
    with pytest.raises(bertune.UserError, match=r"optim\.lr=interval"):
        Search.parse(["model.lora=8,16"])


def test_a_run_resumes_exactly(train, cli, tmp_path):
    run = Run(tmp_path / "run")
    with pytest.raises(Interrupted):
        train("model.lora=2", callbacks=[signal_at("train_batch_end", 11)], folder=run.path)
    assert cli("resume", run.path)[0] == 0
    assert same_weights(run, train("model.lora=2"))


@pytest.mark.parametrize(
    "other", ["model.freeze=all", "model.freeze=2", "model.extra_tokens=[new]", "model.pretrained=false"]
)
def test_settings_that_leave_it_nothing_to_adapt_are_refused(train, other):
    with pytest.raises(bertune.UserError, match=r"model\.lora"):
        train("model.lora=2", other)
