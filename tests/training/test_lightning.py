"""The two Lightning classes in a user's own Trainer."""

import csv
import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint, RichProgressBar
from lightning.pytorch.loggers import CSVLogger
from sklearn.metrics import accuracy_score

import bertune
from bertune import FineTuneModule, TextDataModule, UserError
from bertune.config.presets import defaults
from bertune.training.callbacks.checkpoints import SeedDropout
from task_toys import WRITERS, write_task
from toys import TwoLayerHead, on, rounded, toy_rows

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")

# The example of the public interface, with a last line that records what this rank ended up with.
EXAMPLE = """
import sys, lightning, pandas, torch, bertune
from lightning.pytorch.callbacks import ModelCheckpoint
NAME, frame = sys.argv[1], pandas.read_csv(sys.argv[2])

data = bertune.TextDataModule(train=frame, model=NAME, batch_size=16)
module = bertune.FineTuneModule(model=NAME, task=data.task, head="bce", lr=3e-5)
trainer = lightning.Trainer(max_epochs=2, precision="bf16-mixed", gradient_clip_val=1.0, {devices}
                            callbacks=[ModelCheckpoint(monitor="validation/accuracy", mode="max")])
trainer.fit(module, data)
(scores,) = trainer.validate(module, data)
module.save("folder")
bertune.FineTuneModule.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)

torch.save((scores, module.state_dict()), f"rank{{trainer.global_rank}}.pt")
"""


def frame_of(count, seed=0, labels=("negative", "positive")):
    return pd.DataFrame(toy_rows(count, seed, labels), columns=["text", "label"])


def trainer_for(*callbacks, **arguments):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    checkpointing = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    return lightning.Trainer(callbacks=list(callbacks), enable_checkpointing=checkpointing, **quiet | arguments)


def same_state(first, second):
    return all(torch.equal(weight, second.state_dict()[name]) for name, weight in first.state_dict().items())


@pytest.fixture
def pair(model_folder):
    def build(data=None, **arguments):
        data = data or TextDataModule(
            frame_of(64), frame_of(23, 1), frame_of(19, 2), model=model_folder(), batch_size=8
        )
        torch.manual_seed(42)
        return FineTuneModule(model_folder(), data.task, **{"lr": 3e-3} | arguments), data

    return build


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_public_example_runs_and_ranks_agree(model_folder, tmp_path, ranks):
    frame_of(120).to_csv(tmp_path / "rows.csv", index=False)
    devices = 'accelerator="cpu", devices=2, strategy="ddp",' if ranks == 2 else ""
    (tmp_path / "example.py").write_text(EXAMPLE.format(devices=devices))
    done = subprocess.run([sys.executable, "example.py", model_folder(), "rows.csv"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()

    scores, weights = torch.load(tmp_path / "rank0.pt")
    other_scores, other_weights = torch.load(tmp_path / f"rank{ranks - 1}.pt")
    assert scores == other_scores
    assert all(torch.equal(weight, other_weights[name]) for name, weight in weights.items())
    split = TextDataModule(frame_of(120), model=model_folder()).corpus.splits["validation"]
    stock = transformers.pipeline("text-classification", str(tmp_path / "folder"), device="cpu")
    predicted = [answer["label"] for answer in stock([text for (text,) in split.texts()])]
    assert scores["validation/accuracy"] == pytest.approx(accuracy_score(split.labels.tolist(), predicted), abs=1e-5)


@pytest.mark.quick
@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_users_trainer_gives_the_weights_of_a_run(pair, train, toy_files, model_folder, accumulate):
    kept = []
    keep = type("Keep", (lightning.Callback,), {"on_train_end": lambda _, __, module: kept.append(module)})()
    train(f"trainer.accumulate_grad_batches={accumulate}", callbacks=[keep])
    module, data = pair(TextDataModule(**toy_files, model=model_folder(), batch_size=8, max_length=32))
    trainer_for(SeedDropout(42), max_epochs=2, gradient_clip_val=1.0, accumulate_grad_batches=accumulate).fit(
        module, data
    )
    assert type(kept[0]) is FineTuneModule
    assert same_state(module, kept[0])


@pytest.mark.parametrize("task", WRITERS)
def test_every_task_fits_scores_predicts_pickles_and_saves(task, model_folder, tmp_path):
    file, overrides = write_task(task, tmp_path)
    options = dict(override[5:].split("=") for override in overrides if override.startswith("data.text"))
    data = TextDataModule(file, file, model=model_folder(), task=task, max_length=32, batch_size=8, **options)
    module, trainer = FineTuneModule(model_folder(), data.task, lr=3e-3), trainer_for(max_epochs=1)
    before = pickle.loads(pickle.dumps(module))
    trainer.fit(module, data)
    assert not same_state(module, before)
    (scores,) = trainer.validate(module, data, verbose=False)
    predictions = [record for batch in trainer.predict(module, data) for record in batch]

    trainer.save_checkpoint(tmp_path / "last.ckpt")
    copies = pickle.loads(pickle.dumps(module)), FineTuneModule.load_from_checkpoint(tmp_path / "last.ckpt")
    for copy in copies:
        assert trainer_for().validate(copy, pickle.loads(pickle.dumps(data)), verbose=False) == [scores]

    module.save(tmp_path / "saved")
    split, saved = data.corpus.splits["validation"], bertune.load(tmp_path / "saved")
    stored = saved.evaluation(split.texts(), split.labels.tolist()).scores
    assert scores == rounded({f"validation/{name}": value for name, value in stored.items()}, 2)
    assert [record["row"] for record in predictions] == split.numbers.tolist()
    assert data.task.scorer.score(predictions) == rounded(stored, 2)


@pytest.mark.quick
def test_loaders_and_forward_need_no_trainer(pair, model_folder, tmp_path):
    module, data = pair()
    batch = next(iter(data.val_dataloader()))
    module.eval().save(tmp_path / "saved")
    texts = list(data.corpus.splits["validation"].texts())
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "saved")
    inputs = tokenizer([texts[row][0] for row in batch.example_indices], padding=True, return_tensors="pt")
    torch.testing.assert_close(module(batch), stock(**inputs).logits, atol=1e-5, rtol=1e-4)

    trainer = trainer_for(max_epochs=10)
    trainer.fit(module.train(), data.train_dataloader(), data.val_dataloader())
    assert trainer.test(module, data.test_dataloader(), verbose=False)[0]["test/accuracy"] > 0.9


@pytest.mark.quick
def test_the_users_logger_gets_the_loss_the_rate_and_the_scores(pair, tmp_path):
    module, data = pair(warmup=0.25)
    logger = CSVLogger(tmp_path)
    trainer_for(LearningRateMonitor(), max_epochs=2, logger=logger, log_every_n_steps=1).fit(module, data)
    with Path(logger.log_dir, "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))

    def column(name):
        return [float(row[name]) for row in rows if row[name]]

    reference = torch.optim.SGD([torch.zeros(1)], 3e-3)
    schedule = transformers.get_linear_schedule_with_warmup(reference, 4, 16).lr_lambdas[0]
    assert column("lr-AdamW/pg1") == pytest.approx([3e-3 * schedule(step) for step in range(16)])
    assert (len(column("train/loss")), column("train/loss")[0]) == (16, pytest.approx(0.693, abs=0.05))
    assert column("validation/accuracy")[-1] == pytest.approx(module.metrics["accuracy"])


@pytest.mark.parametrize("when", [{"every_n_train_steps": 3}, {"every_n_train_steps": 8}, {"every_n_epochs": 1}])
def test_lightnings_own_checkpoints_resume_exactly(pair, tmp_path, when):
    whole, data = pair()
    trainer_for(SeedDropout(0), ModelCheckpoint(tmp_path, "{step:02}", save_top_k=-1, **when), max_epochs=3).fit(
        whole, data
    )
    resumed, data = pair()
    trainer_for(SeedDropout(0), max_epochs=3).fit(resumed, data, ckpt_path=min(tmp_path.glob("*.ckpt")))
    assert same_state(whole, resumed)


def test_a_finished_fit_goes_on_learning_under_a_longer_trainer(pair, tmp_path):
    module, data = pair()
    trainer_for(ModelCheckpoint(tmp_path, "last"), max_epochs=1).fit(module, data)
    longer, data = pair()
    trainer_for(max_epochs=2).fit(longer, data, ckpt_path=tmp_path / "last.ckpt")
    assert not same_state(module, longer)


@pytest.mark.parametrize("limit", [{"fast_dev_run": True}, {"limit_val_batches": 1, "max_epochs": 1}])
def test_a_part_of_the_validation_split_is_scored_on_its_own_rows(pair, model_folder, limit):
    module, data = pair(TextDataModule(frame_of(16), frame_of(600, 1), model=model_folder()))
    trainer_for(**limit).fit(module, data)
    assert 0 < len(module.predictions) < 600
    labels, predicted = ([record[key] for record in module.predictions] for key in ("label", "prediction"))
    assert module.metrics["accuracy"] == pytest.approx(accuracy_score(labels, predicted), abs=1e-6)


@pytest.mark.quick
def test_data_for_other_labels_or_another_tokenizer_is_refused(pair, model_folder):
    module, _ = pair()
    other = frame_of(30, labels=("neutral", "positive"))
    with pytest.raises(UserError, match=r"task=module\.task"):
        trainer_for().validate(module, TextDataModule(other, model=model_folder()))
    with pytest.raises(UserError, match=r"task=module\.task"):
        trainer_for().validate(module, TextDataModule(frame_of(30), model=model_folder(), extra_tokens=["zebra"]))
    only_positive = frame_of(5, labels=("positive",))
    data = TextDataModule(frame_of(30), only_positive, model=model_folder(), task=module.task)
    assert trainer_for().validate(module, data, verbose=False)[0]["validation/majority_accuracy"] == 1


def test_a_checkpoint_never_names_a_head_to_import(pair, tmp_path):
    module, data = pair(head=TwoLayerHead, head_options={"hidden": 4})
    (trainer := trainer_for(max_steps=2)).fit(module, data)
    trainer.save_checkpoint(path := tmp_path / "last.ckpt")
    with pytest.raises(UserError, match="head=YourHead"):
        FineTuneModule.load_from_checkpoint(path)
    with pytest.raises(UserError, match="softmax"):
        FineTuneModule.load_from_checkpoint(path, head="toys.TwoLayerHead")
    assert same_state(module, FineTuneModule.load_from_checkpoint(path, head=TwoLayerHead))


@pytest.mark.quick
def test_saving_replaces_no_file_of_the_users(pair, tmp_path):
    module, _ = pair()
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match=r"notes\.txt"):
        module.save(tmp_path)
    assert notes.read_text() == "mine"


@pytest.mark.quick
def test_the_modules_defaults_are_those_of_the_config():
    config, parameters = defaults(), inspect.signature(FineTuneModule).parameters
    config["head"] |= {"head_dropout": config["head"].pop("dropout"), "reset_head": config["head"].pop("reset")}
    keys = config["model"] | config["head"] | config["optim"]
    shared = keys.keys() & parameters.keys() - {"lr"}
    assert keys.keys() - shared == {"lr", "extra_tokens", "_target_"}
    assert {key: parameters[key].default for key in shared} == {key: keys[key] for key in shared}
    assert inspect.signature(TextDataModule).parameters["seed"].default == config["seed"]


def test_names_from_the_configs_bring_their_settings(bert_tiny):
    data = TextDataModule(source="sample", model="bert_tiny", limit_train=40)
    module = FineTuneModule("bert_tiny", data.task)
    assert (data.task.labels, len(data.train_dataloader())) == (["negative", "positive"], 3)
    assert (module.hparams.lr, module.network.model.config.hidden_size) == (3e-4, 128)


def test_a_run_takes_lightnings_checkpoint_and_progress_callbacks(train, trained, capsys):
    checkpoint = ModelCheckpoint(monitor="validation/loss")
    run = train("trainer.max_epochs=10", callbacks=[checkpoint, RichProgressBar()])
    assert run.result["metrics"] == trained.result["metrics"]
    assert Path(checkpoint.best_model_path).is_relative_to(run.path)
    best = min(entry["metrics"]["loss"] for entry in run.result["history"])
    assert checkpoint.best_model_score == pytest.approx(best)
    assert FineTuneModule.load_from_checkpoint(checkpoint.best_model_path).task.labels == ["negative", "positive"]


class Scaled(FineTuneModule):
    def __init__(self, model, task, lr=1e-2, start=1.0):
        super().__init__(model, task, lr=lr / 10, warmup=0)
        self.save_hyperparameters()
        self.scale = torch.nn.Parameter(torch.tensor(start))

    def forward(self, batch):
        return super().forward(batch) * self.scale


def test_a_subclass_trains_its_own_parameters_and_loads_again(pair, model_folder, tmp_path):
    _, data = pair()
    module = Scaled(model_folder(), data.task, lr=np.float64(0.02), start=2.0)
    (trainer := trainer_for(max_epochs=1, logger=CSVLogger(tmp_path))).fit(module, data)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    loaded = Scaled.load_from_checkpoint(tmp_path / "last.ckpt")
    assert trainer.optimizers[0].param_groups[0]["initial_lr"] == loaded.lr == 0.002
    assert module.scale != 2 and same_state(module, loaded)


def test_new_data_is_read_with_the_columns_of_training_and_needs_no_training_rows(pair, model_folder):
    frame = frame_of(64).rename(columns={"text": "reply", "label": "y"}).assign(text="the film", label="other")
    module, data = pair(TextDataModule(frame, frame, model=model_folder(), text="text", text_pair="reply", label="y"))
    (trainer := trainer_for(max_epochs=15)).fit(module, data)
    scores = trainer.validate(module, data, verbose=False)
    assert scores[0]["validation/accuracy"] > 0.9
    same = {"model": model_folder(), "task": module.task}
    for new in (TextDataModule(frame, frame, **same), TextDataModule(validation=frame, **same)):
        assert trainer.validate(module, new, verbose=False) == scores
    batches = trainer.predict(module, TextDataModule(test=frame.drop(columns="y"), **same))
    predicted = [record["prediction"] for batch in batches for record in batch]
    assert accuracy_score(frame["y"].tolist(), predicted) == pytest.approx(scores[0]["validation/accuracy"])
    with pytest.raises(UserError, match="columns"):
        trainer.validate(module, TextDataModule(frame_of(30), **same))


def test_a_checkpoint_for_testing_leaves_the_training_loader_whole_and_must_have_the_same_labels(pair, tmp_path):
    module, data = pair()
    (trainer := trainer_for(ModelCheckpoint(tmp_path, "last"), max_epochs=1)).fit(module, data)
    trainer.test(module, data, ckpt_path="best", verbose=False)
    assert len(list(data.train_dataloader())) == 8
    other, data = pair(TextDataModule(frame_of(30, labels=("neutral", "positive")), model=module.hparams.model))
    with pytest.raises(UserError, match="other labels"):
        trainer_for().validate(other, data, ckpt_path=tmp_path / "last.ckpt")


def test_overfitting_repeats_one_batch_and_a_trainer_without_an_end_is_refused(pair):
    rows = []
    record = on(train_batch_start=lambda _, __, batch, ___: rows.append(batch.example_indices.tolist()))
    trainer_for(record, overfit_batches=1, max_epochs=3).fit(*pair())
    assert rows == [rows[0]] * 3
    with pytest.raises(UserError, match="max_epochs"):
        trainer_for().fit(*pair())


def test_saving_never_replaces_a_runs_model(pair, train):
    run = train()
    for folder in (run.model, run.path):
        with pytest.raises(UserError, match="holds a run"):
            pair()[0].save(folder, force=True)
    assert (run.model / "README.md").exists()
