"""The interface of a task. `regression.py` is the shortest example of one."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from bertune.config.schema import HeadConfig, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.framing import Framing, Windows
from bertune.data.rows import Rows
from bertune.data.training_data import TrainingData
from bertune.errors import UserError
from bertune.tasks.metrics.scorer import Scorer
from bertune.tasks.reader import Reader

_EMPTY = np.empty(0, int)


class TokenTable(Protocol):
    """The tokens of every row of a split, with one `Tokens` for each of a row's texts."""

    lengths: np.ndarray  # [rows, texts]

    def __len__(self) -> int: ...
    def __getitem__(self, row: int, /) -> list[Tokens]: ...


class Example[Label](NamedTuple):
    """A tokenised row, or one window of a long row."""

    tokens: list[Tokens]
    start: int  # the window's first token in the row's last text
    label: Label | None  # None when predicting
    framing: Framing
    seed: tuple[int, ...]  # for tasks that draw at random, as masking does
    all_rows: TokenTable

    def as_sequence(self, to_target: Callable[[Label], np.ndarray]) -> Encoded:
        """The text or pair as one sequence with one output. `to_target` turns the label into what the loss takes."""
        sequence = self.framing.frame([tokens.ids for tokens in self.tokens], self.start)
        return sequence if self.label is None else sequence._replace(targets=to_target(self.label)[None])


class SequenceOutput(NamedTuple):
    """One of a row's sequences, and the head's outputs for it."""

    sequence: Encoded
    outputs: np.ndarray  # [outputs, columns]


def mean_over_windows(results: Sequence[SequenceOutput]) -> np.ndarray:
    """The mean output of a row's sequences, weighted by their numbers of tokens."""
    if len(results) == 1:
        return results[0].outputs[0]
    return np.average([result.outputs[0] for result in results], 0, [len(result.sequence.kept) for result in results])


@dataclass(frozen=True)
class Task[Label](ABC):
    """A new task sets `NAME` and `SCORER` and writes the six abstract methods. Everything else has a default.

    Training calls `fit` and `labels_of` once for a table, and `encode` for each example of each batch. Validation and
    prediction call `encode` too, and then `answer`. An answer is a dict with a row's `prediction` and its details.

    An instance holds what was learnt from the training rows, such as the classes. Its fields are saved with the model.
    """

    labels: list[str] = field(default_factory=list)  # the names of the classes, and not the rows' labels
    training_data: TrainingData | None = field(default=None, kw_only=True, compare=False, repr=False)

    NAME: ClassVar[str]
    SCORER: ClassVar[type[Scorer]]
    reader: ClassVar[Reader] = Reader()
    FIELDS: ClassVar[tuple[str, ...]] = ("text", "text_pair")  # the keys of a row's texts in a record
    PIPELINE: ClassVar[str | None] = "text-classification"  # transformers' pipeline for the task, if it has one
    EXAMPLE_TEXT: ClassVar[str] = "Your text here."  # for the model card
    PER_TOKEN: ClassVar[bool] = False  # the head gives outputs for tokens, instead of one for each sequence
    USES_SPANS: ClassVar[bool] = False  # answers are character offsets, so texts are neither cleaned nor truncated
    NEEDS_LABELS: ClassVar[bool] = True
    TYPED_SPECIALS: ClassVar[bool] = False  # a "[MASK]" typed into a text is the special token, and not plain text
    VALIDATE_BEFORE_TRAINING: ClassVar[bool] = False  # for a task that a pretrained model can do already

    @classmethod
    @abstractmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        """Create the task from the training rows."""

    @abstractmethod
    def labels_of(self, rows: Rows) -> list[Label]:
        """Check the usable rows' labels, and convert them to the form that predictions have."""

    @abstractmethod
    def head_spec(self) -> HeadSpec:
        """Which head the network needs. The head owns the loss."""

    @abstractmethod
    def encode(self, example: Example[Label]) -> list[Encoded]:
        """The network's input sequences for an example, with targets if it has a label."""

    @abstractmethod
    def answer(self, text: Text, tokens: list[Tokens], results: list[SequenceOutput], encoder: TextEncoder) -> Record:
        """A row's prediction, from the head's outputs for all of its sequences."""

    @abstractmethod
    def example_output(self) -> Record:
        """An answer with every key filled in, from which typed output files take their schema."""

    @cached_property
    def label_index(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @cached_property
    def scorer(self) -> Scorer:
        return self.SCORER(self.label_index)

    @property
    def options(self) -> dict[str, Any]:
        """The subclass's own fields, as `bertune.json` stores them."""
        return {own.name: getattr(self, own.name) for own in fields(self)[len(fields(Task)) :]}

    def to_dict(self) -> dict[str, Any]:
        """Plain data for a checkpoint, which `task_from_dict` turns back into the task."""
        return json.loads(json.dumps({"name": self.NAME, **asdict(self)}))  # JSON turns NumPy's strings into Python's

    # Checking settings and labels

    @classmethod
    def check_head(cls, head: HeadConfig) -> None:
        """Refuse settings of the head that do not apply to this task."""
        if head.name != "softmax" or head._target_ or head.class_weights or head.pooling != "pooler":
            raise UserError(f"task={cls.NAME} brings its own head. Of the head's settings it takes head.dropout alone.")

    @classmethod
    def count_labels(cls, rows: Rows) -> dict[str, int]:
        """Check the labels as training would, and count each class. Empty for a task without classes."""
        task = cls.fit(rows, TaskOptions())
        outcomes = task.scorer.count_outcomes({"label": label, "prediction": label} for label in task.labels_of(rows))
        return dict(sorted(outcomes.true.items()))

    def label_notes(self, rows: Rows, declared: bool = False) -> list[str]:
        """Notes for the user on how the labels were read. `declared` is whether they gave `data.labels`."""
        return []

    def check_training(self, labels: np.ndarray, numbers: np.ndarray, origin: str) -> list[str]:
        """Refuse training labels that nothing can be learnt from, and return notes on suspicious ones."""
        return []

    def strata(self, labels: Iterable[Label]) -> np.ndarray:
        """A group for each row. Hold-outs and subsets keep the groups in proportion."""
        return np.array([0 for _ in labels], int)

    # Tokenising, and cutting long rows

    def tokenize(self, encoder: TextEncoder, texts: Sequence[Text], labelled: bool) -> list[list[Tokens]]:
        return encoder.tokenize(texts, self.USES_SPANS)

    def framing(self, encoder: TextEncoder, max_length: int) -> Framing:
        return Framing(encoder, max_length, "windows" if self.USES_SPANS else encoder.settings.truncation)

    def windows(self, framing: Framing, lengths: np.ndarray) -> Windows:
        return framing.windows(lengths)

    def loss_terms(self, windows: Windows) -> np.ndarray:
        """How many terms each example adds to the loss, which is their mean over an optimiser step."""
        return np.ones(len(windows.rows), int)

    # Predicting, calibrating and explaining

    def compact_output(self, result: SequenceOutput) -> SequenceOutput:
        """Drop what `answer` does not need, so that the outputs of a whole split fit in memory."""
        sequence = result.sequence._replace(ids=_EMPTY, segments=_EMPTY, targets=None)
        return SequenceOutput(sequence, result.outputs.copy())  # a view would keep the whole batch's memory in use

    def logit_margin(self, answer: Record) -> float:
        """How far the logits would have to move for the prediction to change."""
        return np.inf

    def confidence(self, answer: Record) -> float | None:
        return None

    def temperature(self, records: Sequence[Record]) -> float:
        """The divisor of the logits that calibrates the probabilities on these labelled records."""
        return 1.0

    def with_temperature(self, record: Record, temperature: float) -> Record:
        """The record as it would be with the logits divided by the temperature."""
        return record

    def explained_weights(self, answer: Record) -> np.ndarray | None:
        """Weights for the logits, whose weighted sum `--explain` attributes to words. None if the task has none."""
        return None

    # Texts and labels in records

    def fields(self, text: Text) -> Record:
        """A row's texts under the keys that records use."""
        return dict(zip(self.FIELDS, text, strict=False))

    def text_from_record(self, record: Record) -> Text:
        """The inverse of `fields`."""
        return tuple(record[name] for name in self.FIELDS if name in record)

    def text_from_input(self, given: str | Text | list[str]) -> Text:
        """A row's texts, from what a Python caller passed for it."""
        return tuple(given) if isinstance(given, tuple | list) else (given,)

    def show(self, value: Label) -> str:
        """A label or a prediction as a short text for people."""
        return str(value)
