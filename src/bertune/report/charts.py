"""Charts as plain numbers, which a template draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Series:
    xs: Sequence[float] | np.ndarray
    ys: Sequence[float] | np.ndarray
    name: str = ""
    style: str = "line"  # any of line, dots, cloud and guide
    colour: int | None = 0  # an index into the palette; None is grey
    most_points: int = 200  # of a line; a longer one is averaged down

    @property
    def points(self) -> np.ndarray:
        points = np.column_stack([self.xs, self.ys]).astype(float)
        if len(points) > self.most_points and "line" in self.style:
            return np.array([part.mean(0) for part in np.array_split(points, self.most_points)])
        return points


@dataclass
class Axis:
    title: str
    zero: bool = False  # whether it must reach 0
    names: Sequence[str] = ()  # of the categories at 0, 1, 2 and so on
    ticks: list[tuple[float, str]] = field(default_factory=list)
    low: float = 0.0
    high: float = 1.0

    def fit(self, values: np.ndarray) -> None:
        """Choose round ticks that cover `values`."""
        if self.names:
            self.low, self.high, self.ticks = -0.5, len(self.names) - 0.5, list(enumerate(self.names))
            return
        low, high = min(values.min(), 0) if self.zero else values.min(), values.max()
        rough = (high - low) / 5 or abs(high) / 10 or 1
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if first == last:
            first, last = first - 1, last + 1
        ticks = np.arange(first, last + 1) * step
        self.low, self.high, self.ticks = ticks[0], ticks[-1], [(tick, f"{tick:,.7g}") for tick in ticks]

    def place(self, value: float, start: float, end: float) -> float:
        """The coordinate of `value` on an axis drawn from `start` to `end`."""
        return round(start + (value - self.low) / (self.high - self.low) * (end - start), 1)


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    series: list[Series]
    caption: str = ""

    def __post_init__(self) -> None:
        self.series = [series for series in self.series if len(series.xs)]
        if self.series:
            xs, ys = np.concatenate([series.points for series in self.series]).T
            self.x.fit(xs)
            self.y.fit(ys)

    def __bool__(self) -> bool:
        return bool(self.series)
