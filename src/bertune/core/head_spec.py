"""The head that a task needs. It is defined here because `tasks` and `nn` do not import each other."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class HeadSpec:
    stock_class: str  # what follows `AutoModelFor` in transformers
    head: str  # the name of a built-in head
    classes: int = 0
    options: dict[str, object] = field(default_factory=dict)  # keyword arguments for the head
