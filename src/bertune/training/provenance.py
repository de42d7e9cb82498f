"""What a run records of its settings, data and machine, so that it can be repeated or resumed."""

import platform
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bertune.errors import UserError
from bertune.hub import loaded_commit
from bertune.runs import Run
from bertune.training.corpus import Corpus
from bertune.training.preparation import Prepared


def provenance(job: Prepared) -> dict[str, Any]:
    corpus, config, settings = job.data.corpus, job.config, asdict(job.config)
    # Stored so that the run can be resumed from any working directory.
    settings["data"] |= {"source": None if config.data.train or config.data.name == "sample" else corpus.source}
    settings["model"] |= {"extra_tokens": config.model.extra_words() or None}
    settings["model"]["revision"] = loaded_commit(config.model.name, "model", config.model.revision)
    settings["data"]["revision"] = loaded_commit(corpus.source, "dataset", config.data.revision)
    for section, key in [("model", "name"), *(("data", key) for key in ("source", "train", "validation", "test"))]:
        if (value := settings[section][key]) and (path := Path(value).expanduser()).exists():
            settings[section][key] = str(path.absolute())
    libraries = ("bertune", "torch", "lightning", "transformers", "datasets")
    return {
        "monitor": job.monitor,
        "data": {
            "fingerprint": corpus.fingerprint,
            "validation_fingerprint": corpus.splits["validation"].fingerprint,
            "labels": corpus.task.labels,
            "rows": {name: len(split) for name, split in corpus.splits.items()},
            "notes": corpus.notes,
        },
        "hardware": job.placement.describe(),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in libraries},
        "config": settings,
    }


def _with_plain_line_ends(corpus: Corpus) -> Corpus:
    """Runs stored before cells kept their line ends were fingerprinted so. The model sees no difference."""

    def plain(texts: pa.Table) -> pa.Table:
        columns = [
            pc.replace_substring_regex(one, r"\r\n?", "\n") if one.type == pa.string() else one for one in texts.columns
        ]
        return pa.table(columns, texts.column_names)

    splits = {name: replace(split, source=plain(split.source)) for name, split in corpus.splits.items()}
    return replace(corpus, splits=splits)


def check_same_data(run: Run, corpus: Corpus) -> None:
    recorded = run.result["data"]["fingerprint"]
    if recorded != corpus.fingerprint and recorded != _with_plain_line_ends(corpus).fingerprint:
        raise UserError(
            f"The data in {corpus.source} has changed since this run began, so nothing can be "
            "added to it. Restore the data, or start anew in another folder."
        )
