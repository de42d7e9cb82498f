"""Finding a data set's splits: on the Hub, in a local copy, or in the user's own files."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from bertune.config.schema import DataConfig
from bertune.core.hub import gated_advice, is_gated
from bertune.core.quiet import quiet_datasets
from bertune.data.files import Table, read_table
from bertune.data.frames import as_table
from bertune.errors import UserError, first_line

SPLITS = {"train": ["train"], "validation": ["validation", "dev", "valid", "val"], "test": ["test"]}
SAMPLE = Path(__file__).parent / "sample" / "reviews.csv"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".conll")  # `datasets` reads Parquet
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


def load_tables(
    config: DataConfig, wanted: Collection[str] = SPLITS, given: Mapping[str, Table] | None = None
) -> dict[str, Table]:
    """The source's `wanted` splits, and those that `data.validation` and `data.test` name. There is always a `train`.

    A table in `given` takes the place of that split's file. If `train` is given, the source is not read at all.
    """
    files = {split: file for split, file in (("validation", config.validation), ("test", config.test)) if file}
    tables = {split: table for split, table in (given or {}).items() if split in wanted or split in files}
    if "train" not in tables:
        tables |= _source_tables(config, [split for split in wanted if split not in tables and split not in files])
    for split, file in files.items():
        if split not in tables:
            tables[split] = read_table(Path(file).expanduser(), config)
    return {split: tables[split] for split in SPLITS if split in tables}


def _source_tables(config: DataConfig, wanted: Collection[str]) -> dict[str, Table]:
    source = find_source(config)
    path = Path(source)
    if config.revision and path.exists():
        raise UserError(f"data.revision is for a data set on the Hub, and {source} is a local copy.")
    if config.train or path.is_file():
        return {"train": read_table(source, config)}
    if (path / "train" / "pos").is_dir() and (path / "train" / "neg").is_dir():
        return {split: _stanford_imdb(path / split, config) for split in wanted if (path / split).is_dir()}
    if "train" in (files := _split_files(path)):
        return {split: read_table(file, config) for split, file in files.items() if split in wanted}
    if (path / KAGGLE_IMDB_FILE).is_file():
        return {"train": read_table(path / KAGGLE_IMDB_FILE, config)}

    loaded, tables = _load_dataset(source, config), {}
    if "train" not in loaded:
        raise UserError(f"{source} has no train split, only {', '.join(loaded)}.")
    for split in wanted:
        if name := next((name for name in SPLITS[split] if name in loaded), None):
            table = as_table(loaded[name], f"{source} ({name})", named=config.labels is None)
            tables[split] = replace(table, numbers=table.numbers + 1, form="")  # counted as in a Parquet file
    return tables


def _split_files(folder: Path) -> dict[str, Path]:
    """Each split's file, as in GLUE's train.tsv and dev.tsv. We read these ourselves, since `datasets` loses rows."""
    files = {}
    for split, stems in SPLITS.items():
        names = (stem + suffix + zipped for stem in stems for suffix in TABLE_SUFFIXES for zipped in ("", ".gz"))
        found = [name for name in names if (folder / name).is_file()]
        if not found:  # as in SQuAD's train-v1.1.json; shards such as train-0-of-2 are left to `datasets`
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


def _load_dataset(source: str, config: DataConfig) -> Mapping[str, object]:
    import datasets  # slow to import, and not needed for the user's own files
    from huggingface_hub.errors import RevisionNotFoundError

    path = Path(source)
    if not path.exists() and (path.is_absolute() or source.startswith(".") or source.count("/") > 1):
        raise UserError(f"data.source={source} does not exist.")
    # Left on, this setting reports even a local load to the Hub.
    reporting, datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS, False
    try:
        with quiet_datasets():
            return datasets.load_dataset(source, config.subset, revision=config.revision)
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
    finally:
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = reporting
