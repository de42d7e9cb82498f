"""Encoders that run on transformers' own forward pass: each trains, reports, explains and exports."""

import pytest
import torch
import transformers

import bertune
from bertune.inference import engine
from task_toys import write_task
from toys import WORDS, classifier_for, rounded, toy_rows

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
ENDS = {"bos_token_id": 2, "eos_token_id": 3}
RELATIVE = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_biased_input": False}
SEQ2SEQ = {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 16, "encoder_ffn_dim": 16}
BOTTLENECK = {"embedding_size": 8, "intra_bottleneck_size": 8, "num_feedforward_networks": 1}
ENCODERS = {
    "albert": SIZES | {"embedding_size": 8},
    "bart": SIZES | ENDS | SEQ2SEQ | {"decoder_start_token_id": 3, "scale_embedding": True},
    "big_bird": SIZES | ENDS | {"sep_token_id": 3},
    "camembert": SIZES,
    "convbert": SIZES | {"embedding_size": 16},
    "deberta": SIZES | RELATIVE | {"pooler_hidden_size": 16},
    "deberta-v2": SIZES | RELATIVE | {"pooler_hidden_size": 16, "position_buckets": 8},
    "electra": SIZES | {"embedding_size": 8},
    "fnet": {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 16},
    "funnel": {"d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 16, "block_sizes": [1, 1]},
    "longformer": SIZES | ENDS | {"attention_window": 8, "sep_token_id": 3},
    "mobilebert": SIZES | BOTTLENECK,
    "modernbert": SIZES | ENDS | {"cls_token_id": 2, "sep_token_id": 3},
    "mpnet": SIZES,
    "roformer": SIZES,
    "xlm-roberta": SIZES,
}
UNTRACEABLE = ["funnel", "longformer"]
TEXTS = [text for text, _ in toy_rows(7, seed=7)] + ["good"]


@pytest.fixture
def encoder(tmp_path):
    def make(kind, **changes):
        settings = {"vocab_size": len(WORDS), "pad_token_id": 0, "initializer_range": 0.2} | ENCODERS[kind] | changes
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **settings)
        model = transformers.FunnelModel(config) if kind == "funnel" else transformers.AutoModel.from_config(config)
        model.save_pretrained(tmp_path / kind)
        vocabulary = {word: index for index, word in enumerate(WORDS)}
        transformers.BertTokenizer(vocab=vocabulary).save_pretrained(tmp_path / kind)
        return f"model.name={tmp_path / kind}"

    return make


@pytest.fixture
def cpu_with_bf16(monkeypatch):
    """`auto` picks bf16 on any machine, and for the smallest job."""
    capabilities = {**torch.cpu.get_capabilities(), "avx512_bf16": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(engine, "SMALL_JOB_FLOPS", 0)


@pytest.mark.parametrize("kind", ENCODERS)
def test_an_encoder_trains_reports_and_explains(train, encoder, cpu_with_bf16, kind):
    run = train(encoder(kind), "trainer.precision=auto", "trainer.max_steps=2")
    assert run.result["status"] == "finished"
    assert (run.path / "report.html").exists()
    assert run.analysis["explanations"]

    stock = transformers.pipeline("text-classification", str(run.model), top_k=None, device="cpu")
    for ours, theirs in zip(bertune.load(run, precision="32").predict(TEXTS, explain=True), stock(TEXTS), strict=True):
        assert ours["probabilities"] == rounded({one["label"]: one["score"] for one in theirs}, 4)
        assert [word["word"] for word in ours["explanation"]] == ours["text"].split()


@pytest.mark.parametrize("kind", ENCODERS)
def test_lora_trains_nothing_of_an_encoder_but_its_updates_and_pooler(encoder, kind):
    model = classifier_for(encoder(kind).partition("=")[2], lora=2).model.base_model
    trained = [name for name, weight in model.named_parameters() if weight.requires_grad and "pooler" not in name]
    assert {name.rpartition(".")[2] for name in trained} == {"down", "up"}


@pytest.mark.parametrize("kind", UNTRACEABLE)
def test_an_encoder_that_cannot_be_exported_says_so_before_training(cli, train, encoder, kind):
    run = train(encoder(kind), "trainer.max_steps=1")
    assert "cannot be exported" in (note := run.result["data"]["notes"][-1])
    status, _, err = cli("export", run.path, "--output", "onnx")
    assert (status, err.splitlines()[-1].endswith(note)) == (1, True)


@pytest.mark.parametrize("kind", [kind for kind in ENCODERS if kind not in UNTRACEABLE])
def test_an_encoder_exports(cli, train, encoder, kind):
    run = train(encoder(kind), "trainer.max_steps=2")
    status, _, err = cli("export", run.path, "--output", "onnx")
    assert status == 0, err
    texts = [*TEXTS, "the film was good " * 9]
    assert bertune.load("onnx").predict(texts) == rounded(bertune.load(run).predict(texts), 4)


@pytest.mark.parametrize("task", ["tagging", "qa", "choice", "pretrain"])
@pytest.mark.parametrize("kind", ["bart", "deberta", "funnel", "longformer"])
def test_other_tasks_train_or_are_refused_before_training(train, encoder, cpu_with_bf16, tmp_path, kind, task):
    settings = [*write_task(task, tmp_path)[1], encoder(kind), "trainer.precision=auto", "trainer.max_steps=1"]
    try:
        train(*settings, folder=tmp_path / "run")
    except bertune.UserError:
        assert not (tmp_path / "run" / "result.json").exists()
    else:
        assert (tmp_path / "run" / "report.html").exists()


def test_a_precision_that_an_architecture_lacks_gives_way_unless_it_was_asked_for(train, encoder, cpu_with_bf16):
    run = train(encoder("deberta"), "trainer.precision=auto", "trainer.max_steps=1")
    assert run.result["hardware"]["precision"] == "32-true"
    assert "Training in fp32" in run.result["data"]["notes"][-1]
    assert bertune.load(run, precision="auto").predict(TEXTS) == bertune.load(run).predict(TEXTS)
    with pytest.raises(bertune.UserError, match=r"trainer\.precision=32"):
        train(encoder("deberta"), "trainer.precision=bf16")
    with pytest.raises(bertune.UserError, match="fails in half precision"):
        bertune.load(run, precision="bf16").predict(TEXTS)


def test_a_run_keeps_its_report_when_explaining_fails(train, monkeypatch):
    def out_of_memory(*_):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(torch.autograd, "grad", out_of_memory)
    run = train("trainer.max_steps=1", "optim.lr=1e-9")
    assert (run.result["status"], run.analysis["explanations"]) == ("finished", {})
    assert (run.path / "report.html").exists()
    with pytest.raises(bertune.UserError, match="cannot be explained: out of memory"):
        bertune.load(run).predict("good", explain=True)
