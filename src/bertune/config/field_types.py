"""The types of the settings, with the conversions that values from YAML and the command line need.

pydantic reads these annotations but is not imported here, so a command that checks no settings starts without it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge, Gt, Interval

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler
    from pydantic_core import CoreSchema


@dataclass(frozen=True)
class Convert:
    """pydantic's `BeforeValidator`, imported only when it is needed."""

    function: Callable[[object], object]

    def __get_pydantic_core_schema__(self, source: type, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic import BeforeValidator

        return BeforeValidator(self.function).__get_pydantic_core_schema__(source, handler)


def _to_text(value: object) -> object:
    """A column may be called 2024, and a class true."""
    return str(value) if isinstance(value, int | float | PurePath) else value


def _to_number(value: object) -> object:
    """PyYAML reads 3e-5 as a string. "1.0" must stay a float, since Lightning tells it from 1."""
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
    return value


def _to_integer(value: object) -> object:
    """pydantic would take 1.0, but `data.limit_train=1.0` hardly means one row."""
    if isinstance(number := _to_number(value), float):
        raise ValueError("Input should be an integer")
    return number


AS_TEXT, AS_NUMBER, AS_INTEGER = Convert(_to_text), Convert(_to_number), Convert(_to_integer)
EMPTY_AS_NONE = Convert(lambda value: value or None)
INFINITY_AS_NONE = Convert(lambda value: None if str(value) == "inf" else value)

Text = Annotated[str, AS_TEXT]
Flag = Annotated[bool, Convert(lambda value: bool(value) if isinstance(value, int) else value)]
Integer = Annotated[int, AS_INTEGER]
PositiveInt = Annotated[int, Gt(0), AS_INTEGER]
PositiveFloat = Annotated[float, Gt(0), AS_NUMBER]
NonNegativeFloat = Annotated[float, Ge(0), AS_NUMBER]
Share = Annotated[float, Interval(ge=0, lt=1), AS_NUMBER]
CountOrShare = Annotated[int | float, Gt(0), AS_NUMBER]  # to Lightning, 1 is one batch and 1.0 is all of them
