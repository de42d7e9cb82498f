"""Replayed steps against plain ones. Each test runs on mocked graphs, and again on real ones if there is a GPU."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from lightning import Trainer

import bertune
from bertune import FineTuneModule, TextDataModule
from bertune.config.schema import TASKS
from bertune.core.sequences import Encoded
from bertune.errors import Interrupted, UserError
from bertune.runs import Run
from bertune.training import graphed_step
from mock_graphs import mock_cuda_graphs
from task_toys import write_task
from toys import TwoLayerHead, on, rounded, same_weights, signal_at, toy_rows, weights_of, write_csv

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        mock_cuda_graphs(monkeypatch)
    return request.param


@pytest.fixture
def settings(device, model_folder):
    model = model_folder(dropout=0.0, width=128)
    return [f"trainer.accelerator={device}", f"model.name={model}", "optim.lr=3e-4", "cuda_graphs=true"]


def train_and_watch(train, *overrides, callbacks=()):
    """The run, each batch's loss, and what the run says about its steps."""
    losses, modules = [], []
    watch = on(
        train_batch_end=lambda _, __, outputs, *___: losses.append(outputs["loss"]),
        train_end=lambda _, module: modules.append(module),
    )
    run = train(*overrides, callbacks=[watch, *callbacks])
    return run, [float(loss) for loss in losses], modules[-1].step_summary


def assert_same_as_plain(train, *overrides, callbacks=()):
    ours, losses, summary = train_and_watch(train, *overrides, callbacks=callbacks)
    plain, expected, reason = train_and_watch(train, *overrides, "cuda_graphs=false", callbacks=callbacks)
    assert reason == "plain, since cuda_graphs is off"
    assert losses == pytest.approx(expected, rel=1e-3, abs=1e-5)
    weights = [torch.cat([weight.flatten() for weight in weights_of(run).values()]) for run in (ours, plain)]
    # A few weights, such as the keys' biases, have a gradient of rounding errors only, which Adam magnifies.
    assert (weights[0] - weights[1]).abs().quantile(0.99) < 2e-6
    return summary


@pytest.mark.parametrize("task", TASKS)
def test_every_task_has_the_plain_steps_losses_and_weights(train, settings, tmp_path, task):
    summary = assert_same_as_plain(train, *write_task(task, tmp_path)[1], *settings, "trainer.max_epochs=3")
    replayed, _, batches, *_ = summary.split()
    assert int(replayed) == int(batches) - 1  # the first is the warm-up


@pytest.mark.parametrize(
    "overrides",
    [
        "trainer.accumulate_grad_batches=3 data.batch_size=5",
        "trainer.gradient_clip_val=0.01 optim.layer_decay=0.5 trainer.val_check_interval=3",
        "model.lora=4",
        "head=bce head.pooling=cls head.class_weights=balanced model.freeze=1 trainer.gradient_clip_val=null",
    ],
)
def test_options_act_as_in_the_plain_step(train, settings, overrides):
    assert assert_same_as_plain(train, *settings, *overrides.split()).endswith("replayed from CUDA graphs")


@pytest.mark.parametrize("kind", ["roberta", "distilbert", "modernbert"])
def test_every_packed_encoder_is_replayed(train, settings, model_folder, kind):
    model = f"model.name={model_folder(kind, dropout=0.0, width=128)}"
    summary = assert_same_as_plain(train, *settings, model, "head.dropout=0")
    assert summary == "15 of 16 batches replayed from CUDA graphs"


def test_oversize_batches_take_the_plain_step_between_replayed_ones(train, settings, monkeypatch):
    monkeypatch.setattr(graphed_step, "MAX_TOKENS", 96)
    summary = assert_same_as_plain(train, *settings, "trainer.accumulate_grad_batches=2", "trainer.max_epochs=4")
    assert "over 96 tokens" in summary and "add to a plain step's" in summary
    assert int(summary.split()[0]) > 3


def test_a_callback_may_freeze_weights_edit_gradients_and_change_the_optimiser(train, settings):
    def change(trainer, module, *_):
        module.network.model.bert.encoder.layer[0].requires_grad_(not 4 <= trainer.global_step < 8)
        trainer.optimizers[0].param_groups[0]["weight_decay"] = 5.0 * (trainer.global_step > 11)

    def edit(trainer, module, *_):
        module.network.head.linear.weight.grad[:, ::2] = 0

    assert_same_as_plain(train, *settings, callbacks=[on(train_batch_start=change, before_optimizer_step=edit)])


def test_the_optimiser_is_replayed_and_calls_its_hooks_once_a_step(train, settings):
    torch.optim.AdamW([torch.nn.Parameter()])  # from now on, torch wraps that class's `step` too
    calls, replays = [], []
    watch = on(
        train_start=lambda trainer, _: trainer.optimizers[0].register_step_post_hook(lambda *_: calls.append(1)),
        train_end=lambda trainer, _: replays.append(trainer.optimizers[0].graphs.replays),
    )
    train(*settings, callbacks=[watch])
    assert (len(calls), replays) == (16, [13])


def test_a_module_or_the_class_weights_may_be_replaced_during_the_fit(train, settings):
    def replace(trainer, module, *_):
        if trainer.global_step == 5:
            module.class_weights = torch.tensor([1.0, 3.0], device=module.device)
        if trainer.global_step == 10:
            module.network.model.bert.pooler.activation = torch.nn.Sigmoid()

    assert_same_as_plain(train, *settings, "head.class_weights=balanced", callbacks=[on(train_batch_start=replace)])


def test_hooks_are_called_for_every_batch(train, settings):
    def add_hook(trainer, module, *_):
        if trainer.global_step == 10:
            module.network.head.register_forward_hook(lambda head, *_: calls.append(head.training))

    calls = []
    summary = train_and_watch(train, *settings, callbacks=[on(train_batch_start=add_hook)])[2]
    assert summary == "9 of 16 batches replayed from CUDA graphs; 6 plain, since the network has hooks"
    assert sum(calls) == 6


def test_a_resumed_run_ends_with_the_same_weights(train, cli, settings, device, tmp_path):
    settings += ["trainer.deterministic=true", "trainer.accumulate_grad_batches=2", "trainer.max_epochs=3"]
    settings += ["model.dropout=0.1", "trainer.precision=auto"] if device == "cuda" else []
    run = Run(tmp_path / "run")
    with pytest.raises(Interrupted):
        train(*settings, callbacks=[signal_at("train_batch_end", 6)], folder=run.path)
    status, *printed = cli("resume", run.path)
    assert status == 0 and "17 of 18 batches replayed from CUDA graphs" in "".join(printed)
    assert same_weights(run, train(*settings))


def test_a_loss_that_is_not_a_number_stops_the_run(train, settings):
    def spoil(trainer, module, *_):
        if trainer.global_step == 5:
            module.network.head.linear.bias.data.fill_(torch.nan)

    with pytest.raises(UserError, match="diverged"):
        train(*settings, "trainer.log_every_n_steps=1", callbacks=[on(train_batch_start=spoil)])


class OwnLoss(FineTuneModule):
    def summed_loss(self, batch):
        return super().summed_loss(batch) / 2


@pytest.mark.parametrize(
    ("kind", "architecture", "options", "reason"),
    [
        (FineTuneModule, "bert", {"head": TwoLayerHead}, "TwoLayerHead is a class of your own"),
        (OwnLoss, "bert", {}, "summed_loss is overridden"),
        (FineTuneModule, "electra", {}, "electra has no packed encoder"),
    ],
)
def test_unknown_code_takes_the_plain_step(device, model_folder, toy_files, kind, architecture, options, reason):
    data = TextDataModule(**toy_files, model=model_folder(architecture))
    module = kind(model_folder(architecture), data.task, cuda_graphs=True, **options)
    Trainer(accelerator=device, max_steps=2, limit_val_batches=0, **QUIET).fit(module, data)
    assert module.step_summary == f"plain, since {reason}"


def test_several_ranks_take_the_plain_step(model_folder, toy_files):
    module = FineTuneModule(model_folder(), TextDataModule(**toy_files, model=model_folder()).task, cuda_graphs=True)
    module.trainer = Trainer(accelerator="cpu", devices=2, strategy="ddp", **QUIET)
    assert module._graph_obstacle() == "training is distributed"


@pytest.mark.gpu
def test_fp16_takes_the_plain_step(train):
    summary = train_and_watch(train, "trainer.accelerator=gpu", "trainer.precision=16-mixed", "cuda_graphs=true")[2]
    assert summary == "plain, since fp16 needs loss scaling"


def test_predictions_are_the_plain_ones_from_any_thread_and_in_a_copy(trained, device):
    texts = [text * (1 + number % 9) for number, (text, _) in enumerate(toy_rows(40))]
    model, plain = (bertune.load(trained, device=device, cuda_graphs=flag) for flag in (True, False))
    expected = rounded(plain.predict(texts), digits=4)
    with ThreadPoolExecutor(4) as pool:
        assert [answers[0] for answers in pool.map(model.predict, texts)] == expected
    assert model.engine.graphs.replays > 25
    assert copy.deepcopy(model).predict(texts) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
def test_replayed_predictions_in_bf16_are_the_plain_ones_even_after_a_fit(train, model_folder, tmp_path, task):
    overrides = [*write_task(task, tmp_path)[1], f"model.name={model_folder(width=128)}", "trainer.accelerator=gpu"]
    engine = bertune.load(train(*overrides), precision="bf16", cuda_graphs=True).engine
    plain = copy.copy(engine)
    plain.graphs, per_token = None, task in ("tagging", "qa", "pretrain")
    for length in (5, 9, 30, 12, None, 7, 21):
        if length is None:
            train(*overrides)  # Lightning frees cuBLAS's workspaces
            continue
        ids = np.arange(1, length + 1)
        sequences = [Encoded(ids, ids * 0, output_tokens=np.arange(3) if per_token else None)] * 2
        assert np.array(engine(sequences, True)) == pytest.approx(np.array(plain(sequences, True)), abs=0.05)
    assert engine.graphs.replays == 3


@pytest.mark.gpu
def test_200_steps_in_bf16_track_the_plain_loss(train, model_folder, tmp_path):
    rows = [(" ".join([text] * (1 + number % 7)), label) for number, (text, label) in enumerate(toy_rows(1600))]
    overrides = [f"data.train={write_csv(tmp_path / 'rows.csv', rows)}", "data.max_length=128", "optim.lr=1e-4"]
    overrides += [f"model.name={model_folder(dropout=0.0, width=128)}", "trainer.max_steps=200"]
    overrides += ["trainer.accelerator=gpu", "trainer.precision=bf16-mixed"]
    ours, plain = (train_and_watch(train, *overrides, f"cuda_graphs={flag}")[1] for flag in (True, False))
    assert len(ours) == 200 and sum(ours[-20:]) < sum(ours[:20]) / 2
    assert ours[:20] == pytest.approx(plain[:20], abs=0.01)
    assert np.mean(np.abs(np.subtract(ours, plain))) < 0.01


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16-mixed", "32-true"])
@pytest.mark.parametrize("dropout", ["hidden", "attention", None])
def test_each_replay_draws_new_dropout_masks(model_folder, toy_files, precision, dropout):
    data = TextDataModule(**toy_files, model=(folder := model_folder(dropout=0.0, width=128)), batch_size=8)
    module, losses = FineTuneModule(folder, data.task, warmup=0, cuda_graphs=True), []
    layer = module.network.model.bert.encoder.layer[0]
    layer.output.dropout.p, layer.attention.self.dropout.p = (0.3 * (dropout == one) for one in ("hidden", "attention"))
    module.lr, batch = 0.0, next(iter(data.train_dataloader()))
    watch = on(train_batch_end=lambda _, __, outputs, *___: losses.append(outputs["loss"].item()))
    trainer = Trainer(accelerator="gpu", precision=precision, max_steps=8, callbacks=[watch], **QUIET)
    trainer.fit(module, iter([batch] * 8))
    assert module.step_summary.startswith("7 of 8")
    assert len(set(losses[1:])) == (7 if dropout else 1)
