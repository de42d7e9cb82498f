"""What a task asks of its network, since neither package imports the other."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class HeadSpec:
    stock_class: str  # what follows `AutoModelFor` in transformers
    head: str
    classes: int = 0
    options: dict[str, Any] = field(default_factory=dict)  # for the head
