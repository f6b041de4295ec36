"""Checks on the fields of a decoded document, lenient where other languages' encoders vary."""

import difflib
import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from .dtypes import DTYPES, DType
from .errors import (
    InvalidArgumentError,
    InvalidDTypeError,
    MalformedBodyError,
    TooLargeError,
    brief,
)

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
NULL_ADVICE = (
    'JavaScript writes NaN and infinities as null; send "NaN", "Infinity" or "-Infinity" instead'
)
MAX_FIELDS = 100_000
LISTS = (list, tuple)
_MOST_NAMED = 40  # in one message


def whole(value: Any) -> int | None:
    """The integer that `value` is, if it is one."""
    if type(value) is float and value.is_integer():
        return int(value)
    return value if type(value) is int else None


def to_float(number: float) -> float:
    """JSON has integers of any length, and those past float64's range are infinite."""
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def nearest(name: str, known: Collection[str]) -> str:
    """A sentence that offers the known name most like `name`."""
    (closest,) = difflib.get_close_matches(name[:60].lower(), known, 1, 0)
    more = f", and {len(known) - _MOST_NAMED} more" * (len(known) > _MOST_NAMED)
    return f"Did you mean {closest!r}? Known: {', '.join([*known][:_MOST_NAMED])}{more}"


def unknown_field(name: str, known: Collection[str], owner: str | None = None) -> Exception:
    place = f" in {owner}" if owner else ""
    detail = f"unknown field {brief(name)}{place}. {nearest(name, known)}"
    return InvalidArgumentError(detail, owner or name[:60])


def read_dtype(value: Any, field: str) -> DType:
    if isinstance(value, str) and value in DTYPES:
        return DTYPES[value]
    detail = f"{field}: {brief(value)} is not a supported dtype; use one of {', '.join(DTYPES)}"
    raise InvalidDTypeError(detail, field)


def repeated_field(key: str) -> MalformedBodyError:
    return MalformedBodyError(f"the field {brief(key)} appears more than once", key[:60])


def unique_map(keys: Sequence[Any], values: Sequence[Any]) -> dict[str, Any]:
    """A map from its entries. A repeated key is refused, since either value might be meant."""
    for key in keys:
        if type(key) is not str:
            raise MalformedBodyError("the keys of a map must be strings")
    entries = dict(zip(keys, values, strict=True))
    if len(entries) < len(keys):
        ((key, _),) = Counter(keys).most_common(1)
        raise repeated_field(key)
    return entries


def map_of_pairs(pairs: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    return unique_map(*zip(*pairs, strict=True)) if pairs else {}


def too_many_fields() -> Exception:
    return TooLargeError(f"the body has more than {MAX_FIELDS} fields, which no call needs")
