"""What every task provides. The defaults suit one with a single answer for a text or a pair."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from itertools import batched
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from bertune.config.schema import Config, FileOptions, HeadConfig, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Columns, Need, Table, choose_columns
from bertune.data.framing import Framing, Windows
from bertune.data.labels import tidy
from bertune.data.rows import Rows, text_columns
from bertune.data.training_data import TrainingData
from bertune.errors import UserError
from bertune.tasks.metrics.inputs import Facts, join_facts
from bertune.tasks.metrics.outcomes import ClassSets, Outcomes

_DROPPED = np.empty(0, int)
CHUNK_RECORDS, CHUNK_PROBABILITIES = 4096, 4_000_000  # the most that are turned into facts at once
GUESSED_SPANS = 0.1  # an F1 that spans picked at random can reach


class Example(NamedTuple):
    """A row, or one window of it."""

    tokens: list[Tokens]
    start: int
    label: Any  # None when predicting
    framing: Framing
    seed: tuple[int, ...]  # for whatever is drawn at random
    others: Any  # the tokens of every row beside it, by index


class Piece(NamedTuple):
    """One of a row's sequences, and what the head made of it."""

    sequence: Encoded
    outputs: np.ndarray  # [outputs, columns]


class Metric(NamedTuple):
    title: str
    sign: int = 1  # 1 if higher is better, -1 if lower is, and 0 if it cannot pick a model
    macro: bool = False  # whether it is a mean over classes


@dataclass(frozen=True)
class Task(ABC):
    """An instance holds what was learnt from the training rows. Its fields are stored with the model."""

    labels: list[str] = field(default_factory=list)

    NAME: ClassVar[str]
    METRICS: ClassVar[dict[str, Metric]]
    HEADLINES: ClassVar[tuple[str, ...]]  # the metrics that get intervals
    HEADLINE_FACTS: ClassVar[int | None] = None  # how many of the `facts` they read, if not all
    FIELDS: ClassVar[tuple[str, ...]] = ("text", "text_pair")  # what records call a row's texts
    IDENTITY: ClassVar[slice] = slice(None)  # rows that share these texts stay on one side of a hold-out
    HAS_CHOICES: ClassVar[bool] = False
    PER_TOKEN: ClassVar[bool] = False  # the network gives outputs for tokens, and not one for a sequence
    USES_SPANS: ClassVar[bool] = False  # answers point into the text, which must then stay as it is
    SELF_SUPERVISED: ClassVar[bool] = False
    PIPELINE: ClassVar[str | None] = "text-classification"  # transformers' name for the task, if it has one
    VIEWS: ClassVar[tuple[str, ...]] = ()  # for the report, of: confusion, classes, calibration, scatter
    GRADE: ClassVar[str]  # what the mean of `grade` is called

    reader: ClassVar[Any]
    training_data: TrainingData | None = field(default=None, kw_only=True, compare=False, repr=False)

    def __init_subclass__(cls) -> None:
        cls.reader = cls

    @property
    def scorer(self) -> Self:
        return self

    @property
    def options(self) -> dict[str, Any]:
        """The subclass's own fields, as `bertune.json` stores them."""
        shared = {"labels", "training_data"}
        return {one.name: getattr(self, one.name) for one in fields(self) if one.name not in shared}

    def to_dict(self) -> dict[str, Any]:
        """Plain data for a checkpoint, which `task_from_dict` turns back into the task."""
        return json.loads(json.dumps({"name": self.NAME, **asdict(self)}))  # JSON turns NumPy's strings into Python's

    @cached_property
    def label_index(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    # Reading

    @classmethod
    def check_head(cls, head: HeadConfig) -> None:
        """Refuse settings that mean nothing for this task."""
        if head.name != "softmax" or head._target_ or head.class_weights or head.pooling != "pooler":
            raise UserError(f"task={cls.NAME} brings its own head. Of the head's settings it takes head.dropout alone.")

    def default_monitor(self, config: Config) -> str:
        return self.HEADLINES[0]

    @classmethod
    def columns(cls, table: Table, options: FileOptions, need: Need) -> Columns:
        return choose_columns(table, options, need)

    @classmethod
    def texts(cls, table: Table, columns: Columns) -> pa.Table:
        """The columns of texts alone, for predicting."""
        return text_columns(table, columns)

    @classmethod
    def read_label(cls, cell: Any) -> Any:
        """None if the cell is blank. Spans are left as they are, for `labels_of` to read beside their text."""
        return (cell if cls.USES_SPANS else tidy(cell)) if tidy(cell) else None

    @classmethod
    def read(cls, table: Table, options: FileOptions, need: Need) -> Rows:
        if options.choices and not cls.HAS_CHOICES:
            raise UserError("Columns of candidates need task=choice.")
        return Rows.of(table, cls.columns(table, options, need), cls.read_label, cls.IDENTITY)

    @classmethod
    @abstractmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        """The task for these training rows."""

    @abstractmethod
    def labels_of(self, rows: Rows) -> list[Any]:
        """The usable rows' labels, checked, in the form that predictions take."""

    @classmethod
    def count_labels(cls, rows: Rows) -> dict[str, int]:
        """Check the labels as training would, and count each class if they have classes."""
        task = cls.fit(rows, TaskOptions())
        labels = task.labels_of(rows)
        sets = (task.class_sets({"label": one, "prediction": one})[0] for one in labels if "classes" in cls.VIEWS)
        return dict(sorted(Counter(member[0] for members in sets for member in members).items()))

    def label_notes(self, rows: Rows, declared: bool = False) -> list[str]:
        """What the user should know about how the labels were read. `declared` is whether they named the classes."""
        return []

    def strata(self, labels: Any) -> np.ndarray:
        """A group for each row. Hold-outs and subsets keep the groups in proportion."""
        return np.zeros(len(labels), int)

    def check_training(self, labels: np.ndarray, numbers: np.ndarray, origin: str) -> list[str]:
        """Refuse training rows that nothing can be learnt from. Returns notes on doubtful ones."""
        return []

    # From rows to sequences

    @abstractmethod
    def head_spec(self) -> HeadSpec: ...

    def framing(self, encoder: TextEncoder, max_length: int) -> Framing:
        return Framing(encoder, max_length, "windows" if self.USES_SPANS else encoder.settings.truncation)

    def tokenize(self, encoder: TextEncoder, texts: Sequence[Text], labelled: bool) -> list[list[Tokens]]:
        return encoder.tokenize(texts, self.USES_SPANS)

    def windows(self, framing: Framing, lengths: np.ndarray) -> Windows:
        return framing.windows(lengths)

    def loss_terms(self, windows: Windows) -> np.ndarray:
        """How many terms each example adds to the loss, which is their mean over an optimiser step."""
        return np.ones(len(windows.rows), int)

    def encode(self, example: Example) -> list[Encoded]:
        sequence = example.framing.frame([tokens.ids for tokens in example.tokens], example.start)
        return [sequence if example.label is None else sequence._replace(targets=self.target(example.label)[None])]

    def target(self, label: Any) -> np.ndarray:
        """A label as the head's loss takes it."""
        raise NotImplementedError

    # From outputs to answers

    def condense(self, piece: Piece) -> Piece:
        """Drop what `answer` has no use for, where keeping it for a whole split would be too much."""
        sequence = piece.sequence._replace(ids=_DROPPED, segments=_DROPPED, targets=None)
        return Piece(sequence, piece.outputs.copy())  # a copy lets the batch's memory be used again

    @abstractmethod
    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record: ...

    @abstractmethod
    def example_output(self) -> Record:
        """An answer with every part filled in, from which a typed file takes its schema."""

    def margin(self, answer: Record) -> float:
        """How far, in logits, the answer is from being another one."""
        return np.inf

    def focus(self, answer: Record) -> np.ndarray | None:
        """The mix of the head's outputs that an explanation should account for. None if there is none to give."""
        return None

    def temperature(self, records: Sequence[Record]) -> float:
        """What the logits should be divided by for the model to be as sure as it is right."""
        return 1.0

    def rescaled(self, record: Record, temperature: float) -> Record:
        """The record as the model gives it once its logits are divided by the temperature."""
        return record

    def fields(self, text: Text) -> Record:
        return dict(zip(self.FIELDS, text, strict=False))

    def text_of(self, record: Record) -> Text:
        """The inverse of `fields`."""
        return tuple(record[name] for name in self.FIELDS if name in record)

    def text_from(self, given: Any) -> Text:
        """A row's texts, from what a Python caller passed for it."""
        return tuple(given) if isinstance(given, tuple | list) else (given,)

    # Scores

    @abstractmethod
    def facts(self, records: Sequence[Record]) -> Facts:
        """Arrays with an entry for each record, from which `measures` compute. Keep the entries small."""

    @abstractmethod
    def measures(self) -> dict[str, Callable[..., Any]]:
        """Each metric as a function of the facts. It gives NaN where it is undefined."""

    def gather_facts(self, records: Iterable[Record]) -> Facts:
        size = max(1, min(CHUNK_RECORDS, CHUNK_PROBABILITIES // max(len(self.labels), 1)))
        return join_facts(map(self.facts, batched(records, size)))

    def score_facts(self, facts: Facts) -> dict[str, float]:
        scores = {name: float(measure(*facts)) for name, measure in self.measures().items()}
        return {name: round(value, 6) for name, value in scores.items() if not np.isnan(value)}

    def score(self, records: Iterable[Record]) -> dict[str, float]:
        return self.score_facts(self.gather_facts(records))

    def count_outcomes(self, records: Iterable[Record], outcomes: Outcomes | None = None) -> Outcomes:
        """Count the records' labels and predictions, on top of `outcomes` if that is given."""
        outcomes = outcomes or Outcomes()
        for record in records:
            outcomes.add(record["label"], record.get("prediction"), self.class_sets(record))
        return outcomes

    def exact_intervals(self, scores: Mapping[str, float], rows: int) -> dict[str, tuple[float, float]]:
        """95% intervals that a formula gives better than a bootstrap does."""
        return {}

    def at_chance(self, scores: Mapping[str, float], outcomes: Outcomes) -> str | None:
        """If guessing could score as well, the comparison that shows it. This default is for tasks of spans."""
        if self.USES_SPANS and scores["f1"] < GUESSED_SPANS:
            return f"its F1 is {scores['f1']:.3f}, and spans picked at random can reach {GUESSED_SPANS}"
        return None

    # For people

    @abstractmethod
    def grade(self, record: Record) -> float:
        """How well one row was answered."""

    @abstractmethod
    def error_severity(self, record: Record) -> float:
        """0 for a right answer, and the higher the more confidently or badly wrong it is."""

    def worst(self, records: Sequence[Record]) -> list[Record]:
        """The mistakes, the worst first."""
        return sorted(filter(self.error_severity, records), key=self.error_severity, reverse=True)

    def class_sets(self, record: Record) -> ClassSets:
        """What is true of a row and what was predicted, as tuples that begin with a class, if the task has classes."""
        return set(), set()

    def show(self, value: Any) -> str:
        """A label or a prediction, in a few words."""
        return str(value)

    def confidence(self, answer: Record) -> float | None:
        return None
