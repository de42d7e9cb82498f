"""What `predict` does to a user's files: every cell comes through, and nobody's work is replaced."""

import csv
import datetime
import json
import math
import sys
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from bertune.config.schema import FileOptions
from bertune.data.files import read_table
from bertune.data.files.writers import write_as
from bertune.errors import UserError
from bertune.tasks import Regression
from toys import json_lines, toy_rows, write_csv, write_json_lines

SUFFIXES = ["csv", "xlsx", "parquet", "jsonl"]
PIECES = [
    *"'\"=+-@,;|\t\r\n \\\0\x1f\x85\ufeff\u2028😀é",
    "\r\n",
    ", ",
    "good",
    "007",
    "1.10",
    "NaN",
    "_x000D_",
    "_x0041",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
NAMES = st.sampled_from(["id", "2024", "a, b; c", "=sum", "'@x", "Is it any good?", "two\nlines", 'say "hi"', "good"])
INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, -5, 2**53 + 1])
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
NESTED = st.lists(TEXTS, max_size=2) | st.lists(INTEGERS, max_size=2)
# The kinds of column that each format can hold.
KINDS = {
    "csv": [TEXTS],
    "jsonl": [TEXTS, INTEGERS, FLOATS, st.booleans(), INTEGERS | FLOATS, TEXTS | st.integers() | st.booleans(), NESTED],
    "parquet": [TEXTS, INTEGERS, FLOATS, st.booleans(), st.dates(), st.datetimes(), st.times()],
    "xlsx": [
        TEXTS,
        st.integers(-(10**14), 10**14),
        st.booleans(),
        st.dates(datetime.date(1950, 1, 1)),
        TEXTS | st.just(0.25),
    ],
}


@pytest.fixture
def predict(cli, trained):
    def predict(*arguments):
        status, out, err = cli("predict", trained.path, *arguments)
        assert status == 0, err
        return out, err

    return predict


@st.composite
def tables(draw, suffix):
    """Names and rows. Any row but the first and the last may be wholly blank."""
    names = draw(st.lists(NAMES, max_size=3, unique=True))
    cells = [st.none() | draw(st.sampled_from(KINDS[suffix])) for _ in names]
    blank = st.just(("", *[None] * len(names)))
    filled = st.tuples(TEXTS.map(lambda text: f"{text} film"), *cells)
    rows = [draw(filled), *draw(st.lists(st.tuples(TEXTS, *cells) | blank, max_size=4)), draw(filled)]
    return ["text", *names], rows


def write_records(records, path):
    write_as(path.suffix, records, path)


def save(path, names, rows):
    records = [dict(zip(names, row, strict=True)) for row in rows]
    if path.suffix == ".csv":
        # Quotes on every cell show that none is a lone one.
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows([names, *rows])
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".jsonl":
        write_json_lines(path, records)
    else:
        write_records(records, path)  # openpyxl alone refuses control characters


def is_same(read, written):
    """Whether the cell has the same value, if perhaps as text."""
    if written in (None, "") or read in (None, ""):
        return read in (None, "") and written in (None, "")
    if not isinstance(read, str) or isinstance(written, str):
        return read == written
    if isinstance(written, datetime.datetime):
        return datetime.datetime.fromisoformat(read) == written
    if isinstance(written, datetime.date | datetime.time):
        return read == str(written)
    return json.loads(read.lower() if isinstance(written, bool) else read) == written


@pytest.mark.parametrize("source", SUFFIXES)
@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_any_table_reads_back_with_the_same_rows_and_cells(predict, source, data):
    names, rows = data.draw(tables(source))
    save(file := Path(f"in.{source}"), names, rows)
    for suffix in SUFFIXES:
        predict("--input", file, "--text", "text", "--output", f"out.{suffix}")
        cells = read_table(f"out.{suffix}", FileOptions()).cells
        assert (cells.column_names[: len(names) + 1], len(cells)) == ([*names, "prediction"], len(rows))
        for row, read in zip(rows, cells.to_pylist(), strict=True):
            assert all(map(is_same, read.values(), row)), (suffix, row, read)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@settings(max_examples=100, suppress_health_check=list(HealthCheck))
@given(name=NAMES, texts=st.lists(TEXTS | st.sampled_from(["a,1\nb", "good"]), min_size=1, max_size=5))
def test_a_text_and_a_number_are_enough_to_read_back(tmp_path, suffix, name, texts):
    records = [{name: text} | Regression().example_output() for text in texts]
    write_records(records, path := tmp_path / f"out.{suffix}")
    assert read_table(path, FileOptions()).cells.to_pydict() == {name: texts, "prediction": ["0.0"] * len(texts)}


def test_formulas_are_guarded_and_counted(predict):
    texts = ["@ann good", "'=bad", "'tis good", "-5", " +good"]
    _, err = predict(
        "--input", write_json_lines(Path("in.jsonl"), [{"text": one} for one in texts]), "--output", "a.csv"
    )
    with Path("a.csv").open(newline="") as file:
        assert [row["text"] for row in csv.DictReader(file)] == ["'@ann good", "''=bad", "'tis good", "-5", "' +good"]
    assert "3 cells got a leading apostrophe" in err


def test_a_sheet_keeps_its_types_and_formats(predict):
    book, day, moment = openpyxl.Workbook(), datetime.datetime(2031, 7, 9), datetime.datetime(2031, 7, 9, 8, 15)
    for row in (["text", "code", "share", "when", "paid"], ["good", 501, 0.35, day, True], ["bad", 7, 1, moment, None]):
        book.active.append(row)
    for cell, form in {"B2": "00000", "B3": r"000\-00", "C2": "0%", "D2": "dd.mm.yyyy"}.items():
        book.active[cell].number_format = form
    book.save("in.xlsx")
    for suffix in ("xlsx", "parquet"):
        predict("--input", "in.xlsx", "--output", f"out.{suffix}")
    for before, after in zip(book.active, openpyxl.load_workbook("out.xlsx").active, strict=True):
        assert [(one.value, one.number_format) for one in after[:5]] == [
            (one.value, one.number_format) for one in before
        ]
    assert pq.read_table("out.parquet", columns=["code", "share", "when", "paid"]).to_pydict() == {
        "code": ["00501", "000-07"],
        "share": [0.35, 1],
        "when": [day, moment],
        "paid": [True, None],
    }
    assert list(json_lines(predict("--input", "in.xlsx")[0])[0].values())[:5] == [
        "good",
        "00501",
        0.35,
        "2031-07-09",
        True,
    ]


def test_blank_rows_keep_their_place_but_empty_lines_of_plain_text_do_not(predict):
    for name, content, texts, note in [
        ("a.csv", 'text\ngood\n\n""\nbad\n\n', ["good", "", "", "bad"], "2 of the texts are blank"),
        ("b.csv", "id,text\n1,good\n\n,\n3,bad\n", ["good", "", "bad"], "1 of the texts is blank"),
        ("c.txt", "good film\n\nbad film\n", ["good film", "bad film"], "skipped 1 empty line"),
    ]:
        Path(name).write_text(content)
        out, err = predict("--input", name)
        assert ([record["text"] for record in json_lines(out)], note in err) == (texts, True)


def test_numbers_that_json_lacks_are_counted(predict):
    pq.write_table(pa.table({"text": ["good NaN", "bad"], "x": [math.inf, 1]}), "in.parquet")
    assert "1 number became null" in predict("--input", "in.parquet")[1]


def test_predict_and_evaluate_name_a_guessed_encoding(cli, trained):
    Path("in.csv").write_bytes("text,label\nGröße schön,positive\nbad film,negative\n".encode("cp1252"))
    for command in ("predict", "evaluate"):
        assert "guessed to be Windows-1252" in cli(command, trained.path, "--input", "in.csv")[2]


def test_excel_counts_utf16_units_and_has_a_last_column(tmp_path):
    path, longest = tmp_path / "a.xlsx", "😀" * 16_000 + "\r" * 767
    write_records([{"text": longest}], path)
    assert unescape(openpyxl.load_workbook(path).active["A2"].value) == longest
    with pytest.raises(UserError, match="32,767 characters"):
        write_records([{"text": longest + "a"}], path)
    with pytest.raises(UserError, match="16,384 columns"):
        write_records([dict.fromkeys(map(str, range(16_385)), 1)], path)


def test_an_edited_or_foreign_output_needs_force(cli, trained, predict):
    predict("good", "--output", "edited.csv")
    Path("edited.csv").write_text(Path("edited.csv").read_text().replace("good", "fine"))
    for output in (Path("edited.csv"), write_csv(Path("foreign.csv"), toy_rows(3), ("text", "prediction"))):
        before = output.read_bytes()
        assert "--force" in cli("predict", "no-such-model", "good", "--output", output)[2]
        assert output.read_bytes() == before
        assert "Replaced" in predict("good", "--output", output, "--force")[1]


def test_the_input_is_never_the_output(cli, trained, monkeypatch):
    before = (file := write_csv(Path("in.csv"), toy_rows(3))).read_bytes()
    Path("soft.csv").symlink_to(file)
    Path("hard.csv").hardlink_to(file)
    with file.open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        for source in (["--input", file], ["--input", "soft.csv"], []):
            for output in ("in.csv", "soft.csv", "hard.csv"):
                assert "is the input file" in cli("predict", trained.path, *source, "--output", output, "--force")[2]
    assert file.read_bytes() == before
