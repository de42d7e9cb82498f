"""What a model must know about its training data. A `Task` carries it from the data module to the model."""

from dataclasses import dataclass

from bertune.data.encoding import TextSettings
from bertune.data.files import Columns


@dataclass(frozen=True)
class TrainingData:
    columns: Columns
    text: TextSettings
    tokenizer_digest: str  # see `TextEncoder.digest`
    extra_tokens: list[str]  # words that were added to the vocabulary
    class_counts: list[int]  # training rows for each of the task's labels; empty unless a row has one class
