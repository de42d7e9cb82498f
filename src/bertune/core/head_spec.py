"""The head that a task needs. It is defined here because `tasks` and `nn` do not import each other."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class HeadSpec:
    stock_class: str  # what follows `AutoModelFor` in transformers, such as "SequenceClassification"
    head: str  # a key of `LINEAR_HEADS` in nn/heads.py, or of `_PER_TOKEN_NETWORKS` in nn/assembly.py
    classes: int = 0  # the width of a new output layer; 0 where it does not depend on the labels
    options: dict[str, object] = field(default_factory=dict)  # keyword arguments for the head
