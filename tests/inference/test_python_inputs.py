"""Tables and blanks from Python give what the commands give for the same rows in a file."""

import json

import datasets
import numpy as np
import pandas as pd
import pytest

import bertune
from bertune.config.schema import FileOptions
from bertune.data.files import read_table
from bertune.inference import predictor
from task_toys import write_task
from toys import json_lines, rounded, toy_rows

TEXTS, LABELS = map(list, zip(*toy_rows(12, seed=3), strict=True))


@pytest.fixture(scope="module")
def model(trained):
    return bertune.load(trained)


@pytest.fixture
def with_blanks():
    """Rows 1 and 2 have no text, and row 4 has no label. The index is not the rows' positions."""
    frame = pd.DataFrame({"remark": ["a long remark that is not the text"] * 12, "text": TEXTS, "label": LABELS})
    frame.loc[1, "text"], frame.loc[2, "text"], frame.loc[4, "label"] = None, " ", None
    return frame.set_axis(range(12, 0, -1))


@pytest.mark.quick
@pytest.mark.parametrize("convert", [pd.DataFrame, datasets.Dataset.from_pandas], ids=["DataFrame", "Dataset"])
def test_a_table_gets_the_answers_and_scores_of_the_same_file(cli, trained, model, with_blanks, capsys, convert):
    with_blanks.to_csv("rows.csv", index=False)
    from_file = json_lines(cli("predict", trained.path, "--input", "rows.csv")[1])
    scores = json.loads(cli("evaluate", trained.path, "--input", "rows.csv", "--json")[1])

    expected = [{key: row[key] for key in ("text", "prediction", "probabilities")} for row in from_file]
    assert model.predict(convert(with_blanks)) == rounded(expected)
    assert "2 of the texts are blank" in capsys.readouterr().err
    assert model.evaluate(convert(with_blanks)) | {"rows": 9} == pytest.approx(scores)
    notes = capsys.readouterr().err
    assert "2 with a blank text (rows 1, 2)" in notes
    assert "1 with a blank label (row 4)" in notes


@pytest.mark.quick
@pytest.mark.parametrize("missing", [None, float("nan"), np.float32("nan"), pd.NA], ids=repr)
@pytest.mark.parametrize("convert", [list, pd.Series])
def test_missing_values_in_lists_are_blanks(model, capsys, convert, missing):
    texts, labels = [missing, *TEXTS[1:]], [*LABELS[:-1], missing]
    expected = model.predict(["", *TEXTS[1:]]), model.evaluate(TEXTS[1:-1], LABELS[1:-1])
    capsys.readouterr()
    assert (model.predict(convert(texts)), model.evaluate(convert(texts), convert(labels))) == expected
    notes = capsys.readouterr().err
    assert "1 of the texts is blank" in notes
    assert "Left out 2 with a blank text or label (rows 0, 11)" in notes


def test_keywords_name_the_columns(model):
    frame = pd.DataFrame({"text": "good", "label": "positive", "review": TEXTS, "verdict": LABELS})
    assert model.predict(frame, text="review") == model.predict(TEXTS)
    assert model.evaluate(frame, text="review", label="verdict") == model.evaluate(TEXTS, LABELS)
    assert model.predict(frame[:0]) == []


def test_a_datasets_class_indices_are_read_by_their_names(model):
    names = ["positive", "negative"]  # not the model's order
    dataset = datasets.Dataset.from_dict({"text": TEXTS, "label": list(map(names.index, LABELS))})
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=names))
    assert model.evaluate(dataset) == model.evaluate(TEXTS, LABELS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, frame: model.predict(TEXTS, text="text"), "text= names a column"),
        (lambda model, frame: model.predict(frame, text="absent"), "absent"),
        (lambda model, frame: model.predict(frame, text_pair="remark"), "trained on single texts"),
        (lambda model, frame: model.predict(["good", 3]), "input 1 is 3"),
        (lambda model, frame: model.embed(frame), "not the whole table"),
        (lambda model, frame: model.evaluate(frame, LABELS), "label="),
        (lambda model, frame: model.evaluate([None], ["positive"]), "No row has both"),
        (lambda model, frame: model.evaluate([None, "good", "bad"], [*LABELS[:2], "unheard"]), "row 2"),
    ],
)
def test_mistakes_are_named(model, with_blanks, call, message):
    with pytest.raises(bertune.UserError, match=message):
        call(model, with_blanks)


@pytest.mark.parametrize("task", ["multilabel", "regression", "tagging", "qa", "choice", "pretrain"])
def test_every_task_scores_a_frame_as_it_scores_the_file(cli, train, tmp_path, task):
    file, overrides = write_task(task, tmp_path)
    run = train(*overrides, "trainer.max_steps=1")
    model, frame = bertune.load(run), read_table(file, FileOptions()).cells.to_pandas()
    scores = json.loads(cli("evaluate", run.path, "--input", file, "--json")[1])
    assert model.evaluate(frame) | {"rows": len(frame)} == pytest.approx(scores)
    from_file = json_lines(cli("predict", run.path, "--input", file)[1])
    assert [row["prediction"] for row in model.predict(frame)] == [row["prediction"] for row in from_file]


def test_only_a_large_call_builds_a_progress_bar(model, monkeypatch):
    totals, bar = [], predictor.Bar
    monkeypatch.setattr(predictor, "Bar", lambda title, total: totals.append(total) or bar(title, total))
    model.predict(TEXTS), model.embed(TEXTS), model.predict(TEXTS * 10)
    assert totals == [120]
