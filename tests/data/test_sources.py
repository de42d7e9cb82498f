"""Where splits come from, and which of their rows are used."""

import json
from collections import Counter
from contextlib import nullcontext

import datasets
import pytest

from bertune import UserError
from data.test_splits import contents, corpus
from toys import toy_rows, write_csv


def write_parquet(path, **columns):
    path.parent.mkdir(exist_ok=True)
    datasets.Dataset.from_dict(columns).to_parquet(path)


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


@pytest.mark.parametrize("error", [None, FileNotFoundError])
def test_download_counts_are_off_only_while_loading(monkeypatch, error):
    rows = datasets.Dataset.from_dict({"text": [text for text, _ in toy_rows(20)], "label": [1, 0] * 10})
    during = []

    def load_dataset(*_, **__):
        during.append(datasets.config.HF_UPDATE_DOWNLOAD_COUNTS)
        if error:
            raise error
        return {"train": rows}

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
    with pytest.raises(UserError) if error else nullcontext():
        corpus("data=file", "data.source=someone/mail")
    assert (during, datasets.config.HF_UPDATE_DOWNLOAD_COUNTS) == ([False], True)
