"""What the model needs to know about its training data. A `Task` carries it from the data module to the model."""

from dataclasses import dataclass

from bertune.data.encoding import TextSettings
from bertune.data.files import Columns


@dataclass(frozen=True)
class TrainingData:
    columns: Columns
    text: TextSettings
    tokenizer_digest: str  # a hash of the vocabulary
    extra_tokens: list[str]  # words that were added to the vocabulary
    class_counts: list[int]  # training rows per label; empty unless each row has exactly one class
