"""Files that invite a wrong reading: each is read rightly, with a note on any guess, or refused."""

import csv
import io
import json
import math

import openpyxl
import pytest

from bertune.config.schema import FileOptions
from bertune.data.files import Columns, choose_columns, read_table
from bertune.errors import UserError
from data.files.test_files import BODY, CLEAN, ROWS, read, rows, save_workbook  # noqa: F401

pytestmark = pytest.mark.quick

# ruff: noqa: F811, RUF001

LOCAL_TEXTS = {
    "cp1250": ["Příliš drahé a špatně zabalené", "Výborná káva, objednám ještě třikrát"],
    "cp1251": ["Доставка была очень быстрой", "Ужасное качество товара"],
    "cp1252": ["Größe passt, schöne Farbe", "It’s £5 too dear"],
    "cp1253": ["Πολύ καλή ποιότητα και τιμή", "Δεν μου άρεσε καθόλου"],
    "cp1254": ["Hiç beğenmedim, ışığı kötü", "Çok güzel bir ürün, teşekkürler"],
    "cp932": ["とても使いやすい商品でした", "配送が遅くて残念です"],
    "gb18030": ["这个产品的质量非常好", "送货太慢了我很失望"],
    "utf-16-le": ["Crème brûlée", "Plain words"],
}


def as_csv(table):
    text = io.StringIO()
    csv.writer(text).writerows(table)
    return text.getvalue()


@pytest.mark.parametrize("encoding", LOCAL_TEXTS)
def test_a_local_code_page_is_recognised_and_named(read, encoding):
    expected = [[text, "pos"] for text in LOCAL_TEXTS[encoding]] * 3
    table = read(as_csv([["text", "label"], *expected]).encode(encoding))
    assert rows(table) == expected
    (note,) = table.notes
    assert "data.csv is not UTF-8" in note
    assert encoding[-3:].upper() in note


@pytest.mark.parametrize("text", ["naïve plot", "½ price ®", "perché è così", "€20 déjà vu", "voilà", "Amélie è bella"])
def test_a_few_western_letters_are_not_taken_for_another_alphabet(read, text):
    assert rows(read(f"{CLEAN}{text},pos\n".encode("cp1252")))[-1] == [text, "pos"]


def test_one_bad_row_does_not_garble_a_file_of_utf8(read):
    with pytest.raises(UserError, match="row 9 is not valid UTF-8"):
        read((CLEAN + "très bon,pos\n" * 3).encode() + "café,pos\n".encode("cp1252"))


def test_one_foreign_row_decides_the_encoding(read):
    text = "Доставка была очень быстрой"
    assert rows(read(f"{CLEAN}{BODY * 50}{text},pos\n".encode("cp1251")))[-1] == [text, "pos"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["plain", "café", "a NUL \0 byte", "1 +AGE- ~{<:~}", "\x1b$B escape \x1b(B"])
def test_unicode_is_no_guess(read, encoding, text):
    table = read(f"{CLEAN}{text},pos\n".encode(encoding))
    assert (rows(table)[-1], table.notes) == ([text, "pos"], ())


def test_a_folder_names_each_guessed_encoding_once(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_bytes("Доставка была очень быстрой".encode("cp1251"))
    (note,) = read_table(tmp_path, FileOptions()).notes
    assert "Windows-1251" in note
    assert "3 files" in note


def test_cells_keep_their_line_ends(read, tmp_path):
    expected = [["one\r\ntwo", "pos"], ["three\rfour\n\ufefffive", "neg"]]
    assert rows(read(as_csv([["text", "label"], *expected]))) == expected
    book = save_workbook(tmp_path / "a.xlsx", data=[["text", "label"], ["one_x000D_\ntwo", "pos"]])
    assert rows(read_table(book, FileOptions())) == expected[:1]


GUARDED = ["'@ann hello", "'- a list", "''=x", "'tis fine"]


@pytest.mark.parametrize("name", ["prediction", "old_prediction"])
def test_formula_guards_are_removed_from_an_edited_copy_of_predictions(read, name):
    table = read(f"text;{name};checked by\n" + "".join(f"{text};pos;me\n" for text in [*GUARDED, "@bo added"]))
    assert table.cells["text"].to_pylist() == ["@ann hello", "- a list", "'=x", "'tis fine", "@bo added"]
    assert "removed from 3 cells" in table.notes[0]


@pytest.mark.parametrize(
    ("name", "texts", "noted"),
    [("label", GUARDED, True), ("label", ["'-5", "'tis"], False), ("prediction", ["'@home' shop", "@ann hi"], False)],
)
def test_apostrophes_in_other_programs_files_are_text(read, name, texts, noted):
    table = read(as_csv([["text", name], *([text, "pos"] for text in texts)]))
    assert table.cells["text"].to_pylist() == texts
    assert ["kept in 3 cells" in note for note in table.notes] == ([True] if noted else [])


@pytest.mark.parametrize("copies", [1, 6000])
def test_a_quoted_cell_may_hold_tabs_and_line_breaks(read, copies):
    table = read(f'text,label\n{BODY * copies}"one,two\nthree",pos\n'.replace(",", "\t"), "a.tsv")
    assert rows(table) == [*ROWS * copies, ["one\ttwo\nthree", "pos"]]
    assert "read as one row" in table.notes[0]


@pytest.mark.parametrize("delimiter", ",\t")
def test_quotes_that_pair_up_but_are_read_as_text_are_named(read, delimiter):
    table = read(f'{CLEAN}"one,neg\nthree",pos\n'.replace(",", delimiter))
    assert rows(table)[4:] == [['"one', "neg"], ['three"', "pos"]]
    assert "Lines 6 to 7 were read as a row each" in table.notes[0]


def test_a_legend_is_not_taken_for_the_data(tmp_path):
    legend = [["label", "description"], ["pos", "They liked it"], ["neg", "They did not"]]
    path = save_workbook(tmp_path / "a.xlsx", key=legend, answers=[["Avis", "Humeur"], *ROWS * 3])
    with pytest.raises(UserError, match="sheets 'key', 'answers'"):
        read_table(path, FileOptions())
    table = read_table(path, FileOptions(text="avis"))
    assert rows(table) == ROWS * 3
    assert table.notes == (f"{path}: read only the sheet 'answers', and not 'key'.",)


def test_a_sheet_with_text_and_label_headings_wins_over_a_legend(tmp_path):
    legend, data = [["label", "meaning"], ["pos", "They liked it"]], [["review", "label"], *ROWS * 3]
    assert rows(read_table(save_workbook(tmp_path / "a.xlsx", key=legend, data=data), FileOptions())) == ROWS * 3
    # Either of these may be the data.
    for other in ([["text", "id"], *ROWS], [["Avis", "label"], *ROWS * 4]):
        with pytest.raises(UserError, match="sheets 'other', 'data'"):
            read_table(save_workbook(tmp_path / "b.xlsx", other=other, data=data), FileOptions())


def test_formulas_without_a_saved_result_are_counted(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", data=[["text", "label"], *ROWS, ["=A2", "=B2"], *ROWS])
    (note,) = read_table(path, FileOptions()).notes
    assert "2 formulas" in note
    assert "A6" in note
    book = openpyxl.load_workbook(path)
    book["data"]["A6"] = book["data"]["B6"] = None
    book["data"]["A6"].number_format = "0%"
    book.save(path)
    assert read_table(path, FileOptions()).notes == ()


def test_a_skipped_title_is_counted(read):
    assert "skipped 2 rows above the header" in read("Reviews\nof March\n" + CLEAN).notes[0]


@pytest.mark.parametrize("headings", [",,", ",Unnamed: 2,Unnamed: 3"])
def test_columns_that_rows_spill_into_are_no_candidates(read, headings):
    lines = [f"{('ok', 'spam')[row % 2]},this is message number {row},," for row in range(30)]
    lines[4] = "ok,a long message,that runs on and on here,and on"
    table = read("\n".join([f"kind,words{headings}", *lines]))
    assert choose_columns(table, FileOptions(), "required") == Columns("words", None, "kind")
    assert "1 row spills" in table.notes[0]
    assert "row 6" in table.notes[0]


@pytest.mark.parametrize("last", [[], ["No comma here"], ["One, two, three"]])
@pytest.mark.parametrize("mark", ",;")
def test_sentences_with_repeating_clauses_are_one_text_a_line(read, mark, last):
    texts = [f"The soup was {('hot', 'cold')[day % 2]}{mark} as on day {day}." for day in range(30)] + last
    table = read("\n".join(texts), "diary.txt")
    assert (rows(table), table.notes) == ([[text] for text in texts], ())


def test_a_text_file_with_labels_is_still_a_table(read):
    assert rows(read(BODY.replace(",", ";"), "a.txt")) == ROWS
    spaced = read(BODY.replace(",", ", "), "a.txt")
    assert rows(spaced) == ROWS
    assert "--delimiter" in spaced.notes[0]


@pytest.mark.parametrize(
    "dump",
    [
        json.dumps,
        lambda records: json.dumps(records, indent=1),
        lambda records: "\n".join(map(json.dumps, records)),
        lambda records: ",\n".join(map(json.dumps, records)),
        lambda records: "[\n" + ",\n".join(map(json.dumps, records)).replace("\\t", "\t") + "\n]",
        lambda records: "".join(map(json.dumps, records)),
        lambda records: "\n".join(json.dumps(record, indent=1) for record in records),
    ],
)
def test_every_layout_of_json_gives_the_same_cells(read, dump):
    records = [
        {"text": 'NaN "NaN"\tand \ud83dé', "id": 2**62 + 1, "huge": 10**30, "x": math.nan},
        {},
        {"text": "\ude00 😀", "id": 0.1, "huge": 1, "x": 1e-7},
    ]
    table = read(dump(records), "a.json")
    assert rows(table) == [['NaN "NaN"\tand ?é', str(2**62 + 1), str(10**30), None], ["? 😀", "0.1", "1", 1e-7]]
    assert (table.numbers.tolist(), list(table.blank_rows.numbers)) == ([1, 3], [2])


def test_bad_json_in_an_array_is_named_by_its_line(read):
    with pytest.raises(UserError, match="line 3 is not valid JSON"):
        read('[\n{"text": "a"},\n{"text": b},\n{"text": "c"}\n]', "a.json")
    with pytest.raises(UserError, match=r"line 4 .*more after the array"):
        read('[\n{"text": "a"}\n]\n{"text": "b"}', "a.json")
