"""The manual: its commands run, its links lead somewhere, and its results are those of the shipped configs."""

import io
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import openpyxl
import pytest

import results
from bertune.config.compose import compose
from bertune.config.presets import CONF
from bertune.config.schema import Config, validate
from toys import toy_rows, write_csv

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALLER = {
    r"budget=\w+": "budget=1s",
    r"search\.time=\w+": "search.time=2s",
    r"search\.trials=\d+": "search.trials=2",
    r"trainer\.devices=\d+": "trainer.devices=2 trainer.accelerator=cpu",
    r"--int8": "--int8 --max-loss 100",  # it is checked on two rows
}


def blocks(page):
    return re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def write_the_files_that_the_docs_name():
    rows = toy_rows(20)
    for folder in ("data/imdb", "data/sst2", "cardiffnlp/tweet_eval"):
        Path(folder).mkdir(parents=True)
        for split in ("train", "test"):
            write_csv(Path(folder, f"{split}.csv"), toy_rows(20, seed=len(split)))
    for name in ("reviews.csv", "held_out.csv"):
        write_csv(Path(name), rows)
    write_csv(Path("new.csv"), [row[:1] for row in rows], ["text"])
    Path("lines.txt").write_text("".join(f"{text}\n" for text, _ in rows))
    book = openpyxl.Workbook()
    for row in [("Comment", "Topic"), *rows]:
        book.active.append(row)
    for name in ("train.xlsx", "test.xlsx"):
        book.save(name)


@pytest.fixture
def reader(cli, bert_tiny, monkeypatch):
    """Types a page's blocks in order, on bert_tiny and toy data. RUN is the latest single run."""
    write_the_files_that_the_docs_name()
    monkeypatch.setenv("BERTUNE_DATA", "data")
    monkeypatch.syspath_prepend(Path.cwd())

    def latest_run():
        if not (runs := sorted(Path("outputs").glob("*/result.json"), key=lambda file: file.stat().st_mtime)):
            shell("bertune train data=imdb")
            return latest_run()
        return str(runs[-1].parent)

    def shell(line):
        for pattern, smaller in SMALLER.items():
            line = re.sub(pattern, smaller, line)
        if piped := re.fullmatch(r"cat (\S+) \| (.*)", line):
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(piped[1]).read_bytes())))
            line = piped[2]
        program, *words = shlex.split(line.replace("python train.py", "bertune train"), comments=True)
        if program == "make":  # these take minutes, so only see that they exist
            subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
        elif program == "python":  # these rewrite the docs, or train the peer
            assert (ROOT / words[0]).is_file()
        elif "hydra/launcher=slurm" in words:  # composed, but not submitted
            shown = cli("train", *(word for word in words if word.startswith("hydra")), "--cfg", "hydra")[1]
            assert "partition: NAME" in shown
        elif "exported" not in words or find_spec("onnxruntime"):
            assert program == "bertune"
            if words[0] in ("train", "tune"):
                words += ["model=bert_tiny", "trainer.max_epochs=1", "data.limit_train=16"]
            status, _, err = cli(*(latest_run() if word == "RUN" else word for word in words))
            assert status == 0, f"{line}\n{err}"

    variables = {}  # a page's blocks share them

    def read(language, code):
        if language == "sh":
            for line in code.splitlines():
                shell(line)
        elif file := re.search(r"^# (\S+\.(py|yaml))\b", code, re.MULTILINE):
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(code)
        else:
            if "RUN" in code:
                variables["RUN"] = latest_run()
            exec(code, variables)

    return read


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_commands_run(reader, page):
    for language, code in blocks(page):
        reader(language, code)


def test_the_settings_in_the_results_tables_are_valid():
    commands = re.findall(r"\| `(data=[^`]+)`", results.PAGE.read_text())
    assert commands
    for command in commands:
        compose(command.split())[0].config()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


def test_the_results_table_is_what_the_records_say():
    assert results.TABLE.search(results.page())
    assert results.PAGE.read_text() == results.page()


@pytest.mark.parametrize("name", results.records())
def test_a_recorded_command_still_gives_the_settings_that_were_run(name):
    record = results.records()[name]
    assert compose(record["overrides"])[0].config() == validate(Config, record["config"])


def test_an_experiment_without_a_record_is_said_not_to_have_been_run():
    for name in {file.stem for file in CONF.glob("experiment/*.yaml")} - results.records().keys():
        assert f"`experiment={name}`" in results.PAGE.read_text().partition("## Not run in full")[2]
