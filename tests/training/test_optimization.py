"""Optimiser steps through the real entry point, against a plain loop on stock transformers."""

import copy
import threading

import pytest
import torch
import transformers
from lightning import Trainer
from lightning.pytorch.plugins import MixedPrecision

import bertune
from bertune.core.batch import Batch
from bertune.core.hardware import choose_precision
from bertune.runs import Run
from bertune.training.datamodule import TextDataModule
from bertune.training.loaders import Process
from bertune.training.trainer import Placement
from toys import on, same_weights, toy_rows, weights_of, write_csv


def flat(tensors):
    return torch.cat([tensor.detach().flatten().cpu() for tensor in tensors])


@pytest.mark.parametrize(("accumulate", "batch_tokens"), [(1, 1000), (2, 1000), (1, 5), (2, 40)])
def test_weight_changes_match_a_stock_training_loop(train, model_folder, monkeypatch, accumulate, batch_tokens):
    monkeypatch.setattr("bertune.training.module.CPU_MICRO_BATCH_TOKENS", batch_tokens)
    start, batches = [], []

    def copy_start(trainer, module):
        with module.network.stock_form(["negative", "positive"]) as model:
            start.append(copy.deepcopy(model))

    record = on(train_start=copy_start, train_batch_start=lambda _, __, batch, ___: batches.append(batch))
    settings = ["trainer.max_epochs=1", "optim.warmup=0.25", "optim.weight_decay=0.5", "trainer.gradient_clip_val=0.1"]
    folder = model_folder(dropout=0.0)
    run = train(f"model.name={folder}", f"trainer.accumulate_grad_batches={accumulate}", *settings, callbacks=[record])

    stock, steps = start[0], len(batches) // accumulate
    before = copy.deepcopy(stock.state_dict())
    plain = [p for name, p in stock.named_parameters() if "bias" in name or "LayerNorm" in name]
    decayed = [p for p in stock.parameters() if all(p is not other for other in plain)]
    optimizer = torch.optim.AdamW([{"params": decayed}, {"params": plain, "weight_decay": 0}], 3e-3, weight_decay=0.5)
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, steps // 4, steps)
    for number, batch in enumerate(batches, 1):
        ids = torch.nn.utils.rnn.pad_sequence(batch.ids.split(batch.lengths.tolist()), batch_first=True)
        (stock(ids, attention_mask=ids != 0, labels=batch.targets).loss / accumulate).backward()
        if number % accumulate == 0:
            assert torch.nn.utils.clip_grad_norm_(stock.parameters(), 0.1) > 0.1
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()

    ours, expected = (
        flat(after[name] - before[name] for name in before) for after in (weights_of(run), stock.state_dict())
    )
    assert (ours - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        ([], 16),
        (["trainer.accumulate_grad_batches=3"], 6),
        (["trainer.max_steps=11"], 11),
        (["trainer.max_steps=99"], 16),
        (["trainer.max_steps=19", "trainer.max_epochs=-1"], 19),
        (["trainer.limit_train_batches=0.7", "trainer.accumulate_grad_batches=2"], 6),
        (["trainer.max_epochs=3", "trainer.check_val_every_n_epoch=2"], 24),
    ],
)
def test_the_schedule_ends_with_the_last_step(train, overrides, steps):
    rates = []
    record = on(before_optimizer_step=lambda _, __, optimizer: rates.append(optimizer.param_groups[0]["lr"]))
    result = train("optim.warmup=0", *overrides, callbacks=[record]).result
    assert rates == pytest.approx([3e-3 * (steps - step) / steps for step in range(steps)])
    assert result["train_steps"] == result["history"][-1]["step"] == steps


def test_layer_decay_lowers_the_rate_layer_by_layer(train):
    rates = {}

    def record(trainer, module):
        for group in trainer.optimizers[0].param_groups:
            rates.update({n: group["lr"] for n, p in module.named_parameters() if any(p is q for q in group["params"])})

    train("optim.layer_decay=0.5", "optim.warmup=0", "trainer.max_steps=1", callbacks=[on(train_start=record)])
    for part, share in {"head.": 1, "pooler": 1, "layer.1.": 0.5, "layer.0.": 0.25, "embeddings": 0.125}.items():
        assert {rate for name, rate in rates.items() if part in name} == {3e-3 * share}


@pytest.mark.parametrize("precision", ["32", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fused_adamw_gets_the_clipped_gradient_in_every_precision(train, monkeypatch, device, precision):
    if (device, precision) == ("cpu", "16-mixed"):  # Lightning would swap in bf16, which scales no loss

        def scaling_trainer(placement, callbacks=(), **_):
            plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=256))
            options = {"gradient_clip_val": 0.01, "num_sanity_val_steps": 0, "enable_checkpointing": False}
            return Trainer(accelerator="cpu", callbacks=callbacks, plugins=[plugin], logger=False, **options)

        monkeypatch.setattr(Placement, "trainer", scaling_trainer)
    norms = []

    def record(trainer, *_):
        optimizer = trainer.optimizers[0]
        assert optimizer.defaults["fused"]
        if (moments := [state["exp_avg"] for state in optimizer.state.values()]) and flat(moments).any():
            norms.append(flat(moments).norm().item() / 0.1)  # the first moment starts at 0.1 of the gradient

    settings = [f"trainer.precision={precision}", f"trainer.accelerator={device}", "trainer.gradient_clip_val=0.01"]
    train(*settings, "trainer.max_epochs=1", callbacks=[on(train_batch_end=record)])
    assert norms[0] == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    ("device", "native", "expected"),
    [("cpu", True, "bf16-mixed"), ("cpu", False, "32-true"), ("cuda", True, "bf16-mixed"), ("cuda", False, "16-mixed")],
)
def test_precision_follows_the_hardware(monkeypatch, device, native, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True, "avx512_bf16": native})
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: native or including_emulation)
    assert choose_precision("auto", device) == expected


def test_dropout_is_active_from_the_first_step_and_after_validation(train, model_folder):
    noisy = []

    def probe(trainer, module, batch, index):
        dropouts = {name: m for name, m in module.named_modules() if isinstance(m, torch.nn.Dropout)}
        for wanted in ("attention.self", "output.dropout") if index == 0 else ():
            for name, dropout in dropouts.items():
                dropout.p = 0.1 if wanted in name else 0.0
            noisy.append(not torch.equal(module.network(batch), module.network(batch)))

    train("trainer.num_sanity_val_steps=1", callbacks=[on(train_batch_start=probe)])
    assert noisy == [True] * 4


def test_half_precision_checkpoints_train_in_fp32(train, model_folder, tmp_path):
    transformers.AutoModel.from_pretrained(model_folder()).half().save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(model_folder()).save_pretrained(tmp_path)
    types = set()
    record = on(train_start=lambda _, module: types.update(p.dtype for p in module.parameters()))
    run = train(f"model.name={tmp_path}", "trainer.precision=bf16-mixed", "trainer.max_steps=1", callbacks=[record])
    assert types == {w.dtype for w in weights_of(run).values()} == {torch.float32}


def test_a_nan_fails_the_run_by_the_next_logging_step_and_is_never_saved(train, tmp_path):
    def poison(trainer, module, *_):
        steps.append(trainer.global_step)
        if trainer.global_step == 10:
            module.network.head.linear.weight.data.fill_(float("nan"))

    for name, setting in {"log": "trainer.log_every_n_steps=3", "save": "checkpoint.every=0.000001s"}.items():
        steps, run = [], Run(tmp_path / name)
        with pytest.raises(bertune.UserError, match="diverged"):
            train(setting, callbacks=[on(train_batch_end=poison)], folder=run.path)
        assert max(steps) <= 12
        assert run.result["status"] == "failed"
        assert flat(weights_of(run).values()).isfinite().all()
    assert flat(torch.load(run.checkpoint, weights_only=True)["state_dict"].values()).isfinite().all()


def test_batches_differ_between_epochs_and_repeat_between_runs(train):
    def orders(*overrides):
        rows = []
        train(
            *overrides, callbacks=[on(train_batch_start=lambda _, __, batch, ___: rows.extend(batch.example_indices))]
        )
        return rows[:64], rows[64:]

    first, second = orders()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(64))
    assert orders() == (first, second)
    assert orders("seed=0")[0] != first


def test_prefetching_changes_nothing(train, monkeypatch):
    plain, pinned = train(), []
    monkeypatch.setattr(Batch, "pin_memory", lambda batch: pinned.append(threading.current_thread()) or batch)
    monkeypatch.setattr(TextDataModule, "_process", lambda _: Process(device_type="cuda"))
    assert same_weights(plain, train())
    assert len(pinned) == 16 and threading.main_thread() not in pinned


def test_the_fast_recipe_trains_short_and_scores_long(train, tmp_path):
    file = write_csv(tmp_path / "long.csv", [(text + " the" * 180, label) for text, label in toy_rows(16)])
    seen = {}
    record = on(
        train_batch_start=lambda _, __, batch, ___: seen.update(train=batch.lengths.max()),
        validation_batch_start=lambda _, __, batch, ___: seen.update(validation=batch.lengths.max()),
    )
    train("recipe=fast", f"data.train={file}", f"data.validation={file}", "data.max_length=150", callbacks=[record])
    assert seen == {"train": 128, "validation": 150}


def test_seed_zero_is_a_seed(train):
    first = train("seed=0")
    torch.rand(7)
    assert same_weights(first, train("seed=0"))
    assert not same_weights(first, train("seed=1"))


@pytest.mark.parametrize("freeze", ["1", "all"])
def test_frozen_weights_do_not_move(train, model_folder, freeze):
    before, after = weights_of(type("Base", (), {"model": model_folder()})), weights_of(train(f"model.freeze={freeze}"))
    moved = {name for name in before if not torch.equal(before[name], after[f"bert.{name}"])}
    assert moved == {name for name in before if freeze == "1" and name.startswith(("encoder.layer.1", "pooler"))}


@pytest.mark.parametrize("head", ["softmax", "bce"])
def test_balanced_class_weights_match_scikit_learns(train, tmp_path, model_folder, head):
    from sklearn.metrics import log_loss
    from sklearn.utils.class_weight import compute_sample_weight

    rows = [row for number, row in enumerate(toy_rows(60)) if number % 2 or number < 10]
    seen = {}

    def before(trainer, module, batch, index):
        probabilities = module.network.head.probabilities(module.network(batch)).detach()
        weights = compute_sample_weight("balanced", batch.targets)
        seen["expected"] = log_loss(batch.targets, probabilities, sample_weight=weights)

    record = on(train_batch_start=before, train_batch_end=lambda _, __, out, *___: seen.update(got=out["loss"].item()))
    settings = [f"head={head}", "head.class_weights=balanced", "data.batch_size=100", "trainer.max_epochs=1"]
    file = write_csv(tmp_path / "uneven.csv", rows)
    train(f"data.train={file}", f"model.name={model_folder(dropout=0.0)}", *settings, callbacks=[record])
    assert seen["got"] == pytest.approx(seen["expected"], rel=1e-4)


def test_small_data_gets_more_epochs_by_default(train):
    result = train("trainer.max_epochs=null", "trainer.check_val_every_n_epoch=50").result
    assert result["train_examples"] == 20 * 64
