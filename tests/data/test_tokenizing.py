"""Cleaning, truncation and the cache of tokens."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from bertune.data.cleaning import clean
from bertune.data.encoding import TextEncoder, TextSettings
from bertune.data.framing import Framing
from bertune.data.tokenized import TokenizedSplit
from data.test_splits import corpus
from toys import FILLER, WORDS, toy_rows, write_csv


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [("one<br /><br />two<BR>three", "one two three"), (" I <3 it,  a < b > c\n", "I <3 it, a < b > c")],
)
def test_cleaning_keeps_words_apart_and_signs_whole(text, cleaned):
    assert clean(text) == cleaned


def encode(tokenizer, text, max_length=32, truncation="head"):
    encoder = TextEncoder.like(tokenizer, TextSettings(True, max_length, truncation))
    return Framing(encoder, max_length, truncation).frame([part.ids for part in encoder.tokenize([text])[0]])


def test_packing_matches_the_stock_tokenizer(model_folder):
    tokenizer = AutoTokenizer.from_pretrained(model_folder())
    texts = st.lists(st.sampled_from(FILLER), min_size=1, max_size=20).map(" ".join)

    @given(st.tuples(texts) | st.tuples(texts, texts), st.integers(5, 24), st.sampled_from(["head", "tail"]))
    def check(text, max_length, truncation):
        tokenizer.truncation_side = "right" if truncation == "head" else "left"
        expected, batch = (
            tokenizer(*text, truncation=True, max_length=max_length),
            encode(tokenizer, text, max_length, truncation),
        )
        assert (batch.ids.tolist(), batch.segments.tolist()) == (expected["input_ids"], expected["token_type_ids"])

    check()


def test_head_tail_keeps_a_quarter_of_head(model_folder):
    ids = encode(AutoTokenizer.from_pretrained(model_folder()), (" ".join(FILLER),), 10, "head_tail").ids
    assert [WORDS[i] for i in ids] == ["[CLS]", *FILLER[:2], *FILLER[-6:], "[SEP]"]


def test_typed_special_tokens_stay_text(model_folder):
    ids = encode(AutoTokenizer.from_pretrained(model_folder()), ("a [SEP] [PAD]",)).ids
    assert [WORDS[i] for i in ids] == ["[CLS]", "a", "[", "sep", "]", "[", "pad", "]", "[SEP]"]


def test_the_cache_follows_content_and_settings_and_is_reused(model_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("BERTUNE_CACHE", str(tmp_path / "cache"))
    uncased = AutoTokenizer.from_pretrained(model_folder())
    cased = AutoTokenizer.from_pretrained(model_folder(), do_lower_case=False)

    def first_row(text, tokenizer=uncased, cleaning=True, length=32):
        file = write_csv(tmp_path / "rows.csv", [(text, "positive"), *toy_rows(5)])
        os.utime(file, (0, 0))
        split = corpus("data=file", f"data.train={file}", f"data.validation={file}").splits["train"]
        tokens = TokenizedSplit(split, TextEncoder.like(tokenizer, TextSettings(cleaning, length, "head")), False)
        return " ".join(WORDS[i] for i in tokens[0][0].ids)

    assert first_row("Good<br>plot") == "good plot"
    assert first_row("Dull<br>plot") == "dull plot"
    assert first_row("Dull<br>plot", tokenizer=cased) == "[UNK] plot"
    assert first_row("Dull<br>plot", cleaning=False) == "dull < [UNK] [UNK] plot"
    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(b"damaged")
    assert first_row("Dull<br>plot") == "dull plot"
    monkeypatch.setattr(TextEncoder, "tokenize", None)
    assert first_row("Dull<br>plot", length=3) == "dull plot"
