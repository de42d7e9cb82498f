"""Sources, labels, splits, cleaning and the tokenised cache."""

import json
import os
from collections import Counter

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from bertune import UserError
from bertune.config.compose import compose
from bertune.data.cleaning import clean
from bertune.data.encoding import TextEncoder, TextSettings
from bertune.data.framing import Framing
from bertune.data.splits import hold_out, subset
from bertune.data.tokenized import TokenizedSplit
from bertune.tasks.corpus import load_corpus
from toys import FILLER, WORDS, toy_rows, write_csv


def corpus(*overrides, seed=42):
    return load_corpus(compose([*overrides, f"seed={seed}"])[0].config())


def contents(loaded, name):
    split = loaded.splits[name]
    return [(text, label) for (text,), label in zip(split.texts(), split.labels, strict=True)]


def write_parquet(path, **columns):
    path.parent.mkdir(exist_ok=True)
    datasets.Dataset.from_dict(columns).to_parquet(path)


@given(st.lists(st.integers(20, 200), min_size=2, max_size=5), st.floats(0.05, 0.5), st.integers(0, 99))
def test_hold_outs_and_subsets_of_label_sorted_rows_are_stratified(counts, share, seed):
    targets = np.repeat(np.arange(len(counts)), counts)
    keys = np.arange(len(targets), dtype=np.uint64)
    size = int(share * len(targets))
    chosen = subset(keys, targets, size, seed)
    assert len(set(chosen)) == size
    for part in (targets[hold_out(keys, targets, share)], targets[chosen]):
        assert np.abs(np.bincount(part, minlength=len(counts)) - share * np.array(counts)).max() < 2


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1, max_size=100))
def test_a_hold_out_never_separates_equal_texts(rows):
    keys, targets = np.array(rows).T
    held = hold_out(keys, targets, 0.3)
    assert not set(keys[held]) & set(keys[~held])


def test_equal_texts_are_equal_but_for_case_and_spacing(tmp_path):
    rows = toy_rows(100)
    file = write_csv(tmp_path / "twice.csv", rows + [(text.upper().replace(" ", "<br />"), y) for text, y in rows])
    loaded = corpus("data=file", f"data.train={file}")
    train, validation = ({clean(text).lower() for text, _ in contents(loaded, name)} for name in loaded.splits)
    assert len(validation) == 10
    assert not train & validation


def test_overlap_between_given_splits_is_shown(tmp_path):
    rows = toy_rows(30)
    train, test = write_csv(tmp_path / "a.csv", rows[:20]), write_csv(tmp_path / "b.csv", rows[17:])
    notes = corpus("data=file", f"data.train={train}", f"data.validation={test}").notes
    assert notes == ["3 of the 13 validation texts also occur in training."]


def test_the_seed_draws_the_training_subset_but_not_the_split():
    first, second = (corpus("data.limit_train=100", "data.limit_eval=50", seed=seed) for seed in (0, 1))
    assert contents(first, "validation") == contents(second, "validation")
    assert contents(first, "train") != contents(second, "train")


def test_the_sample_is_balanced_and_has_no_repeats():
    loaded = corpus()
    rows = contents(loaded, "train") + contents(loaded, "validation")
    assert Counter(label for _, label in set(rows)) == {"negative": 500, "positive": 500}


def test_a_hub_layout_with_hidden_test_labels_gets_predictions_but_no_score(train, tmp_path):
    texts, labels = zip(*toy_rows(20), strict=True)
    for split in ("train", "validation", "test"):
        targets = [-1 if split == "test" else int(label == "positive") for label in labels]
        write_parquet(tmp_path / "sst2" / f"{split}.parquet", idx=range(20), sentence=texts, label=targets)
    unset = ["data.train=null", "data.validation=null", "data.test=null"]
    run = train("data=sst2", f"data.source={tmp_path / 'sst2'}", *unset)
    assert list(run.result["metrics"]) == ["validation"]
    assert [row["text"] for row in run.predictions("test") if "label" not in row] == list(texts)
    assert [row["label"] for row in run.predictions("validation")] == list(labels)


def test_minus_one_is_a_class_where_training_has_it(tmp_path):
    file = write_csv(
        tmp_path / "signs.csv", [(text, {"negative": "-1", "positive": "+1"}[y]) for text, y in toy_rows(20)]
    )
    test = write_csv(tmp_path / "test.csv", [("bad plot", -1), ("dull film", -1)])
    loaded = corpus("data=file", f"data.train={file}", f"data.test={test}")
    assert loaded.task.labels == ["-1", "1"]
    assert contents(loaded, "test") == [("bad plot", "-1"), ("dull film", "-1")]


def test_a_hub_data_sets_own_class_names_are_used(tmp_path, monkeypatch):
    rows = datasets.Dataset.from_dict({"text": [text for text, _ in toy_rows(20)], "label": [1, 0] * 10})
    named = rows.cast_column("label", datasets.ClassLabel(names=["spam", "ham"]))
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: {"train": named, "dev": named})
    loaded = corpus("data=file", "data.source=someone/mail")
    assert [label for _, label in contents(loaded, "train")] == ["ham", "spam"] * 10
    assert loaded.task.labels == ["spam", "ham"]


def test_a_folder_of_tables_goes_through_our_reader(tmp_path):
    rows = [(text, {"negative": "None", "positive": "NA"}[label]) for text, label in toy_rows(20)]
    write_csv(tmp_path / "train.csv", rows)
    write_csv(tmp_path / "dev.csv", [("good plot", 0), ("bad plot", 1)])
    loaded = corpus("data=file", f"data.source={tmp_path}")
    assert contents(loaded, "train") == rows
    assert loaded.notes == [f"{tmp_path / 'dev.csv'} has integers for labels: reading 0 as NA, 1 as None."]


def test_bertune_data_holds_local_copies(tmp_path, monkeypatch):
    write_parquet(tmp_path / "sst5" / "train.parquet", text=[text for text, _ in toy_rows(20)], label=[0, 4] * 10)
    monkeypatch.setenv("BERTUNE_DATA", str(tmp_path))
    assert {label for _, label in contents(corpus("data=sst5"), "train")} == {"very negative", "very positive"}


def test_an_unreachable_hub_says_how_to_use_a_local_copy(monkeypatch):
    monkeypatch.delenv("BERTUNE_DATA", raising=False)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"Hugging Face Hub.*data\.source=PATH.*BERTUNE_DATA"):
        corpus("data=imdb", "data.hub_id=nobody/nothing")


def test_imdb_and_sst2_load_from_their_original_downloads(tmp_path):
    rows = toy_rows(24)
    for number, (text, label) in enumerate([*rows, ("unlabelled", "unsup")]):
        folder = (
            tmp_path
            / "aclImdb"
            / ("test" if 20 <= number < 24 else "train")
            / label.replace("itive", "").replace("ative", "")
        )
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}_7.txt").write_text(text)
    (tmp_path / "aclImdb" / "train" / "urls_pos.txt").write_text("not a review")
    stanford = corpus("data=imdb", f"data.source={tmp_path / 'aclImdb'}")
    assert sorted(contents(stanford, "train") + contents(stanford, "validation")) == sorted(rows[:20])
    assert sorted(contents(stanford, "test")) == sorted(rows[20:])

    kaggle = corpus(
        "data=imdb", f"data.source={write_csv(tmp_path / 'IMDB Dataset.csv', rows, ('review', 'sentiment'))}"
    )
    assert sorted(contents(kaggle, "train") + contents(kaggle, "validation")) == sorted(rows)

    (glue := tmp_path / "SST-2").mkdir()
    for name, part in {"train": rows[:20], "dev": rows[20:]}.items():
        lines = [f"{text}\t{int(label == 'positive')}\n" for text, label in part]
        (glue / f"{name}.tsv").write_text("sentence\tlabel\n" + "".join(lines))
    (glue / "test.tsv").write_text("index\tsentence\n0\tgood film\n1\tbad film\n")
    loaded = corpus("data=sst2", f"data.source={glue}")
    assert (contents(loaded, "train"), contents(loaded, "validation")) == (rows[:20], rows[20:])
    assert loaded.splits["test"].labels is None


@pytest.mark.parametrize(
    ("name", "rows"),
    [("imdb", [25_000, 25_000]), ("sst2", [67_349 + 872, 1821]), ("sst5", [8544 + 1101, 0])],
)
def test_the_real_data_sets_load_whole(real_data, name, rows):
    splits = corpus(f"data={name}", f"data.source={real_data / name}").splits
    assert [len(splits["train"]) + len(splits["validation"]), len(splits.get("test", ()))] == rows


def test_spellings_of_one_label_are_one_class(tmp_path):
    spellings = [1, 1.0, " 1", "1.0", 2, 2, "10", 10.0]
    lines = [json.dumps({"text": text, "label": y}) for (text, _), y in zip(toy_rows(8), spellings, strict=True)]
    (file := tmp_path / "numbers.jsonl").write_text("\n".join(lines))
    assert corpus("data=file", f"data.train={file}").task.labels == ["1", "2", "10"]

    rows = [("NA", "Positive "), ("null", "positive"), ("nan", "positive"), ("None", "NEG"), ("x", "NEG")]
    file = write_csv(tmp_path / "words.csv", rows)
    loaded = corpus("data=file", f"data.train={file}", f"data.validation={file}")
    assert contents(loaded, "train") == [(text, "NEG" if y == "NEG" else "positive") for text, y in rows]


def test_blank_rows_are_left_out_and_counted_with_their_numbers(tmp_path):
    file = write_csv(tmp_path / "gaps.csv", [(" ", "positive"), ("good", ""), ("<br />", "negative"), *toy_rows(20)])
    loaded = corpus("data=file", f"data.train={file}")
    assert sum(map(len, loaded.splits.values())) == 20
    assert [note.partition(": ")[2] for note in loaded.notes] == [
        "left out 2 with a blank text (rows 2, 4).",
        "left out 1 with a blank label (row 3).",
    ]


def test_an_unknown_label_or_a_single_class_is_refused(tmp_path, toy_files):
    odd = write_csv(tmp_path / "odd.csv", [("good", "positive"), ("hm", "postive")])
    with pytest.raises(UserError, match=r"odd\.csv, row 3: the label 'postive' is not one of negative, positive"):
        corpus("data=file", f"data.train={toy_files['train']}", f"data.test={odd}")
    single = write_csv(tmp_path / "single.csv", toy_rows(9, labels=["positive"]))
    with pytest.raises(UserError, match=r"single\.csv has the label 'positive'"):
        corpus("data=file", f"data.train={single}")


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
