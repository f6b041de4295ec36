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
# The strings that are read as numbers: those, and what R's jsonlite writes. R's NA is a NaN.
NUMBER_NAMES = {**NON_FINITE, "NA": math.nan, "Inf": math.inf, "-Inf": -math.inf}
NULL_ADVICE = (
    'JavaScript writes NaN and infinities as null; send "NaN", "Infinity" or "-Infinity" instead'
)
MAX_FIELDS = 100_000
LISTS = (list, tuple)
_MOST_NAMED = 40  # in one message


def is_null(value: Any) -> bool:
    """Whether a field is null, or the {} that R's jsonlite writes for NULL."""
    return value is None or (type(value) is dict and not value)


def unboxed(value: Any) -> Any:
    """A scalar, from the list of one that R's jsonlite writes it as. Anything else is unchanged."""
    is_boxed = type(value) in LISTS and len(value) == 1
    return value[0] if is_boxed and type(value[0]) in (bool, int, float, str) else value


def as_list(value: Any) -> Sequence[Any]:
    """The items of a list, each unboxed. One item alone needs no list."""
    return [*map(unboxed, value)] if type(value) in LISTS else [value]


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
    if not known:
        return "There are none to choose from"
    by_lower_case = {each.lower(): each for each in reversed([*known])}
    closest = by_lower_case[difflib.get_close_matches(name[:60].lower(), by_lower_case, 1, 0)[0]]
    more = f", and {len(known) - _MOST_NAMED} more" * (len(known) > _MOST_NAMED)
    return f"Did you mean {closest!r}? Known: {', '.join([*known][:_MOST_NAMED])}{more}"


def unknown_field(name: str, known: Collection[str], owner: str | None = None) -> Exception:
    place = f" in {owner}" if owner else ""
    detail = f"unknown field {brief(name)}{place}. {nearest(name, known)}"
    return InvalidArgumentError(detail, owner or name[:60])


def read_dtype(value: Any, field: str) -> DType:
    if isinstance(name := unboxed(value), str) and name in DTYPES:
        return DTYPES[name]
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
