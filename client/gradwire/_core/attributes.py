"""The types of attribute: how each is read from a request, and described in OpenAPI."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .dtypes import DTYPES
from .errors import InvalidArgumentError, brief
from .fields import (
    LISTS,
    NON_FINITE,
    NULL_ADVICE,
    NUMBER_NAMES,
    is_null,
    read_dtype,
    to_float,
    unboxed,
    whole,
)
from .lists import MAX_RANK

_MOST_CHARACTERS = 1024
REQUIRED = object()  # the default of an attribute that has none


@dataclass(frozen=True)
class AttributeType:
    accepts: str
    schema: dict[str, Any]
    # Takes the value and its field. Gives None if the value is not of this type.
    read: Callable[[Any, str], Any]
    annotation: str  # its type in the SDK's methods
    nullable: bool = True


@dataclass(frozen=True)
class Attribute:
    name: str
    type: AttributeType
    default: Any
    description: str
    aliases: tuple[str, ...] = ()
    keyword_only: bool = False  # in the SDK's methods

    def read(self, value: Any) -> Any:
        if is_null(value) and self.type.nullable:
            return self.default
        if value is None:
            raise InvalidArgumentError(f"{self.name} is null. {NULL_ADVICE}", self.name)
        result = self.type.read(unboxed(value), self.name)
        if result is None:
            detail = f"{self.name} is {brief(value)}; expected {self.type.accepts}"
            raise InvalidArgumentError(detail, self.name)
        return result


def _integer(value: Any, field: str) -> int | None:
    number = whole(value)
    return number if number is not None and -(2**63) <= number < 2**63 else None


def _integers(value: Any, field: str) -> tuple[int | None, ...] | None:
    items = value if type(value) in LISTS else [value]
    numbers = tuple(_integer(unboxed(item), field) for item in items[: MAX_RANK + 1])
    return None if None in numbers or len(numbers) > MAX_RANK else numbers


def _is_open(bound: Any) -> bool:
    """An R vector cannot hold NULL, so it has NA for a bound that is left out."""
    return is_null(bound) or (type(bound) is str and bound == "NA")


def _bounds(value: Any, field: str) -> tuple[int | None, ...] | None:
    items = value if type(value) in LISTS else [value]
    items = [unboxed(item) for item in items[: MAX_RANK + 1]]
    if len(items) > MAX_RANK or not all(whole(x) is not None or _is_open(x) for x in items):
        return None
    return tuple(map(whole, items))


def _boolean(value: Any, field: str) -> bool | None:
    return bool(value) if type(value) is bool or whole(value) in (0, 1) else None


def _real(value: Any) -> float | None:
    if type(value) is str:
        return NUMBER_NAMES.get(value)
    if type(value) not in (int, float):
        return None
    return value if abs(value) < 2**64 else to_float(value)


def _float(value: Any, field: str) -> float | None:
    number = _real(value)
    return None if number is None else float(number)


def _text(value: Any, field: str) -> str | None:
    return value if type(value) is str and len(value) <= _MOST_CHARACTERS else None


def _scalar(value: Any, field: str) -> complex | None:
    if type(value) not in LISTS or len(value) != 2:
        return _real(value)
    real, imaginary = map(_real, map(unboxed, value))
    return None if real is None or imaginary is None else complex(real, imaginary)


_NUMBER_SCHEMA = {"anyOf": [{"type": "number"}, {"type": "string", "enum": list(NON_FINITE)}]}
_INTEGER_SCHEMA = {"type": "integer", "format": "int64"}
_PAIR_SCHEMA = {"type": "array", "items": _NUMBER_SCHEMA, "minItems": 2, "maxItems": 2}
_LIST_SCHEMA = {"type": "array", "items": _INTEGER_SCHEMA, "maxItems": MAX_RANK}

BOOLEAN = AttributeType("true or false", {"type": "boolean"}, _boolean, "bool")
INTEGER = AttributeType("a 64-bit integer", _INTEGER_SCHEMA, _integer, "int")
INTEGER_LIST = AttributeType(
    f"an integer or a list of up to {MAX_RANK}",
    {"anyOf": [_INTEGER_SCHEMA, _LIST_SCHEMA]},
    _integers,
    "int | Sequence[int]",
)
BOUNDS = AttributeType(
    "a list of integers and nulls",
    {"anyOf": [_INTEGER_SCHEMA, {"type": "array", "items": {"type": ["integer", "null"]}}]},
    _bounds,
    "Sequence[int | None]",
)
REAL = AttributeType(
    'a number, "NaN", "Infinity" or "-Infinity"', _NUMBER_SCHEMA, _float, "float", False
)
TEXT = AttributeType(
    f"a string of up to {_MOST_CHARACTERS} characters",
    {"type": "string", "maxLength": _MOST_CHARACTERS},
    _text,
    "str",
)
DTYPE = AttributeType("a dtype", {"type": "string", "enum": list(DTYPES)}, read_dtype, "DTypeLike")
SCALAR = AttributeType(
    'a number, "NaN", "Infinity", "-Infinity" or [real, imaginary]',
    {"anyOf": [*_NUMBER_SCHEMA["anyOf"], _PAIR_SCHEMA]},
    _scalar,
    "complex",
    nullable=False,
)


def one_of(*names: str) -> AttributeType:
    def read(value: Any, field: str) -> str | None:
        return value if type(value) is str and value in names else None

    schema = {"type": "string", "enum": list(names)}
    return AttributeType(f"one of {', '.join(names)}", schema, read, "str")


BY_SEQUENCE = Attribute(
    "by_sequence",
    BOOLEAN,
    False,
    "Work along axis 0, within each sequence of the last LoD level.",
    keyword_only=True,
)
