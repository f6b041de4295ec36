"""Python values that are fixed when a function is traced, as parts of a cache's key."""

import dataclasses
import numbers
from typing import Any

import numpy as np


def fingerprint(x: Any) -> object:
    """What `==` overlooks and a function can see, such as 2 against 2.0, or 0.0 against -0.0."""
    if isinstance(x, numbers.Number | np.generic | range):
        return type(x), repr(x)
    if isinstance(x, tuple | frozenset):
        return type(x), *map(fingerprint, x)
    if dataclasses.is_dataclass(type(x)) and x.__dataclass_params__.eq:
        compared = (each.name for each in dataclasses.fields(x) if each.compare)
        return type(x), *(fingerprint(getattr(x, name, None)) for name in compared)
    return type(x)


def is_hashable(x: Any) -> bool:
    try:
        hash(x)
    except TypeError:
        return False
    return True


class Static:
    """Equal to another only if a function cannot tell their values apart.

    A value with no hash equals only itself.
    """

    __slots__ = "_key", "value"

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = (value, fingerprint(value)) if is_hashable(value) else id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key
