"""Other people's checkpoints and tokenizers in bertune, and bertune's tokenizers outside it."""

import copy
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer

import bertune
from bertune.data.cleaning import add_cleaning, clean, has_cleaning, remove_cleaning
from inference.test_saved_model import stock_probabilities
from task_toys import write_task
from toys import WORDS, rounded, toy_rows

CASED = [*WORDS, "Good", "Film"]


@pytest.fixture
def bare(model_folder, tmp_path):
    """`bare(words, **settings)` is a model with a vocab.txt, and a tokenizer_config.json only if there are settings."""

    def make(words, **settings):
        config = transformers.AutoConfig.from_pretrained(model_folder(), vocab_size=len(CASED))
        transformers.AutoModel.from_config(config).save_pretrained(folder := tmp_path / "bare")
        (folder / "vocab.txt").write_text("\n".join(words))
        if settings:
            (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        return folder

    return make


@pytest.mark.parametrize(
    ("words", "stated", "tokens", "note"),
    [
        (CASED, {}, ["Good", "film"], "keep their case"),
        (CASED, {"model_max_length": 64}, ["Good", "film"], "keep their case"),
        (CASED, {"do_lower_case": True}, ["good", "film"], "although its vocabulary has capitals"),
        (WORDS, {}, ["good", "film"], None),
    ],
)
def test_the_vocabulary_decides_on_case_where_the_files_do_not(cli, train, bare, capsys, words, stated, tokens, note):
    run = train(f"model.name={bare(words, **stated)}", "trainer.max_steps=1")
    err = capsys.readouterr().err
    assert note in err if note else "capitals" not in err
    assert json.loads(cli("inspect", "Good film", "--model", run.path, "--json")[1])["tokens"][1:-1] == tokens
    assert transformers.AutoTokenizer.from_pretrained(run.model).tokenize("Good film") == tokens


def test_a_python_tokenizer_is_refused_as_such(train, bare):
    folder = bare(WORDS, tokenizer_class="BertJapaneseTokenizer", word_tokenizer_type="basic")
    with pytest.raises(bertune.UserError, match=r"BertJapaneseTokenizer.*needs a fast tokenizer"):
        train(f"model.name={folder}")


def test_added_tokens_get_embeddings_and_a_foreign_vocabulary_is_refused(train, model_folder, bare, tmp_path, capsys):
    folder = shutil.copytree(model_folder(), tmp_path / "added")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["superb"])
    tokenizer.save_pretrained(folder)
    run = train(f"model.name={folder}", "trainer.max_steps=1")
    assert f"{len(WORDS) + 1} tokens, but the model has {len(WORDS)} embeddings" in capsys.readouterr().err
    assert stock_probabilities(run, ["superb"]) == rounded([bertune.load(run).predict("superb")[0]["probabilities"]], 5)
    with pytest.raises(bertune.UserError, match="do not belong together"):
        train(f"model.name={bare([*WORDS, *'uvwxyz'])}")


def test_a_default_length_gives_way_to_the_models_limit(train, toy_overrides, tmp_path):
    others = [override for override in toy_overrides if not override.startswith("data.max_length")]
    run = bertune.train([*others, "trainer.max_steps=1", f"hydra.run.dir={tmp_path}/${{data.max_length}}"])
    assert run.path.name == "512"
    assert run.result["config"]["data"]["max_length"] == bertune.load(run).encoder.settings.max_length == 200
    with pytest.raises(bertune.UserError, match="limit of 200"):
        train("data.max_length=512")  # the default of data=file, but asked for


def test_a_reranker_gives_the_pipelines_score(model_folder, tmp_path):
    torch.manual_seed(0)
    transformers.BertForSequenceClassification.from_pretrained(model_folder(), num_labels=1).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(model_folder()).save_pretrained(tmp_path)
    pairs = [("the plot", text) for text, _ in toy_rows(5)]
    stock = transformers.pipeline("text-classification", str(tmp_path), device="cpu")
    expected = [stock({"text": first, "text_pair": second})["score"] for first, second in pairs]
    assert [one["prediction"] for one in bertune.load(tmp_path).predict(pairs)] == rounded(expected, 5)


def test_a_tokenizer_that_cleans_gives_the_tokens_of_the_cleaned_text():
    alphabet = [chr(code) for code in range(33, 324)]  # a token for each byte, so that every space shows
    plain = transformers.RobertaTokenizer({one: i for i, one in enumerate(alphabet)}, []).backend_tokenizer
    plain.add_tokens([AddedToken("  ", normalized=True)])  # as ModernBERT has
    cleaning = copy.deepcopy(plain)
    add_cleaning(cleaning, typed_specials=False)
    cleaning = Tokenizer.from_str(cleaning.to_str())
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace()]
    parts = st.sampled_from(["a", "é", "<", ">", "br", "/", "<br>", "<BR />", " ", "\u200b", "\u180e"])

    @settings(max_examples=300)
    @given(st.lists(parts | st.sampled_from(spaces)).map("".join).filter(clean))
    def check(text):
        assert cleaning.encode(text).ids == plain.encode(clean(text)).ids

    check()
    remove_cleaning(cleaning)
    assert cleaning.encode(" a<br>").ids == plain.encode(" a<br>").ids


def test_the_stock_pipeline_cleans_as_training_did(train, trained):
    texts = ["good<br /><br />great", "<BR>bad\x1cdull", "good [SEP] film"]
    ours = [one["probabilities"] for one in bertune.load(trained).predict(texts)]
    assert stock_probabilities(trained, texts) == rounded(ours, 5)
    card = (trained.model / "README.md").read_text()
    assert ("line breaks" in card, "both the start and the end" in card) == (False, True)

    raw = train(f"model.name={trained.path}", "data.clean=false", "trainer.max_steps=1")
    assert "<" in transformers.AutoTokenizer.from_pretrained(raw.model).tokenize(texts[0])


def test_the_card_says_when_the_tokenizer_cannot_clean(train, tmp_path):
    run = train(*write_task("pretrain", tmp_path)[1], "trainer.max_steps=1")
    assert not has_cleaning(Tokenizer.from_file(str(run.model / "tokenizer.json")))
    assert "Only bertune turns HTML line breaks" in (run.model / "README.md").read_text()


@pytest.mark.parametrize("kind", ["bert", "electra"])
@pytest.mark.parametrize("precision", ["32", "bf16"])
def test_a_copied_predictor_gives_the_same_answers(train, model_folder, kind, precision):
    model = bertune.load(train(f"model.name={model_folder(kind)}", "trainer.max_steps=1"), precision=precision)
    texts = ["good [SEP] bad [CLS]", "good<br>film"]
    expected = model.predict(texts)
    for twin in (copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.predict(texts) == expected


def test_a_head_class_is_refused_where_it_would_be_ignored(trained, tmp_path):
    stock = shutil.copytree(
        trained.model, tmp_path / "stock", ignore=shutil.ignore_patterns("bertune.*", "validation.*")
    )
    for source in (trained.path, stock):
        with pytest.raises(bertune.UserError, match="built-in head"):
            bertune.load(source, head="toys.TwoLayerHead")


def test_another_thread_can_predict_in_the_middle_of_an_explanation(trained):
    model = bertune.load(trained)
    plain, explained = model.predict("bad dull film"), model.predict("good great plot", explain=True)
    meanwhile = []

    def interrupt(*_):
        if torch.is_grad_enabled():  # only explaining has gradients on
            with ThreadPoolExecutor(1) as other:
                meanwhile.append(other.submit(model.predict, "bad dull film").result())

    model.engine.network.head.register_forward_hook(interrupt)
    assert model.predict("good great plot", explain=True) == explained
    assert meanwhile == [plain]


def test_an_explanations_words_come_from_the_text(train, model_folder, tmp_path):
    folder = shutil.copytree(model_folder(), tmp_path / "pieces")
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", "▁good", "▁film", ",", "很", "好"]
    transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces]).save_pretrained(folder)
    (answer,) = bertune.load(train(f"model.name={folder}", "trainer.max_steps=1")).predict("good, 很好", explain=True)
    assert [one["space"] + one["word"] for one in answer["explanation"]] == ["good", ",", " 很", "好"]
