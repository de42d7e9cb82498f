"""What the packed encoders share: a list of layers, whose weights can be prepacked for inference on a CPU."""

import copy
from abc import abstractmethod
from typing import Protocol, Self

from bertune.nn.encoders.base import Encoder
from bertune.nn.encoders.linear import can_prepack


class Layer(Protocol):
    def prepacked(self) -> Self: ...


class PackedEncoder[L: Layer](Encoder):
    PACKED = True
    _prepacked_layers: list[L] | None = None

    @abstractmethod
    def layers(self) -> list[L]:
        """The layers. They are looked up for each pass, since modules may be replaced, as quantising does."""

    def prepacked(self) -> Self:
        if not can_prepack():
            return self
        encoder = copy.copy(self)
        encoder._prepacked_layers = [layer.prepacked() for layer in self.layers()]
        return encoder
