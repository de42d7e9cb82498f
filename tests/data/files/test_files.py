"""Reading files: each format, the ways people save them, and what is refused."""

import csv
import gzip
import json
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bertune.config.schema import FileOptions
from bertune.data.files import iter_batches, read_table
from bertune.data.files.dialect import Dialect, records
from bertune.errors import UserError

ROWS = [
    ["A fine film", "pos"],
    ["Dull and slow", "neg"],
    ["Loved every minute", "pos"],
    ["Not for me", "neg"],
]
BODY = "".join(f"{text},{label}\n" for text, label in ROWS)
CLEAN = "text,label\n" + BODY


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, FileOptions(**options))

    return read


def rows(table):
    return [list(row.values()) for row in table.cells.to_pylist()]


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, content in sheets.items():
        sheet = book.create_sheet(title)
        for row in content:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", ", "),
        "text,label\n" + BODY.replace("\n", ",\n"),
        "text,label,\n" + BODY,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Reviews, March\n" + CLEAN,
        "Reviews,\nExported:,2024-03-01\n,\n" + CLEAN,
        "Umfrage\n\nMeinung,Stimmung\n" + BODY,
        "What did you think of it?,Rating\n" + BODY,
        "0,1\n" + BODY,
        BODY,
    ],
)
def test_layouts_give_the_same_rows(read, content):
    assert rows(read(content)) == ROWS


def test_numbers_are_the_lines_where_rows_start(read):
    table = read('Reviews\n\n Text ,LABEL\n"two\nlines",pos\n\n,\nno label,\n,neg\n')
    assert table.cells.column_names == ["Text", "LABEL"]
    assert rows(table) == [["two\nlines", "pos"], ["no label", ""], ["", "neg"]]
    assert table.numbers.tolist() == [4, 8, 9]
    assert table.form == "comma-separated, UTF-8, header in row 3"


def test_names_are_unique(read):
    assert read(",text,Text,label\n0,a,b,c\n").cells.column_names == ["0", "text", "Text (2)", "label"]


def test_cells_stay_as_typed(read):
    table = read("text,label\nNA,1\nnull,1.0\none\x85row\u2028still,\nNone, 1\n")
    assert rows(table) == [["NA", "1"], ["null", "1.0"], ["one\x85row\u2028still", ""], ["None", " 1"]]


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("later", ["plain again", '"another one', 'twelve inches or 12"'])
def test_lone_quotes_swallow_no_rows(read, delimiter, later):
    expected = [*ROWS, ['"never closed', "pos"], ["in between", "neg"], [later, "neg"], *ROWS]
    assert rows(read("".join(delimiter.join(row) + "\n" for row in expected))) == expected


def test_a_lone_quote_among_quoted_cells(read):
    table = read(CLEAN + '"never closed,pos\n"Good, very\nand, more",pos\n"A ""gem""",pos\n')
    assert [text for text, _ in rows(table)[4:]] == ['"never closed', "Good, very\nand, more", 'A "gem"']


def test_lone_quotes_in_two_cells_of_a_row(read):
    table = read('a\tb\tlabel\none\ttwo\t0\n"three\tfour"\t1\n', "data.tsv")
    assert rows(table)[1] == ['"three', 'four"', "1"]


@pytest.mark.parametrize("row", ["Good, very,pos", "no label", '"Good, very"', "Good, very,"])
@pytest.mark.parametrize("copies", [0, 1, 500])
def test_a_ragged_row_is_named(read, row, copies):
    with pytest.raises(UserError, match=rf"data\.csv, row {2 + 4 * copies} has \d cells? where the table has 2"):
        read(f"text,label\n{BODY * copies}{row}\n{BODY}")


def test_without_a_header_no_row_is_taken_for_a_title(read):
    assert rows(read("No label here,\n" + BODY))[0] == ["No label here", ""]
    with pytest.raises(UserError, match="row 1 has 1 cell"):
        read("No label here\n" + BODY)


def test_labels_that_are_also_headings(read):
    content = "Where is it,question\nNice,comment\nHow much,question\nThanks a lot,comment\n"
    assert len(read(content).cells) == 4


def test_a_doubtful_header_is_settled_by_the_text_option(read):
    content = "How was your stay with us?,Mood\n" + BODY
    with pytest.raises(UserError, match=r"row 1 may be a header or data.*--text"):
        read(content)
    assert len(read(content, text="0").cells) == 5
    assert len(read(content, text="how was your stay with us?").cells) == 4


def test_a_short_first_text_is_not_taken_for_a_header(read):
    with pytest.raises(UserError, match="may be a header or data"):
        read("Great,abc\nNot what I had hoped for,def\n")
    assert len(read("Wortlaut,Art,Absicht\n" + "Wo ist denn die Karte,post,question\n" * 4).cells) == 4


def test_a_text_that_names_a_charset(read):
    text = "café <meta charset=windows-1252>"
    assert rows(read(f"{CLEAN}{text},pos\n"))[-1] == [text, "pos"]


def test_a_doubtful_delimiter_is_settled_by_its_option(read):
    content = "one;two|three\nfour;five|six\n"
    with pytest.raises(UserError, match=r"semicolon and at each pipe.*--delimiter"):
        read(content)
    assert rows(read(content, delimiter="pipe"))[0] == ["one;two", "three"]
    assert rows(read(content, delimiter="none"))[0] == ["one;two|three"]


def test_one_text_a_line(read):
    texts = ["Great", "Well, it was fine", '"Quoted"', "Oh, dear; no", '"Open', 'and shut"']
    table = read("\n\n".join(texts), "texts.txt")
    assert rows(table) == [[text] for text in texts]
    assert table.numbers.tolist() == [1, 3, 5, 7, 9, 11]
    assert len(read("Well, fine\nOh, dear\nYes, please\n", "texts.txt").cells.columns) == 1
    assert rows(read('text\n"One, quoted"\nTwo, bare\n')) == [["One, quoted"], ["Two, bare"]]
    assert rows(read(CLEAN, "table.txt")) == ROWS


def test_the_encoding_is_found_past_a_long_stretch_of_ascii(read):
    content = CLEAN + ("word " * 200 + ",pos\n") * 1100 + "Très café,neg\n"
    assert rows(read(content.encode("cp1252")))[-1] == ["Très café", "neg"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(3))
def test_a_character_astride_the_sample(read, encoding, shift):
    text = "x" * shift + "😀" * 260_000
    assert rows(read(f"text,label\n{text},pos\n".encode(encoding))) == [[text, "pos"]]


def test_the_encoding_option_overrides_the_guess(read):
    table = read("text,label\nTrès café,pos\n".encode("mac-roman"), encoding="mac-roman")
    assert (rows(table), table.notes) == ([["Très café", "pos"]], ())
    with pytest.raises(UserError, match="row 6 is not valid UTF-8"):
        read(CLEAN.encode() + b"caf\xe9,pos\n", encoding="utf8")


def test_json_keeps_a_type_that_a_whole_column_has(read):
    records = [
        {"text": "a \ud83d", "whole": 1, "real": 1, "flag": True, "mixed": 1, "list": [1]},
        {"Text": "b", "whole": None, "real": 0.5, "flag": False, "mixed": "x", "list": [], "late": "c"},
    ]
    table = read("\n\n".join(map(json.dumps, records)), "data.jsonl")
    assert rows(table) == [["a ?", 1, 1.0, True, "1", [1], None], ["b", None, 0.5, False, "x", [], "c"]]
    assert table.numbers.tolist() == [1, 3]
    assert read(json.dumps(records), "data.json").numbers.tolist() == [1, 2]


def test_a_table_of_many_batches(read):
    records = [{"text": f"{number} " + "é" * 2000} for number in range(2500)] + [{"text": "", "late": 1}]
    table = read(json.dumps(records, ensure_ascii=False), "data.json")
    assert table.cells["text"].num_chunks > 1
    assert [row for batch in iter_batches(table.cells) for row in batch.to_pylist()] == [
        {"late": None} | record for record in records
    ]


def test_parquet_keeps_types(tmp_path):
    cells = pa.table({" text": ["a", None], "label": pa.array(["x", "y"]).dictionary_encode(), "n": [1, 2]})
    pq.write_table(cells, tmp_path / "data.parquet")
    table = read_table(tmp_path / "data.parquet", FileOptions())
    assert table.cells.to_pydict() == {"text": ["a", None], "label": ["x", "y"], "n": [1, 2]}


def test_a_workbook(tmp_path):
    data = [["Reviews"], [], ["text", "label"], ["Good", 1], ["No label"], [12, 0, None, "a note"]]
    table = read_table(save_workbook(tmp_path / "a.xlsx", about=[["Notes"]], data=data), FileOptions())
    assert [row[:2] for row in rows(table)] == [["Good", "1"], ["No label", ""], ["12", "0"]]
    assert table.cells["3"][2].as_py() == "a note"
    assert table.numbers.tolist() == [4, 5, 6]
    with pytest.raises(UserError, match="sheets 'train', 'test'"):
        read_table(save_workbook(tmp_path / "b.xlsx", train=data, test=data), FileOptions())


def test_a_folder_of_documents_has_no_labels(tmp_path):
    (tmp_path / "b.txt").write_text("second\ntext\n")
    (tmp_path / "a.md").write_text("first")
    assert rows(read_table(tmp_path, FileOptions())) == [["a.md", "first"], ["b.txt", "second\ntext"]]
    (tmp_path / "table.csv").write_text(CLEAN)
    with pytest.raises(UserError, match="For a table, name its file"):
        read_table(tmp_path, FileOptions())


def test_class_folders(tmp_path):
    files = {"pos/b.txt": "café\r\nau lait\r\n", "pos/a.txt": "", "pos/.hidden": "x", "neg/c.txt": "bad"}
    for name, text in (files | {"unsup/d.txt": "other", "urls.txt": "loose"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    table = read_table(tmp_path, FileOptions(), classes=("neg", "pos"))
    assert rows(table) == [["bad", "neg"], ["", "pos"], ["café\nau lait", "pos"]]
    assert len(read_table(tmp_path, FileOptions()).cells) == 4
    (tmp_path / "neg" / "table.csv").write_text(CLEAN)
    with pytest.raises(UserError, match=r"table\.csv is not a text file"):
        read_table(tmp_path, FileOptions())


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("\n \n", "a.csv", "is empty"),
        ("text,label\n", "a.csv", "no rows"),
        (CLEAN + CLEAN, "a.csv", "row 6 repeats the header"),
        (bytes(range(32)) * 20 + b"\xff\x81", "a.csv", "--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "a.csv.gz", "damaged or cut short"),
        (b"\xd0\xcf\x11\xe0", "a.xls", "Save it as xlsx"),
        (b"PK\x03\x04 and no more", "a.xlsx", "damaged workbook"),
        (b"PAR1 and no more", "a.parquet", "damaged Parquet"),
        ('{"text": "a"}\n{"text": b}\n', "a.jsonl", "line 2 is not valid JSON"),
        ('[{"text": "a"},\n', "a.json", "line 1 is not valid JSON.*EOF"),
        ("[1, 2]", "a.json", "expected an object"),
        ("a," * 20_001 + "\n", "a.csv", "the limit is 20,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_the_file_and_the_cause(read, content, name, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(content, name)


def test_a_missing_file():
    with pytest.raises(UserError, match=r"^\./nowhere\.csv does not exist"):
        read_table("./nowhere.csv", FileOptions())


def test_the_limit_on_a_cell(read):
    assert len(read(f'{CLEAN}"{"word, " * 2_000_000}",pos\n').cells["text"][4].as_py()) == 12_000_000
    with pytest.raises(UserError, match=r"row 6 is too long.*16 MB"):
        read(f"{CLEAN}{'x' * 16_000_001},pos\n")


def test_the_limit_on_size_holds_after_unpacking(read, monkeypatch):
    monkeypatch.setattr("bertune.data.files.decoding.MAX_FILE", 10_000)
    with pytest.raises(UserError, match="which is the limit"):
        read(gzip.compress((CLEAN + BODY * 1000).encode()), "data.csv.gz")


def test_reading_imports_no_large_library(tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN)
    script = """
import sys
from bertune.config.schema import FileOptions
from bertune.data.files import choose_columns
from bertune.data.files import read_table
choose_columns(read_table("data.csv", FileOptions()), FileOptions(), "required")
assert not {"torch", "transformers", "datasets", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_csv_modules_limit_is_left_as_it_was(read):
    before = csv.field_size_limit(1000)
    try:
        long_row = f'"{"word, " * 1000}",pos\n'
        assert rows(read(CLEAN + long_row))[-1] == ["word, " * 1000, "pos"]
        with pytest.raises(UserError, match="row 7 has 3 cells"):
            read(CLEAN + long_row + "one,too,many\n" + BODY)
        unfinished = records("data.csv", [long_row, long_row], Dialect(","))
        next(unfinished)
        assert csv.field_size_limit() == 1000
    finally:
        csv.field_size_limit(before)


def test_rows_can_be_taken_from_a_parquet_file_of_string_views(tmp_path):
    pq.write_table(pa.table({"text": pa.array(["good", "bad"], pa.string_view())}), tmp_path / "data.parquet")
    assert read_table(tmp_path / "data.parquet", FileOptions()).cells.take([1]).to_pydict() == {"text": ["bad"]}
