"""Label cells as people, spreadsheets and pandas write them."""

import json
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bertune
from bertune.config.compose import compose
from bertune.data.lists import is_written_list, parse_list
from bertune.tasks.corpus import load_corpus
from toys import toy_rows, write_csv, write_json_lines

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TEXTS = [text for text, _ in toy_rows(60)]


def load(file, task, *overrides):
    """A file's labels in its own order, the fitted task, and the notes on the file."""
    settings = ["data=file", f"task={task}", f"data.train={file}", f"data.validation={file}", *overrides]
    corpus = load_corpus(compose(settings)[0].config())
    notes = [note for note in corpus.notes if "also occur in training" not in note]
    return corpus.splits["validation"].labels.tolist(), corpus.task, notes


@pytest.fixture
def column(tmp_path):
    """Writes a table with these label cells, and then any further rows."""
    return lambda cells, *more, name="rows.csv": write_csv(tmp_path / name, [*zip(TEXTS, cells, strict=False), *more])


words = st.lists(st.text("ab é'\"\\,[](){}:.\n中", min_size=1, max_size=12), max_size=30)


@given(words)
def test_a_list_reads_back_however_python_prints_it(items):
    array = np.array(items, dtype=object)
    spellings = [json.dumps(items), str(items), str(tuple(items)), str(array), repr(array), repr(np.array(items))]
    for cell in [*spellings, str(list(np.array(items)))]:
        assert is_written_list(cell) and parse_list(cell) == items


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("[science fiction, children's books]", ["science fiction", "children's books"]),
        ('{drama,"film noir"}', ["drama", "film noir"]),
        ("[rock 'n' roll, jazz]", ["rock 'n' roll", "jazz"]),
        ("[nan 'a b']", [None, "a b"]),
        ('c("drama")', ["drama"]),
        ("set()", []),
        ("[ 3 10\n  0]", [3, 10, 0]),
        ("{'text': array(['a b'], dtype=object), 'at': array([4], dtype=int32)}", {"text": ["a b"], "at": [4]}),
        ("[{'start': np.int64(0), 'label': 'X'}\n {'start': 5}]", [{"start": 0, "label": "X"}, {"start": 5}]),
    ],
)
@pytest.mark.quick
def test_other_spellings_of_lists(cell, value):
    assert parse_list(cell) == value


@pytest.mark.parametrize("values", [np.arange(2000), np.arange(2000).astype(str)])
def test_an_array_that_numpy_shortened_is_refused(values):
    with pytest.raises(ValueError, match="shortened"):
        parse_list(str(values))


@pytest.mark.parametrize(
    "other", ["Déjà-vu.", unicodedata.normalize("NFD", "déjà-vu"), "déjà\u2013vu", "dé\u00adjà-vu", "\uff44éjà-vu"]
)
def test_spellings_of_a_class_are_merged_and_counted(cli, column, other):
    report = json.loads(cli("check", column(["new", "déjà-vu"] * 5 + [other] * 2), "--json")[1])
    assert report["labels"] == {"déjà-vu": 7, "new": 5}
    assert len(report["notes"]) == 1 and "as 'déjà-vu' (2 times" in report["notes"][0]


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_spreadsheet_errors_and_totals_are_left_out(column, task):
    clean = [1, 2, 3] * 5
    file = column([*clean, "#N/A", "#DIV/0!", "#BEZUG!", "Err:502"], ("Average:", 2.1), ("Grand Total", 30))
    labels, _, notes = load(file, task)
    assert labels == load(column(clean, name="clean.csv"), task)[0]
    assert [note.partition(": ")[2] for note in notes] == [
        "left out 4 with a spreadsheet error, such as #N/A, for a label (rows 17, 18, 19, 20).",
        "left out 2 with a total or an average of the other rows for a label (rows 21, 22).",
    ]


def test_hashtags_and_a_review_that_says_average_are_data(column):
    assert load(column(["#NYC", "#wow!"] * 3), "classification")[1].labels == ["#NYC", "#wow!"]
    assert load(column([1, 3, 5] * 2, ("Average.", 3)), "regression")[::2] == ([1, 3, 5, 1, 3, 5, 3], [])


@pytest.mark.parametrize(
    "names", [["#U.S.", "#1/2", "other"], ["#NV", "#WOW!", "#CA", "####"], ["10²", "102", "C#", "C"]]
)
def test_labels_that_only_resemble_errors_or_each_other_are_kept(column, names):
    labels, _, (note,) = load(column([*names * 3, "#N/A"]), "classification")
    assert labels == names * 3 and "left out 1 with a spreadsheet error" in note


@pytest.mark.quick
def test_a_footer_must_sum_up_its_column(column):
    scores = [1.5, 8.5, 2.25, 7.75]
    assert load(column(scores, ("total", 6.1), ("mean", 2.437)), "regression")[::2] == ([*scores, 6.1, 2.437], [])
    assert load(column(scores, ("Mean", 5), ("Max", 8.5)), "regression")[0] == scores


@pytest.mark.parametrize(
    ("task", "cells", "note"),
    [
        ("classification", ["a", "b"] * 9 + ["c", ""], "only one row has the label 'c'"),
        ("classification", [0, 1, "NA"] * 3, "'NA' is read as a class (3 rows)"),
        ("multilabel", ["a|b", "a", "b"] + [""] * 9, "9 of 12 label cells are blank"),
        ("multilabel", ["a|b", "", "a", "b", "a"] * 2, "2 of 10 label cells are blank (rows 3, 8)"),
        ("multilabel", ["perl regex", "java regex", "java swing"] * 3, "no row has more than one label"),
        ("multilabel", ["a|b", "None", "b"] * 3, "'None' is read as a label (3 rows)"),
        ("multilabel", ["Arts, culture", "Sport", "News"] * 2, "split at ',' in 2 cells (rows 2, 5)"),
        ("regression", [1, 2, 3, 4] * 9 + [-999], "except for -999 (row 38)"),
    ],
)
def test_check_says_all_that_training_does(cli, column, task, cells, note):
    notes = load(file := column(cells), task)[2]
    assert any(note in one for one in notes)
    assert json.loads(cli("check", file, "--task", task, "--json")[1])["notes"] == notes
    shown = cli("check", file, "--task", task)[1]
    assert all(one in shown for one in notes)


SETS = [["art", "film noir"], ["art"], ["film noir"], ["art", "war"], ["war"], ["art", "film noir", "war"]] * 4


@pytest.mark.parametrize(
    "write",
    [mark.join for mark in ("\n", "\r\n", ",\n", " / ", "、")]
    + [lambda labels: str(tuple(labels)), lambda labels: str(set(labels)), lambda labels: str(np.array(labels))],
)
def test_label_sets_in_any_spelling(column, write):
    assert load(column(map(write, SETS)), "multilabel")[0] == SETS


@pytest.mark.parametrize(("usual", "stray"), [(", ", ";"), (", ", "|"), ("|", ","), (";", "\n")])
def test_one_stray_separator_changes_no_other_row(column, usual, stray):
    labels, _, (note,) = load(column([*map(usual.join, SETS), f"art{stray}war"]), "multilabel")
    assert labels == [*SETS, ["art", "war"]]
    assert f"at {stray!r} in 1 cell (row " in note


def test_a_name_may_hold_a_comma_or_a_slash(column):
    cells = ["food, drink"] * 20 + ["food, drink|AC/DC", "AC/DC", "food"]
    _, task, notes = load(column(cells), "multilabel")
    assert (task.labels, notes) == (["AC/DC", "food", "food, drink"], [])


@pytest.mark.parametrize("name", ["pop rock", "pop/rock", "pop & rock"])
def test_a_name_may_be_made_of_other_names(column, name):
    _, task, notes = load(column(["pop", "rock|jazz", "rock", name] * 3), "multilabel")
    assert (set(task.labels), notes) == ({"pop", "rock", "jazz", name}, [])


@pytest.mark.parametrize(("yes", "no"), [("Y", "N"), ("✔️", ""), ("✓", "x"), ("WAHR", "FALSCH"), ("x", "-")])
def test_columns_of_flags_are_taken_or_named(tmp_path, yes, no):
    rows = [(text, n % 2, [yes, no, no][n % 3], "yes", 0, ["hot", "cold"][n % 2]) for n, text in enumerate(TEXTS[:12])]
    rows.append(("Total", 6, 4, "", 0, ""))
    header = ("text", "rude", "spam", "seen", "deleted", "mood")
    labels, task, notes = load(write_csv(tmp_path / "wide.csv", rows, header), "multilabel")
    assert task.labels == ["rude", "spam"]
    assert labels == [["spam"], ["rude"], [], ["rude", "spam"], [], ["rude"]] * 2
    assert all(word in note for word, note in zip(["a total", "'seen'", "'deleted'", "'mood'"], notes, strict=True))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["✓✗✗", "✗✓✗", "✓✓✗"], [["a"], ["b"], ["a", "b"]]),
        (["✓✗ ", "✗✓✗"], [["a"], ["b"]]),
        (["✓✗✗"], [["a"]]),
        (["✓x ", "  x", "✓  "], [["a", "b"], ["c"], ["a"]]),  # a blank is "no" here, so any mark is "yes"
    ],
)
def test_the_whole_table_decides_what_a_cross_means(tmp_path, flags, expected):
    def table(name, flags):
        return write_csv(tmp_path / name, [(text, *row) for text, row in zip(TEXTS, flags, strict=False)], header)

    header = ("text", "a", "b", "c")
    train, validation = table("train.csv", ["101", "010"] * 3), table("validation.csv", flags)
    assert load(train, "multilabel", f"data.validation={validation}")[0] == expected


@pytest.mark.parametrize("cells", [["[0,1]", "[1,0]"], ["[0. 1.]", "[1. 0.]", ""], ["a|b", "b|a"], ["a"]])
def test_label_sets_that_never_differ_are_refused(column, cells):
    with pytest.raises(bertune.UserError, match=r"the same labels.*task=classification"):
        load(column(cells * 10), "multilabel")


@pytest.mark.parametrize("cell", ["a|#N/A", "#REF!, b", "['#N/A']", "a|Err:502"])
def test_a_spreadsheet_error_among_labels_leaves_its_row_out(column, cell):
    _, task, (note,) = load(column([*["a|b", "a", "b"] * 2, cell]), "multilabel")
    assert task.labels == ["a", "b"] and "left out 1 with a spreadsheet error" in note


@pytest.mark.quick
def test_a_row_with_no_flag_filled_in_is_not_labelled(tmp_path):
    rows = [(text, n % 2, n // 2 % 2) for n, text in enumerate(TEXTS[:8])] + [("not yet", "", "")]
    labels, _, (note,) = load(write_csv(tmp_path / "wide.csv", rows, ("text", "rude", "spam")), "multilabel")
    assert len(labels) == 8 and "blank label (row 10)" in note


@pytest.mark.parametrize(("thousands", "decimal"), [(",", "."), (".", ","), ("\u202f", ","), ("'", "."), ("", ",")])
@pytest.mark.quick
def test_numbers_follow_their_columns_convention(column, thousands, decimal):
    numbers = [2000, 1450, 950, 800.5, -12345.25, 1200300, 0.125]
    cells = [f"{number:,}".translate({ord(","): thousands, ord("."): decimal}) for number in numbers]
    assert load(column(cells), "regression")[0] == numbers


@pytest.mark.parametrize("cells", [["950", "1.200"], ["7", "1,200"], ["3,5", "4.250"], ["13,5", "2.5", "4.250"]])
def test_a_number_that_the_column_does_not_settle_is_refused(column, cells):
    with pytest.raises(bertune.UserError, match=rf"row {len(cells) + 1}: the label '{cells[-1]}' could be"):
        load(column(cells), "regression")


def test_three_decimals_are_decimals_unless_training_says_otherwise(column):
    test = column(["3.800", "1.000", "4.250"], name="test.csv")
    assert load(test, "regression")[::2] == ([3.8, 1, 4.25], [])
    train = column(["800,50", "2.000", "5.100"])
    assert load(train, "regression", f"data.validation={test}")[0] == [3800, 1000, 4250]


def test_a_small_first_label_does_not_turn_decimals_into_thousands(column):
    assert load(column(["1.250", "980.125", "875.500", "990.375"]), "regression")[0] == [1.25, 980.125, 875.5, 990.375]


def test_a_point_that_is_taken_for_a_decimal_one_among_semicolons_is_named(tmp_path):
    (file := tmp_path / "rows.csv").write_text("text;price\na big lamp;1.200\na small lamp;2.450\n")
    labels, _, (note,) = load(file, "regression")
    assert labels == [1.2, 2.45] and "If it means 1200" in note


def test_a_large_offset_costs_no_precision(train, tmp_path):
    def predictions(offset):
        rows = [(text, offset + 10 * (label == "positive")) for text, label in toy_rows(32)]
        file = write_csv(tmp_path / f"{offset}.csv", rows)
        settings = [f"data.train={file}", f"data.validation={file}", "data.test=null", "monitor=null"]
        return [one["prediction"] - offset for one in bertune.load(train("task=regression", *settings)).predict(TEXTS)]

    plain = predictions(0)
    assert np.ptp(plain) > 0.01
    assert predictions(1_700_000_000) == pytest.approx(plain, abs=1e-4)


SENTENCES = [["Ann", "O'Neil", "left", ",", "didn't", "she", '"'], ["to", "New", "York", *["and"] * 30]]
TAGS = [["B-PER", "I-PER", *"OOOOO"], ["O", "B-LOC", "I-LOC", *"O" * 30]]


@pytest.mark.parametrize("kind", [list, tuple, np.array])
@pytest.mark.parametrize("names", [("tokens", "tags"), ("sentence", "labels")])
def test_words_and_tags_saved_by_pandas_are_those_of_json(tmp_path, kind, names):
    table = pd.DataFrame({name: list(map(kind, rows)) for name, rows in zip(names, [SENTENCES, TAGS], strict=True)})
    table.to_csv(tmp_path / "rows.csv")
    labels, _, notes = load(tmp_path / "rows.csv", "tagging")
    assert ([[one["text"] for one in row] for row in labels], notes) == ([["Ann O'Neil"], ["New York"]], [])


def test_tags_that_differ_in_case_are_one_type(tmp_path):
    rows = [{"tokens": ["Ann", "Lee", "left"], "tags": tags} for tags in [["B-PER", "I-PER", "O"]] * 2]
    rows.append({"tokens": ["Bo", "Li", "left"], "tags": ["b-per", "I-PER", "o"]})
    labels, task, (note,) = load(write_json_lines(tmp_path / "rows.jsonl", rows), "tagging")
    assert task.labels == ["O", "B-PER", "I-PER"] and "'per' as 'PER'" in note
    assert [(one["text"], one["label"]) for one in labels[-1]] == [("Bo Li", "PER")]


def spans_file(folder, text, offsets):
    """Four rows, each with the entity "Maria". `offsets` gives its start and end from the text before it."""
    befores = [f"{text} {'so ' * n}" for n in range(4)]
    rows = [{"text": f"{before}Maria went walking", "spans": [[*offsets(before), "PER"]]} for before in befores]
    return write_json_lines(folder / "rows.jsonl", rows)


@pytest.mark.parametrize(
    ("text", "length", "size", "cause"),
    [
        ("hi\r\nall\r\n", lambda text: len(text.replace("\r\n", "\n")), 5, "Windows line break"),
        ("hi\nall\n", lambda text: len(text.replace("\n", "\r\n")), 5, "two characters"),
        ("hi 🎉🎉", lambda text: len(text.encode("utf-16-le")) // 2, 5, "JavaScript"),
        ("très tôt", lambda text: len(text.encode()), 5, "bytes"),
        ("tre\u0300s", lambda text: len(unicodedata.normalize("NFC", text)), 5, "accents"),
        ("hi", len, 4, "last character"),
        ("hi", lambda text: len(text) + 1, 4, "count from 1"),
    ],
)
def test_offsets_that_are_counted_another_way_are_converted(tmp_path, text, length, size, cause):
    file = spans_file(tmp_path, text, lambda before: (length(before), length(before) + size))
    labels, _, (note,) = load(file, "tagging")
    assert [one["text"] for (one,) in labels] == ["Maria"] * 4
    assert "moved 4 spans" in note and cause in note


def test_a_few_spans_inside_words_do_not_move_the_others(tmp_path):
    rows = [{"text": "我昨天在北京见到了他的朋友们", "spans": [[4, 6, "LOC"]]}] * 20
    rows += [{"text": "他买了iPhone13很开心", "spans": [[3, 9, "ITEM"]]}] * 3
    labels = load(write_json_lines(tmp_path / "rows.jsonl", rows), "tagging")[0]
    assert [one["text"] for (one,) in labels] == ["北京"] * 20 + ["iPhone"] * 3


def test_spans_that_miss_their_words_are_refused(tmp_path):
    with pytest.raises(bertune.UserError, match="row 1: the span 6 to 11 holds 'ia we'"):
        load(spans_file(tmp_path, "hi", lambda before: (len(before) + 3, len(before) + 8)), "tagging")


def test_answers_saved_by_pandas_are_read_and_a_wrong_offset_is_counted(tmp_path):
    answers = [{"text": np.array(["red"], object), "answer_start": np.array([start])} for start in (12, 11)]
    table = pd.DataFrame({"question": ["Car?", "Its colour?"], "context": "red sky, my red car", "answers": answers})
    table.to_csv(tmp_path / "rows.csv", index=False)
    labels, _, (note,) = load(tmp_path / "rows.csv", "qa")
    assert labels == [[{"text": "red", "start": 12}]] * 2 and "1 question (row 3)" in note
