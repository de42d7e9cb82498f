"""Public files, as they were published, against their known counts."""

import os
from collections import Counter
from pathlib import Path

import pytest

from bertune.config.schema import FileOptions
from bertune.data.files import choose_columns, read_table

FILES = Path(os.environ.get("BERTUNE_DATA", "nowhere"), "files")
PAIR = {"text": "sentence1", "text_pair": "sentence2"}

pytestmark = pytest.mark.skipif(not FILES.is_dir(), reason="BERTUNE_DATA names no folder that holds files/")


@pytest.mark.parametrize(
    ("name", "options", "rows", "text", "label", "classes"),
    [
        ("imdb/IMDB Dataset.csv", {}, 1114, "review", "sentiment", {"negative": 556, "positive": 558}),
        ("sst2/dev.tsv", {}, 872, "sentence", "label", {"0": 428, "1": 444}),
        ("uci/imdb_labelled.txt", {}, 1000, "0", "1", {"0": 500, "1": 500}),
        (
            "alexa/reviews.csv",
            {"label": "feedback"},
            3150,
            "verified_reviews",
            "feedback",
            {"0": 257, "1": 2893},
        ),
        ("banking77/train.csv", {}, 10003, "text", "category", 77),
        ("banking77/test.csv", {}, 3080, "text", "category", 77),
        ("rte/train.tsv", PAIR, 2490, "sentence1", "label", 2),
        ("rte/dev.tsv", PAIR, 277, "sentence1", "label", 2),
        ("stsb/train.tsv", PAIR, 5749, "sentence1", "score", None),
        ("stsb/dev.tsv", PAIR, 1500, "sentence1", "score", None),
        ("goemotions/train.tsv", {}, 43410, "0", "1", None),
        ("goemotions/dev.tsv", {}, 5426, "0", "1", None),
        ("copa/train.jsonl", {"text": "premise"}, 500, "premise", "label", 2),
    ],
)
def test_counts(name, options, rows, text, label, classes):
    table = read_table(FILES / name, FileOptions(**options))
    columns = choose_columns(table, FileOptions(**options), "required")
    assert (len(table.cells), columns.text, columns.label) == (rows, text, label)
    counts = Counter(table.cells[label].to_pylist())
    assert classes in (None, counts, len(counts))


@pytest.mark.parametrize("name", ["uci/imdb_labelled.txt", "rte/train.tsv", "rte/dev.tsv", "stsb/train.tsv"])
def test_files_without_quoting_keep_every_quote(name):
    table = read_table(FILES / name, FileOptions())
    lines = (FILES / name).read_text(encoding="utf-8").split("\n")
    read = ["\t".join(row.values()) for row in table.cells.to_pylist()]
    assert read == [lines[number - 1] for number in table.numbers]
