"""The reports, in a real browser."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from sklearn import metrics

from bertune.config.schema import TASKS
from bertune.errors import Interrupted
from bertune.runs import Run
from task_toys import write_task
from toys import signal_at, toy_rows, write_csv

SCRIPT = "</p><script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"
FORMULA = "=1+1"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a folder's report. It must log nothing, fetch nothing, and run nothing of the data's."""
    page, events = browser.new_page(), []
    for kind in ("console", "pageerror"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: request.url.endswith("/report.html") or events.append(request.url))

    def open_report(folder):
        page.goto(Path(folder, "report.html").absolute().as_uri())
        assert (page.title().endswith("bertune"), page.locator("script, img").count()) == (True, 1)
        return page

    yield open_report
    page.close()
    assert events == []


def cells(page, rows):
    return [
        list(map(str.strip, texts))
        for row in page.locator(rows).all()
        if (texts := row.locator("td").all_inner_texts())
    ]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """Overrides for data whose labels and mislabelled texts are markup and formulas."""
    folder, names = tmp_path_factory.mktemp("hostile"), {"negative": FORMULA, "positive": "<img src=x>"}
    rows = [(text, names[label]) for text, label in toy_rows(64)]
    wrong = [(f"{SCRIPT} good great good", FORMULA), (f"{FORMULA} bad dull bad", "<img src=x>")] * 5
    files = {"train": rows, "validation": rows[:30] + wrong + [(f"{SCRIPT} plot", name) for name in names.values()]}
    overrides = [f"data.{name}={write_csv(folder / f'{name}.csv', part)}" for name, part in files.items()]
    return [*overrides, "data.test=null", "trainer.max_epochs=8", "data.max_length=64"]


def test_a_runs_report_agrees_with_scikit_learn_and_keeps_texts_as_text(train, hostile, visit):
    run = train(*hostile)
    page, records, labels = visit(run.path), run.predictions("validation"), run.result["data"]["labels"]
    sides = [[record[key] for record in records] for key in ("label", "prediction")]
    assert cells(page, "#confusion tr") == metrics.confusion_matrix(*sides, labels=labels).astype(str).tolist()
    expected = zip(labels, *metrics.precision_recall_fscore_support(*sides, labels=labels, average=None), strict=True)
    assert sorted(cells(page, "#classes tr")) == sorted(
        [name, *map("{:.3f}".format, scores), str(n)] for name, *scores, n in expected
    )
    assert sum(int(row[1]) for row in cells(page, "#lengths tr")) == len(records)
    assert "{:.3f} to {:.3f}".format(*run.result["intervals"]["validation"]["accuracy"]) in page.inner_text(".cards")
    assert page.locator("svg").count() == 4 and page.locator("article mark").count() > 0
    assert SCRIPT in page.inner_text("#mistakes")


def test_texts_can_be_left_out(train, cli, hostile, visit):
    run = train(*hostile, "report_texts=false")
    for option, shown in [(None, False), ([], False), (["--texts"], True), (["--no-texts"], False)]:
        assert option is None or cli("report", run.path, *option)[0] == 0
        source = visit(run.path).content()
        assert ("dull" in source, "Confusion matrix" in source) == (shown, True)


def test_a_sweeps_leaderboard_sorts_and_no_cell_is_a_formula(cli, toy_overrides, hostile, visit):
    settings = ["data.batch_size=16,8,100", f"data.text=text,'{FORMULA}<script>'", "hydra.sweep.dir=sweep"]
    cli("train", "-m", *toy_overrides, *hostile, *settings)
    page = visit("sweep")
    assert f"{FORMULA}<script>" in page.inner_text("#unfinished")
    assert (page.locator(".curves svg").count(), page.locator(".effects svg").count()) == (3, 1)
    for expected in (["8", "16", "100"], ["100", "16", "8"]):
        page.get_by_role("button", name="data.batch_size").click()
        assert [row[1] for row in cells(page, ".leaderboard tr")] == expected
    page.get_by_role("link", name="0").click()
    assert page.inner_text(".kicker") == "Run 0"

    cli("predict", "sweep/0", "--input", hostile[1].partition("=")[2], "--output", "out.csv")
    written = [
        cell for file in Path().rglob("*.csv") for row in csv.reader(file.read_text().splitlines()) for cell in row
    ]
    # The swept value is in Hydra's quotes, and gets the guarding apostrophe on top of those.
    assert {f"'{FORMULA}", f"'{FORMULA} bad dull bad", f"''{FORMULA}<script>'"} <= set(written)
    assert not [cell for cell in written if cell.startswith("=")]


@pytest.mark.parametrize("task", TASKS[1:])
def test_each_task_shows_what_suits_it(train, visit, tmp_path, task):
    page = visit(train(*write_task(task, tmp_path)[1], "optim.lr=1e-9").path)
    views = {
        "Each class": ("multilabel", "tagging"),
        "Prediction against label": ("regression",),
        "Calibration": ("choice",),
    }
    titles = set(page.locator("h3").all_inner_texts())
    assert titles & {"Confusion matrix", *views} == {title for title, tasks in views.items() if task in tasks}
    assert (page.locator("article").count() > 0) == (task != "pretrain")


def test_an_unfinished_run_is_reported_without_torch(train, visit, tmp_path):
    with pytest.raises(Interrupted):
        train(callbacks=[signal_at("train_batch_end", 12)], folder=Run(tmp_path / "run").path)
    script = "import sys; from bertune.cli.main import main; main(); assert 'torch' not in sys.modules"
    for folder in (tmp_path / "run", tmp_path):
        subprocess.run([sys.executable, "-c", script, "report", folder], check=True)
        assert "interrupted" in visit(folder).inner_text("main")
