"""Finding a data set's splits: on the Hub, in a local copy, or in the user's own files."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
from huggingface_hub.errors import RevisionNotFoundError

from bertune.config.schema import DataConfig
from bertune.core.hub import gated_advice, is_gated
from bertune.core.quiet import quiet_datasets
from bertune.data.files import Table, read_table
from bertune.errors import UserError, first_line

SPLITS = {"train": ["train"], "validation": ["validation", "dev", "valid", "val"], "test": ["test"]}
SAMPLE = Path(__file__).parent / "sample" / "reviews.csv"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".conll")  # Parquet is the Hub's layout
KAGGLE_IMDB_FILE = "IMDB Dataset.csv"


def find_source(config: DataConfig) -> str:
    """The Hub id or path that the data comes from."""
    if given := config.train or config.source:
        return os.path.expanduser(given)  # noqa: PTH111 - a Hub id must stay as typed
    if config.name == "sample":
        return str(SAMPLE)
    root = os.environ.get("BERTUNE_DATA")
    for pattern in (config.name, f"*/{config.name}") if root else ():
        if copies := sorted(Path(str(root)).expanduser().glob(pattern)):
            return str(copies[0])
    if config.hub_id is None:
        raise UserError(f"data={config.name} needs data.source: a Hub id or a local copy.")
    return config.hub_id


def load_tables(config: DataConfig, wanted: Collection[str] = SPLITS) -> dict[str, Table]:
    """Those of the `wanted` splits that the source has, by name. There is always a `train`."""
    source = find_source(config)
    path = Path(source)
    if config.revision and path.exists():
        raise UserError(f"data.revision is for a data set on the Hub, and {source} is a local copy.")
    if config.train or path.is_file():
        tables = {"train": read_table(source, config)}
    elif (path / "train" / "pos").is_dir() and (path / "train" / "neg").is_dir():
        tables = {split: _stanford_imdb(path / split, config) for split in wanted if (path / split).is_dir()}
    elif "train" in (files := _split_files(path)):
        tables = {split: read_table(file, config) for split, file in files.items() if split in wanted}
    elif (path / KAGGLE_IMDB_FILE).is_file():
        tables = {"train": read_table(path / KAGGLE_IMDB_FILE, config)}
    else:
        tables = {split: table for split, table in _hub_layout(source, config).items() if split in wanted}
    given = {"validation": config.validation, "test": config.test}
    return tables | {split: read_table(Path(file).expanduser(), config) for split, file in given.items() if file}


def _split_files(folder: Path) -> dict[str, Path]:
    """Files such as GLUE's train.tsv and dev.tsv. `datasets` would read them through pandas, and lose rows."""
    files = {}
    for split, stems in SPLITS.items():
        names = (stem + suffix + packed for stem in stems for suffix in TABLE_SUFFIXES for packed in ("", ".gz"))
        found = [name for name in names if (folder / name).is_file()]
        if not found:  # as in SQuAD's train-v1.1.json; numbered parts are the Hub's layout
            versions = (file.name for stem in stems for file in sorted(folder.glob(f"{stem}-*")))
            found = [name for name in versions if name.endswith(TABLE_SUFFIXES) and "-of-" not in name]
        if len(found) > 1:
            raise UserError(f"{folder} has both {found[0]} and {found[1]}. Name the files with data=file data.train=.")
        if found:
            files[split] = folder / found[0]
    return files


def _stanford_imdb(folder: Path, config: DataConfig) -> Table:
    table = read_table(folder, config, classes=("neg", "pos"))
    labels = pa.array([int(name == "pos") for name in table.cells["label"].to_pylist()])
    return replace(table, cells=pa.table({"text": table.cells["text"], "label": labels}))


def _hub_layout(source: str, config: DataConfig) -> dict[str, Table]:
    path = Path(source)
    if not path.exists() and (path.is_absolute() or source.startswith(".") or source.count("/") > 1):
        raise UserError(f"data.source={source} does not exist.")
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # or it reports even a local load to the Hub
    try:
        with quiet_datasets():
            loaded = datasets.load_dataset(source, config.subset, revision=config.revision)
    except Exception as error:  # a refusal from the Hub even arrives as a FileNotFoundError
        if path.exists():
            raise UserError(f"Cannot read {source} as a data set: {first_line(error)}") from error
        if is_gated(error):
            raise UserError(gated_advice(source)) from error
        if isinstance(error.__cause__, RevisionNotFoundError):
            raise UserError(f"{source} has no revision {config.revision}. Check data.revision.") from error
        if isinstance(error, ValueError) and "config" in str(error).lower():
            raise UserError(f"{source} needs the right data.subset. {' '.join(str(error).split())}") from error
        reason = "" if isinstance(error, FileNotFoundError) else f" ({first_line(error)})"
        raise UserError(
            f"Cannot get {source} from the Hugging Face Hub: it is unreachable, or has no such data set{reason}. "
            "A private one needs `hf auth login`. To use a local copy, pass data.source=PATH, or set BERTUNE_DATA "
            f"to a folder that holds {config.name}/."
        ) from error
    if "train" not in loaded:
        raise UserError(f"{source} has no train split, only {', '.join(loaded)}.")
    return {
        split: _from_dataset(loaded[name], f"{source} ({name})", named=config.labels is None)
        for split, names in SPLITS.items()
        if (name := next((name for name in names if name in loaded), None))
    }


def _from_dataset(dataset: datasets.Dataset, origin: str, named: bool) -> Table:
    """With `named`, class indices become the data set's own names, and its -1 for "no label" a blank."""
    columns = dict(zip(dataset.column_names, dataset.data.columns, strict=True))
    orders: dict[str | None, list[str]] = {}
    for name, feature in dataset.features.items():
        if named and isinstance(classes := getattr(feature, "feature", feature), datasets.ClassLabel):
            names, cells = dict(enumerate(classes.names)), columns[name].to_pylist()
            if classes is feature:
                columns[name] = pa.array([names.get(index) for index in cells], pa.string())
            else:  # a list of classes in each row
                columns[name] = pa.array([[names.get(i) for i in cell] for cell in cells], pa.list_(pa.string()))
            orders[name] = classes.names
    return Table(origin, pa.table(columns), np.arange(1, len(dataset) + 1), classes=orders)
