"""What a run records of its settings, data and machine, so that it can be repeated or resumed."""

import platform
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from bertune import __version__
from bertune.config.schema import Config
from bertune.core.hub import loaded_commit
from bertune.errors import UserError
from bertune.runs import Run
from bertune.tasks.corpus import Corpus
from bertune.training.setup import TrainingSetup


def provenance(setup: TrainingSetup) -> dict[str, object]:
    corpus, config, settings = setup.data.corpus, setup.config, asdict(setup.config)
    # Stored so that the run can be resumed from any working directory.
    settings["data"] |= _data_paths(config, corpus)
    settings["model"] |= {"name": _absolute(config.model.name), "extra_tokens": config.model.extra_words() or None}
    settings["model"]["revision"] = loaded_commit(config.model.name, "model", config.model.revision)
    settings["data"]["revision"] = loaded_commit(corpus.source, "dataset", config.data.revision)
    libraries = ("torch", "lightning", "transformers", "datasets")
    return {
        "monitor": setup.monitor,
        "data": {
            "fingerprint": corpus.fingerprint,
            "validation_fingerprint": corpus.splits["validation"].fingerprint,
            "labels": corpus.task.labels,
            "rows": {name: len(split) for name, split in corpus.splits.items()},
            "notes": setup.notes,
        },
        "hardware": setup.placement.describe(),
        "versions": {"python": platform.python_version(), "bertune": __version__}
        | {name: version(name) for name in libraries},
        "config": settings,
    }


def _with_plain_line_ends(corpus: Corpus) -> Corpus:
    """The corpus as bertune 0.1 read it, with every line end as \\n. The model sees no difference."""

    def plain(texts: pa.Table) -> pa.Table:
        columns = [
            pc.replace_substring_regex(column, r"\r\n?", "\n") if column.type == pa.string() else column
            for column in texts.columns
        ]
        return pa.table(columns, texts.column_names)

    splits = {name: replace(split, source=plain(split.source)) for name, split in corpus.splits.items()}
    return replace(corpus, splits=splits)


def _data_paths(config: Config, corpus: Corpus) -> dict[str, str | None]:
    data = config.data
    source = None if data.train or data.name == "sample" else corpus.source
    paths = {"source": source, "train": data.train, "validation": data.validation, "test": data.test}
    return {key: path and _absolute(path) for key, path in paths.items()}


def _absolute(name: str) -> str:
    """A Hub id stays as it is."""
    path = Path(name).expanduser()
    return str(path.absolute()) if path.exists() else name


def record_data_paths(run: Run, config: Config, corpus: Corpus) -> None:
    """If a sweep has moved along with its data, its winner must find the test split in the new place."""
    stored = run.result["config"]
    if (data := stored["data"] | _data_paths(config, corpus)) != stored["data"]:
        run.keep_checksums()
        run.update(config=stored | {"data": data})


def has_same_data(run: Run, corpus: Corpus) -> bool:
    recorded = run.record.data.fingerprint
    return recorded == corpus.fingerprint or recorded == _with_plain_line_ends(corpus).fingerprint


def check_same_data(run: Run, corpus: Corpus) -> None:
    if not has_same_data(run, corpus):
        raise UserError(
            f"The data in {corpus.source} has changed since this run began, so nothing can be "
            "added to it. Restore the data, or start anew in another folder."
        )
