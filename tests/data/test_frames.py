"""DataFrames, Datasets and Arrow tables read as the same rows do from a file."""

import pickle
from dataclasses import replace

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bertune.config.compose import compose
from bertune.config.schema import FileOptions
from bertune.data.files import choose_columns, read_table
from bertune.data.frames import as_table, is_frame, read_frame, write_frame
from bertune.data.labels import tidy
from bertune.data.rows import Rows
from bertune.data.sources import load_tables
from bertune.errors import UserError

pytestmark = pytest.mark.quick

TEXTS = ["A fine film", "Dull and slow", "Loved every minute", "Not for me"]


class ArrowStream:
    """All that Polars and other libraries are known to offer."""

    def __init__(self, table):
        self.table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


def usable(table):
    rows = Rows.of(table, choose_columns(table, FileOptions(), "required"), lambda cell: tidy(cell) or None, slice(1))
    return list(rows.usable_texts), rows.usable_labels, rows.keys[rows.usable].tolist()


def labelled_dataset():
    classes = datasets.ClassLabel(names=["neg", "pos"])
    features = datasets.Features(text=datasets.Value("string"), label=classes, tags=datasets.List(classes))
    columns = {"text": TEXTS, "label": [1, 0, 1, -1], "tags": [[0, 1], [], None, [1]]}
    return datasets.Dataset.from_dict(columns, features)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([1, 0, np.nan, 1]),
        pd.Series([1, 0, pd.NA, 1], dtype="Int64"),
        pd.Series([1, 0, None, 1], dtype="float32"),
        pd.Series([True, False, np.nan, True]),
        pd.Series(["a", "b", None, "a"]),
        pd.Series(["a", "b", pd.NA, "a"], dtype="string[python]"),
        pd.Series(["a", 2, pd.NaT, True], dtype=object),
        pd.Series([np.int64(1), np.str_("b"), np.nan, 2**70], dtype=object),
        pd.Series(["a", "b", None, "a"], dtype="category"),
        pd.Series([1, 0, None, 1], dtype="category"),
        pd.cut(pd.Series([1, 7, None, 2]), [0, 5, 10]),
    ],
)
def test_a_dataframe_reads_as_its_csv_file_does(labels, tmp_path):
    frame = pd.DataFrame({"text": [5, *TEXTS[1:3], "Not for me"], "label": labels}).set_axis([9, 9, 2, 0])
    before = frame.copy()
    frame.to_csv(tmp_path / "rows.csv", index=False)
    table = as_table(frame, "train")
    assert usable(table) == usable(read_table(tmp_path / "rows.csv", FileOptions()))
    assert (table.cells.column_names, table.numbers.tolist()) == (["text", "label"], [0, 1, 2, 3])
    pd.testing.assert_frame_equal(frame, before)


def test_later_edits_to_the_frame_do_not_reach_the_table():
    frame = pd.DataFrame({"label": [1, 0]})
    table = as_table(frame, "train")
    frame.loc[0, "label"] = 7
    assert table.cells["label"].to_pylist() == [1, 0]


def test_collections_in_cells_become_lists_and_mixed_ones_json():
    tags = [np.array(["a", "b"]), ("c",), {"e", "d"}, np.nan]
    table = as_table(pd.DataFrame({"tags": tags, "spans": [[(0, np.int64(5), "LOC")], [], None, []]}), "train")
    assert table.cells.to_pydict() == {
        "tags": [["a", "b"], ["c"], ["d", "e"], None],
        "spans": ['[[0, 5, "LOC"]]', "[]", None, "[]"],
    }


def test_column_names_become_unique_strings():
    table = as_table(pd.DataFrame([["a", "b", "c"]], columns=[0, "text", "text"]), "train")
    assert table.cells.to_pylist() == [{"0": "a", "text": "b", "text (2)": "c"}]


def test_an_arrow_stream_with_polars_types():
    labels = pa.DictionaryArray.from_arrays(pa.array([0, 1, 0, 1], pa.uint32()), pa.array(["a", "b"], pa.string_view()))
    texts = pa.array([None, *TEXTS[1:]], pa.string_view())
    words = pa.array([["a"], [], None, ["b"]], pa.large_list(pa.string_view()))
    cells = pa.table({"text": texts, "label": labels, "weight": [1, float("nan"), 2, 3], "words": words})
    table = as_table(ArrowStream(cells), "train")
    assert usable(table)[:2] == ([(text,) for text in TEXTS[1:]], ["b", "a", "b"])
    assert table.cells.take([1, 3]).select(["weight", "words"]).to_pydict() == {
        "weight": [None, 3],
        "words": [[], ["b"]],
    }


def test_a_dataset_follows_its_selection_and_names_its_classes():
    dataset = labelled_dataset().select([3, 2, 0]).with_format("numpy", columns=["label"])
    table = as_table(dataset, "train")
    assert table.cells.to_pydict() == {
        "text": [TEXTS[3], TEXTS[2], TEXTS[0]],
        "label": [None, "pos", "pos"],
        "tags": [["pos"], None, ["neg", "pos"]],
    }
    assert table.classes["label"] == ["neg", "pos"]
    assert as_table(dataset, "train", named=False).cells["label"].to_pylist() == [-1, 1, 1]
    assert dataset.format["type"] == "numpy"


def test_a_table_survives_pickling_and_storing(tmp_path):
    table = as_table(labelled_dataset(), "<Dataset>")
    write_frame(table, tmp_path / "train.arrow")
    for copy in (pickle.loads(pickle.dumps(table)), read_frame(tmp_path / "train.arrow")):
        assert copy.cells.equals(table.cells)
        assert (copy.origin, copy.form, copy.classes) == ("<Dataset>", "Dataset", table.classes)
        assert copy.numbers.tolist() == [0, 1, 2, 3]
    with pytest.raises(UserError, match="Cannot read the stored table"):
        read_frame(tmp_path / "missing.arrow")


def test_what_is_not_one_table_is_refused_with_advice():
    dataset = labelled_dataset()
    for frame, message in [
        (pd.DataFrame({"text": []}), "no rows"),
        (pd.DataFrame(), "no rows"),
        (dataset.select([]), "no rows"),
        (datasets.DatasetDict(train=dataset), "several splits"),
        (dataset.to_iterable_dataset(), "streamed"),
        (dataset.with_transform(dict), "transform"),
    ]:
        assert is_frame(frame)
        with pytest.raises(UserError, match=message):
            as_table(frame, "train")
    assert not any(map(is_frame, ["a.csv", TEXTS, {"text": TEXTS}, pd.Series(TEXTS), pa.chunked_array([TEXTS])]))


def test_given_tables_take_the_place_of_files(tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "label": [1, 0, 1, 0]})
    frame.to_csv(file := tmp_path / "rows.csv", index=False)
    table, config = as_table(frame, "<DataFrame>"), compose(["data=file", f"data.train={file}"])[0].config().data

    def origins(given, wanted=("train", "validation", "test"), **files):
        tables = load_tables(replace(config, **files), wanted, dict.fromkeys(given, table))
        return [(split, table.origin) for split, table in tables.items()]

    assert origins(["test", "train"], train="<DataFrame>", validation=str(file), test="<DataFrame>") == [
        ("train", "<DataFrame>"),
        ("validation", str(file)),
        ("test", "<DataFrame>"),
    ]
    assert origins(["test"], train=str(file), test="<DataFrame>") == [("train", str(file)), ("test", "<DataFrame>")]
    assert origins(["train", "test"], ["train"], train="<DataFrame>") == [("train", "<DataFrame>")]


def test_nested_cells_read_as_in_a_parquet_file(tmp_path):
    columns = {
        "tokens": [["Ann", "left"], [], None],
        "answers": [{"text": ["Ann"], "answer_start": [0]}, {"text": [], "answer_start": []}, None],
        "spans": [[{"start": 0, "end": 3, "label": "PER"}], [], None],
        "blank": pa.nulls(3, pa.string()).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), file := tmp_path / "rows.parquet")
    expected = read_table(file, FileOptions()).cells.to_pylist()
    for frame in (pd.read_parquet(file), pd.read_parquet(file, dtype_backend="pyarrow"), pq.read_table(file)):
        assert as_table(frame, "train").cells.to_pylist() == expected
