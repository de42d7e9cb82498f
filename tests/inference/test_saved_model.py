"""The stored model: in the stock pipeline, in our predictor, and as the start of another run."""

import json
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from transformers import pipeline

import bertune
from toys import WORDS, TwoLayerHead, toy_rows, write_csv


def stock_probabilities(run, inputs):
    answers = pipeline("text-classification", str(run.model), device="cpu")(inputs, top_k=None, truncation=True)
    return [{entry["label"]: entry["score"] for entry in answer} for answer in answers]


@pytest.mark.parametrize(
    ("kind", "head", "pooling"),
    [
        *(("bert", head, pooling) for head in ("softmax", "bce") for pooling in ("pooler", "cls")),
        *((kind, "bce", "pooler") for kind in ("roberta", "distilbert", "modernbert", "electra")),
    ],
)
def test_the_stock_pipeline_gives_our_answers(train, model_folder, kind, head, pooling):
    run = train(f"model.name={model_folder(kind)}", f"head={head}", f"head.pooling={pooling}", "trainer.max_epochs=4")
    live = run.predictions("validation")  # made by the head as it was trained, before any conversion
    texts = [row["text"] for row in live]
    for row, loaded, stock in zip(live, bertune.load(run).predict(texts), stock_probabilities(run, texts), strict=True):
        assert stock == pytest.approx(row["probabilities"], abs=1e-4)
        assert stock == pytest.approx(loaded["probabilities"], abs=1e-4)
        assert max(stock, key=stock.get) == row["prediction"] == loaded["prediction"]
    assert len({round(row["probabilities"]["positive"], 3) for row in live}) > 2


@pytest.mark.parametrize("truncation", ["head", "tail"])
def test_the_stock_pipeline_agrees_on_long_texts_and_typed_special_tokens(train, truncation):
    run = train(f"data.truncation={truncation}")
    texts = ["good " * 40 + "bad " * 40, "good [SEP] bad [PAD]"]
    for ours, stock in zip(bertune.load(run).predict(texts), stock_probabilities(run, texts), strict=True):
        assert stock == pytest.approx(ours["probabilities"], abs=1e-5)


def test_pairs_train_and_agree_with_the_stock_pipeline(train, tmp_path):
    rows = [(text, "the story " * (number % 20 + 1), label) for number, (text, label) in enumerate(toy_rows(40))]
    file = write_csv(tmp_path / "pairs.csv", rows, ("first", "second", "label"))
    columns = ["data.text=first", "data.text_pair=second", "data.truncation=head"]
    run = train(f"data.train={file}", f"data.validation={file}", "data.test=null", *columns)
    stock = stock_probabilities(run, [{"text": first, "text_pair": second} for first, second, _ in rows])
    for ours, expected in zip(bertune.load(run).predict([row[:2] for row in rows]), stock, strict=True):
        assert expected == pytest.approx(ours["probabilities"], abs=1e-5)
    with pytest.raises(bertune.UserError, match="pair"):
        bertune.load(run).predict(["one text"])


def test_a_text_gets_the_same_answer_whatever_its_neighbours(trained):
    model = bertune.load(trained)

    @given(st.lists(st.lists(st.sampled_from(WORDS), max_size=50).map(" ".join), max_size=12))
    def check(texts):
        for text, together in zip(texts, model.predict(texts), strict=True):
            assert together["text"] == text
            assert together["probabilities"] == pytest.approx(model.predict(text)[0]["probabilities"], abs=1e-5)

    check()


def test_prediction_cleans_as_training_did(trained):
    tagged, spaced = bertune.load(trained).predict(["good<br />great", "good great"])
    assert tagged["probabilities"] == pytest.approx(spaced["probabilities"], abs=1e-6)


@pytest.mark.quick
def test_evaluate_repeats_the_runs_own_scores(trained):
    scores = bertune.load(trained).evaluate(*zip(*toy_rows(19, seed=19), strict=True))
    assert scores == pytest.approx(trained.result["metrics"]["test"], abs=1e-5)


@pytest.mark.parametrize("freeze", ["0", "all"])
def test_a_run_started_from_a_raw_cls_model_learns(train, freeze):
    first = train("head.pooling=cls", "trainer.max_epochs=10")
    second = train(f"model.name={first.model}", f"model.freeze={freeze}", "trainer.max_epochs=6")
    assert second.result["metrics"]["validation"]["loss"] < 0.3


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_a_users_head_is_loaded_only_when_they_name_it(train, model_folder, kind):
    run = train(f"model.name={model_folder(kind)}", "head._target_=toys.TwoLayerHead", "+head.hidden=5")
    with pytest.raises(bertune.UserError, match="name the class yourself"):
        bertune.load(run)
    live = run.predictions("validation")
    for head in (TwoLayerHead, "toys.TwoLayerHead"):
        model = bertune.load(run, head=head)
        assert model.engine.network.head.layers[0].out_features == 5
        for row, loaded in zip(live, model.predict([row["text"] for row in live]), strict=True):
            assert loaded["probabilities"] == pytest.approx(row["probabilities"], abs=1e-5)


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def drop_weight(folder, name):
    weights = load_file(folder / "model.safetensors")
    save_file({key: value.clone() for key, value in weights.items() if key != name}, folder / "rest")
    (folder / "rest").replace(folder / "model.safetensors")


def as_pickle(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.safetensors").write_bytes(b"\x10" * 99), "damaged"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no usable tokenizer|damaged"),
        (lambda folder: (folder / "bertune.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "bertune.json").unlink(), "damaged"),
        (lambda folder: edit_json(folder / "bertune.json", format_version=2, novelty=1), "newer bertune"),
        (lambda folder: edit_json(folder / "bertune.json", labels="positive"), "damaged: labels: "),
        (lambda folder: edit_json(folder / "bertune.json", text={"clean": True}), r"damaged: text\.max_length: "),
        (lambda folder: edit_json(folder / "bertune.json", novelty=1), "damaged: novelty: "),
        (lambda folder: edit_json(folder / "bertune.json", task="novelty"), "damaged"),
        (lambda folder: drop_weight(folder, "classifier.weight"), "damaged"),
        (lambda folder: drop_weight(folder, "bert.encoder.layer.0.output.dense.weight"), "damaged"),
        (as_pickle, "damaged"),
    ],
)
@pytest.mark.quick
def test_a_damaged_or_newer_folder_is_named_as_such(trained, tmp_path, damage, message):
    damage(shutil.copytree(trained.model, tmp_path / "model"))
    with pytest.raises(bertune.UserError, match=message):
        bertune.load(tmp_path)


@pytest.mark.quick
def test_loading_runs_no_code_from_the_folder(trained, tmp_path):
    folder = shutil.copytree(trained.model, tmp_path / "model")
    (folder / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "config.json", auto_map={"AutoModelForSequenceClassification": "planted.Model"})
    edit_json(folder / "config.json", attn_implementation="someone/kernel")
    edit_json(folder / "bertune.json", head_class="planted.Head")
    assert bertune.load(folder).predict("good great good")[0]["prediction"] == "positive"
    assert not (tmp_path / "ran").exists()
