"""The LightningDataModule: from a file, a DataFrame or a Hub data set to packed batches."""

import os
from collections import Counter
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from lightning import LightningDataModule
from lightning.pytorch.utilities import rank_zero_only
from transformers import PreTrainedTokenizerBase

from bertune.config.presets import defaults, preset
from bertune.config.schema import DataConfig, ModelConfig, validate
from bertune.core import terminal
from bertune.core.quiet import quiet_libraries
from bertune.data.cleaning import remove_cleaning
from bertune.data.encoding import TextEncoder, TextSettings
from bertune.data.files import Table
from bertune.data.frames import as_table
from bertune.data.sampling import RandomBatches
from bertune.data.tokenized import TokenizedSplit
from bertune.data.training_data import TrainingData
from bertune.errors import UserError
from bertune.nn.pretrained import load_tokenizer, model_max_length
from bertune.nn.vocabulary import extend_tokenizer
from bertune.tasks import Task
from bertune.tasks.corpus import Corpus, read_corpus, read_new_data
from bertune.tasks.examples import Examples
from bertune.training.building import resolve_model, vocabulary_digest
from bertune.training.loaders import EvaluationLoader, Process, TrainingLoader

IN_MEMORY = "<DataFrame>"  # stands in the settings for a split that is not a file


class TextDataModule(LightningDataModule):
    """Reads, checks and splits labelled text, and tokenises it for `model`.

    Args:
        train, validation, test: Each a path, a DataFrame or a Dataset. Without `validation`, some training rows
            are held out.
        source: In the place of `train`: a data set in `conf/data/` such as "imdb", a Hub id or a local copy.
        model: A Hub id, a folder, or a name in `conf/model/` such as "bert_tiny".
        task: A task's name, by default "classification" or that of the `source`. To give new data to an existing
            module, pass `module.task`; `train` may then be left out.
        seed: Sets the order of the batches, and the rows that `limit_train` keeps.
        extra_tokens, model_revision: As the keys `model.extra_tokens` and `model.revision`.
        limit_train_batches: As the key `trainer.limit_train_batches`.
        verbose: Whether to print the `notes` on what was guessed or left out.
        options: Any other `data.*` key, such as `text`, `label`, `batch_size` or `max_length`.

    Attributes:
        task: The task with its labels, which `FineTuneModule` takes.
    """

    def __init__(
        self,
        train: object = None,
        validation: object = None,
        test: object = None,
        *,
        source: str | os.PathLike[str] | None = None,
        model: str | os.PathLike[str] = "bert_base",
        task: str | Task | None = None,
        seed: int = 42,
        extra_tokens: list[str] | str | None = None,
        model_revision: str | None = None,
        limit_train_batches: int | float = 1.0,
        verbose: bool = True,
        **options: object,
    ) -> None:
        super().__init__()
        self.seed, self.limit_train_batches = seed, limit_train_batches
        paths, tables = paths_and_tables(train, validation, test, class_names=options.get("labels") is None)
        if source and paths and "name" not in options and preset("data", str(source)):
            raise UserError(f"source={source!r} brings its own splits. Give either source, or train.")
        if isinstance(task, Task) and (known := task.training_data):
            text = {key: value for key, value in asdict(known.text).items() if key != "typed_specials"}
            options, extra_tokens = text | options, extra_tokens or known.extra_tokens
        elif train is None and source is None and "name" not in options:
            raise UserError("Give TextDataModule train= or source=, or to use a trained module, task=module.task.")

        # `source` names either a built-in data set, which brings its own defaults, or a place to read from.
        is_built_in = source and "name" not in options and not Path(source).exists()
        built_in = preset("data", str(source)) if is_built_in else None
        settings = built_in or preset("data", "file") or defaults()
        if source and not built_in:
            paths["source"] = os.fspath(source)
        without_training = isinstance(task, Task) and train is None and source is None
        placeholder = {"train": IN_MEMORY} if without_training else {}  # the schema requires one
        self.config = validate(DataConfig, settings["data"] | paths | placeholder | options)

        if isinstance(task, Task) and without_training:
            corpus = read_new_data(task, self.config, tables)
        else:
            corpus = read_corpus(task or settings["task"], self.config, seed, tables)
        self.notes = list(corpus.notes)
        name = resolve_model(model)
        words = validate(ModelConfig, {"name": name, "freeze": 0, "extra_tokens": extra_tokens}).extra_words()
        with quiet_libraries():
            tokenizer, limit = load_tokenizer(name, model_revision, notes=False), model_max_length(name, model_revision)
        if words:
            extend_tokenizer(tokenizer, words)
        self.encoder = self._text_encoder(tokenizer, limit, corpus)

        labels = corpus.splits["train"].labels if "train" in corpus.splits else None
        counts = Counter(label for label in ([] if labels is None else labels) if isinstance(label, str))
        class_counts = [counts[label] for label in corpus.task.labels] if counts else []
        data = TrainingData(corpus.columns, self.encoder.settings, vocabulary_digest(tokenizer), words, class_counts)
        self.task = replace(corpus.task, training_data=data)
        self.corpus = replace(corpus, task=self.task)
        self._examples: dict[str, Examples] = {}
        for note in self.notes if verbose else ():
            rank_zero_only(terminal.note)(note)

    def _text_encoder(self, tokenizer: PreTrainedTokenizerBase, limit: int | None, corpus: Corpus) -> TextEncoder:
        config = self.config
        remove_cleaning(tokenizer.backend_tokenizer)  # a model that bertune saved has that run's cleaning built in
        if limit and limit < config.max_length:
            self.notes.append(f"data.max_length is {limit}, this model's limit, instead of {config.max_length}.")
            config.max_length = limit
        clean = config.clean and not corpus.task.USES_SPANS
        encoder = TextEncoder.like(tokenizer, TextSettings(clean, config.max_length, config.truncation))
        texts = min(2, len(corpus.columns.texts) + config.next_sentence)  # in one sequence
        if config.train_length < (shortest := encoder.templates[texts].specials + texts):
            raise UserError(
                f"A length of {config.train_length} leaves no room beside the special tokens: "
                f"data.max_length and data.train_max_length must be at least {shortest}."
            )
        return encoder

    def examples(self, split: str) -> Examples:
        """A split's examples. They are tokenised at their first use, and cached on disk."""
        if split not in self.corpus.splits:
            raise UserError(f"This data has no {split} split. Give TextDataModule one, with {split}=.")
        if split not in self._examples:
            max_length = self.config.train_length if split == "train" else None
            self._examples[split] = examples_of(self.corpus, split, self.encoder, max_length)
        return self._examples[split]

    @cached_property
    def sampler(self) -> RandomBatches:
        rows = self.examples("train").windows.rows
        keys = self.corpus.splits["train"].keys[rows]
        return RandomBatches(keys, self.config.batch_size, self.seed, self.limit_train_batches)

    @property
    def batch_size(self) -> int:
        """Lightning's batch size finder sets this."""
        return self.config.batch_size

    @batch_size.setter
    def batch_size(self, rows: int) -> None:
        self.config.batch_size = rows
        vars(self).pop("sampler", None)

    def prepare_data(self) -> None:
        """One process on each machine fills the cache, and the others then read it."""
        for split in self.corpus.splits.keys() - {"test"}:
            self.examples(split)

    def setup(self, stage: str) -> None:
        """Forget the position of an earlier fit. If this one resumes, `load_state_dict` comes next."""
        vars(self).pop("sampler", None)

    teardown = setup

    def train_dataloader(self) -> TrainingLoader:
        accumulate = self.trainer.accumulate_grad_batches if self.trainer else 1
        overfit = self.trainer is not None and self.trainer.overfit_batches > 0  # type: ignore[attr-defined]
        return TrainingLoader(self.examples("train"), self.sampler, accumulate, self._process(), reshuffle=not overfit)

    def val_dataloader(self) -> EvaluationLoader:
        return EvaluationLoader.by_length(
            self.examples("validation"), self.corpus.splits["validation"], self._process()
        )

    def test_dataloader(self) -> EvaluationLoader:
        if self.examples("test").labels is None:
            raise UserError("The test split has no labels to score against. Use trainer.predict.")
        return EvaluationLoader.by_length(self.examples("test"), self.corpus.splits["test"], self._process())

    def predict_dataloader(self) -> EvaluationLoader:
        """The test split, which needs no labels for this, or else the validation split."""
        split = "test" if "test" in self.corpus.splits else "validation"
        return EvaluationLoader.in_order(self.examples(split), self.corpus.splits[split], self._process())

    def _process(self) -> Process:
        if trainer := self.trainer:
            return Process(trainer.global_rank, trainer.world_size, trainer.strategy.root_device.type)
        return Process()

    def state_dict(self) -> dict[str, int]:
        """The order of the batches follows from the seed and the epoch, so a position is all that resuming needs."""
        done = (
            self.trainer.fit_loop.epoch_loop.batch_progress.state_dict()["current"]["processed"] if self.trainer else 0
        )
        return {"epoch": self.sampler.epoch, "batches_done": done}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        if self.trainer and self.trainer.state.fn == "fit":
            self.sampler.epoch = state_dict["epoch"]
            self.sampler.resumed_at = state_dict["epoch"], state_dict["batches_done"]

    def __getstate__(self) -> dict[str, object]:
        """A copy reads its tokens from the cache, and belongs to no Trainer."""
        return vars(self) | {"trainer": None, "_examples": {}}


def examples_of(corpus: Corpus, name: str, encoder: TextEncoder, max_length: int | None = None) -> Examples:
    split, task = corpus.splits[name], corpus.task
    return Examples(task, encoder, TokenizedSplit(split, encoder, task.USES_SPANS), split.labels, max_length)


def paths_and_tables(
    train: object, validation: object, test: object, class_names: bool
) -> tuple[dict[str, str], dict[str, Table]]:
    """The `data.*` setting of each split that is given, and the tables of those that are in memory.

    With `class_names`, a Dataset's class indices become its class names.
    """
    paths, tables = {}, {}
    for split, data in {"train": train, "validation": validation, "test": test}.items():
        if isinstance(data, str | os.PathLike):
            paths[split] = os.fspath(data)
        elif data is not None:
            paths[split] = IN_MEMORY
            tables[split] = data if isinstance(data, Table) else as_table(data, f"the {split} data", class_names)
    return paths, tables
