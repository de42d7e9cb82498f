"""Choosing the text and label columns."""

import numpy as np
import pyarrow as pa
import pytest

from bertune.config.schema import FileOptions
from bertune.data.files import Columns, Table, choose_columns
from bertune.errors import UserError

pytestmark = pytest.mark.quick

ROWS = 40
PROSE = [f"This is review number {row}" for row in range(ROWS)]
IDS = list(range(ROWS))
BITS = [row % 2 for row in range(ROWS)]
WORDS = [("bad", "good")[bit] for bit in BITS]
DATES = [f"2024-03-0{1 + bit}" for bit in BITS]


def choose(cells, need="required", **options):
    cells = pa.table(cells)
    return choose_columns(Table("data.csv", cells, np.arange(len(cells))), FileOptions(**options), need)


@pytest.mark.parametrize(
    ("cells", "text", "label"),
    [
        ({"idx": IDS, "sentence": PROSE, "label": BITS}, "sentence", "label"),
        ({"text": PROSE, "label": BITS, "label_text": WORDS}, "text", "label"),
        ({"title": PROSE, "ReviewText": PROSE, "Stars": BITS, "country": WORDS}, "ReviewText", "Stars"),
        ({"text": PROSE, "user_id": BITS, "when": DATES, "mood": WORDS}, "text", "mood"),
        (
            {"tweet": PROSE, "airline_sentiment": WORDS, "sentiment_confidence": BITS},
            "tweet",
            "airline_sentiment",
        ),
        ({"feedback": PROSE, "category_id": BITS}, "feedback", "category_id"),
        ({"0": IDS, "1": WORDS, "2": PROSE}, "2", "1"),
        ({"a": [f"这部电影真的很好看{row}" for row in IDS], "b": [bool(bit) for bit in BITS]}, "a", "b"),
        ({"a": ["Great film", "Awful"], "b": ["pos", "neg"]}, "a", "b"),
        ({"a": PROSE[:2] * 20, "b": WORDS}, "a", "b"),
        ({"a": PROSE, "b": ["pos"] * ROWS}, "a", "b"),
        ({"a": PROSE, "b": ["web"] * ROWS, "c": WORDS}, "a", "c"),
        ({"a": PROSE * 100, "b": ["web"] * 4000, "c": sorted(WORDS * 100)}, "a", "c"),
    ],
)
def test_the_one_sensible_reading(cells, text, label):
    assert choose(cells) == Columns(text, None, label)


def test_options_by_name_or_position():
    cells = {"First": PROSE, "Second": PROSE, "id": BITS}
    assert choose(cells, text=" first ", text_pair="1", label="ID") == Columns("First", "Second", "id")
    with pytest.raises(UserError, match="must be different"):
        choose(cells, text="first", label="0")


@pytest.mark.parametrize("wanted", ["lable", "2", "-1"])
def test_a_missing_column_lists_the_columns(wanted):
    with pytest.raises(UserError, match=r"no column.*0 'text', 1 'label'.*data\.label=.*--label"):
        choose({"text": PROSE, "label": BITS}, label=wanted)


def test_two_texts_are_ambiguous():
    with pytest.raises(UserError, match=r"'sentence1' or 'sentence2'.*data\.text=.*data\.text_pair="):
        choose({"sentence1": PROSE, "sentence2": PROSE, "label": BITS})


@pytest.mark.parametrize("need", ["required", "optional"])
def test_two_labels_are_ambiguous(need):
    with pytest.raises(UserError, match=r"'rating' or 'feedback'.*--label"):
        choose({"rating": BITS, "review": PROSE, "feedback": BITS}, need)


@pytest.mark.parametrize("other", [{}, {"id": BITS}, {"n": IDS}, {"code": [f"x{row}" for row in IDS]}])
def test_an_id_is_never_a_label(other):
    assert choose({"text": PROSE} | other, "optional").label is None
    with pytest.raises(UserError, match="no column looks like a label"):
        choose({"text": PROSE} | other)


def test_a_label_column_left_blank_is_no_label():
    assert choose({"text": PROSE, "label": [""] * ROWS}, "optional").label is None


def test_prediction_ignores_labels():
    assert choose({"a": WORDS, "b": PROSE, "c": BITS}, "ignored", label="gone") == Columns("b", None, None)
    assert choose({"0": ["42"]}, "ignored") == Columns("0", None, None)


def test_no_text():
    with pytest.raises(UserError, match=r"no column looks like text.*--text"):
        choose({"x": IDS, "label": BITS})
