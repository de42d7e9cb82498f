"""Whatever form a table is saved in, it reads back unchanged."""

import csv
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bertune.config.schema import FileOptions
from bertune.data.files import choose_columns, read_table

WORDS = [
    "good",
    "film",
    "NA",
    "null",
    "12",
    "café",
    "it\u2019s",
    "€5",
    "so,",
    "a;b",
    "a|b",
    '"',
    '"so"',
    "\\",
]
BREAKS = ["\n", "\n\n", "\t"]
BEYOND_CP1252 = ["\x85", "\u2028", "😀", "映画"]
HEADERS = [("text", "label"), (" Review ", "SENTIMENT"), ("Sentence", " Class")]

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@st.composite
def tables(draw, pieces):
    """A header, rows in which each label repeats, and the text's position."""
    words = st.lists(st.sampled_from(pieces), max_size=5).map(" ".join)
    labels = draw(st.sampled_from([("pos", "neg"), ("0", "1"), ("very good", "bad")]))
    texts = draw(st.lists(st.tuples(words, words), min_size=4, max_size=8))
    rows = [[f"{a} seen on day {n} {b}".strip(" "), labels[n % 2]] for n, (a, b) in enumerate(texts)]
    step = draw(st.sampled_from([1, -1]))
    return list(draw(st.sampled_from(HEADERS)))[::step], [row[::step] for row in rows], int(step < 0)


def laid_out(draw, header, rows):
    """With or without a header, a title and empty rows."""
    top = draw(st.sampled_from([[], [header], [["Reviews"], header], [["Survey, 2024", ""], [], header]]))
    gap = draw(st.integers(0, len(rows)))
    return [*top, *rows[:gap], *draw(st.sampled_from([[], [[]], [["", ""], []]])), *rows[gap:]]


def save(draw, path, text, encoding, line_ends=("\n", "\r\n")):
    content = text.replace("\n", draw(st.sampled_from(line_ends))).encode(encoding)
    if draw(st.booleans()):
        path, content = path.with_name(path.name + ".gz"), gzip.compress(content)
    path.write_bytes(content)
    return path


def check(path, rows, place):
    table = read_table(path, FileOptions())
    assert [list(row.values()) for row in table.cells.to_pylist()] == rows
    columns, names = choose_columns(table, FileOptions(), "required"), table.cells.column_names
    assert (columns.text, columns.label) == (names[place], names[1 - place])


@settings(seeded, max_examples=200)
@given(st.data(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]), st.sampled_from(",;\t|"))
def test_delimited(folder, data, encoding, delimiter):
    header, rows, place = data.draw(tables(WORDS + BREAKS + ([] if encoding == "cp1252" else BEYOND_CP1252)))
    quoting, text = data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])), io.StringIO()
    writer = csv.writer(
        text, delimiter=delimiter, quoting=quoting, lineterminator=data.draw(st.sampled_from(["\n", "\r\n"]))
    )
    writer.writerows(laid_out(data.draw, header, rows))
    check(save(data.draw, folder / "a.csv", text.getvalue(), encoding, ["\n"]), rows, place)


@settings(seeded, max_examples=60)
@given(st.data(), tables(WORDS + BEYOND_CP1252), st.sampled_from(["a.tsv", "a.txt"]))
def test_tabs_without_quoting(folder, data, table, name):
    header, rows, place = table
    rows[-1][place] += ' a lone " quote'  # or a cell that happens to be quoted would be just that
    text = "".join("\t".join(row) + "\n" for row in laid_out(data.draw, header, rows))
    check(save(data.draw, folder / name, text, "utf-8"), rows, place)


@settings(seeded, max_examples=40)
@given(st.data(), tables(WORDS + BREAKS + BEYOND_CP1252), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_json(folder, data, table, encoding):
    header, rows, place = table
    records = [dict(zip(header, row, strict=True)) for row in rows]
    forms = [
        ("a.jsonl", "\n".join(json.dumps(record, ensure_ascii=False) for record in records)),
        ("a.json", json.dumps(records, indent=2, ensure_ascii=False)),
        ("a.json", json.dumps(records)),
    ]
    name, text = data.draw(st.sampled_from(forms))
    check(save(data.draw, folder / name, text, encoding), rows, place)


@settings(seeded, max_examples=20)
@given(st.data(), tables(WORDS + BREAKS + BEYOND_CP1252))
def test_xlsx_and_parquet(folder, data, table):
    header, rows, place = table
    book = openpyxl.Workbook()
    for row in laid_out(data.draw, header, rows):
        book.active.append(row)
    book.save(folder / "a.xlsx")
    check(folder / "a.xlsx", rows, place)
    pq.write_table(pa.table(list(zip(*rows, strict=True)), names=header), folder / "a.parquet")
    check(folder / "a.parquet", rows, place)
