"""A dataclass as a container, whose items are its attributes."""

import dataclasses
import functools
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from .._core import TensorSpec
from .._core.errors import TracingError
from .static import Static, is_hashable
from .values import Value


def is_container(x: Any) -> bool:
    """A dataclass is not one if it stands for an array, or is a tuple, list or dict as well."""
    if not hasattr(x, "__dataclass_fields__") or hasattr(x, "__array__"):
        return False
    return not isinstance(x, type | TensorSpec | Value | tuple | list | dict)


def attributes(x: Any) -> dict[str, Any]:
    """The fields that are set, and any other attributes, such as `__post_init__` may add.

    A cached property is left out, so that a copy computes it from its own fields.
    """
    names = [each.name for each in dataclasses.fields(x) if hasattr(x, each.name)]
    others = sorted(getattr(x, "__dict__", {}).keys() - {*names})
    names += (
        name
        for name in others
        if not isinstance(getattr(type(x), name, None), functools.cached_property)
    )
    return {name: getattr(x, name) for name in names}


def set_attributes(x: Any, new: dict[str, Any]) -> None:
    """Leave x with just these, even if it is frozen."""
    for name in attributes(x).keys() - new.keys():
        object.__delattr__(x, name)
    for name, value in new.items():
        object.__setattr__(x, name, value)


def _is_never_an_array(x: Any) -> bool:
    is_function = callable(x) and not is_container(x)
    return is_function or isinstance(x, str | bytes | Enum | np.dtype)


class DataclassLayout(NamedTuple):
    """All that a dataclass has besides its items."""

    keys: tuple[str, ...]
    static: tuple[tuple[str, Static], ...]

    @staticmethod
    def split(x: Any) -> tuple["DataclassLayout", list[Any]]:
        """Its layout and its items."""
        own = attributes(x)
        marked = {each.name for each in dataclasses.fields(x) if each.metadata.get("static")}
        static = [name for name in own if name in marked or _is_never_an_array(own[name])]
        for name in static:
            if not is_hashable(own[name]):
                raise TracingError(f"{type(x).__name__}.{name} is static, so it must be hashable")
        fixed = tuple((name, Static(own.pop(name))) for name in static)
        return DataclassLayout(tuple(own), fixed), list(own.values())

    def build(self, kind: Any, items: list[Any]) -> Any:
        """Without __init__ or __post_init__, which expect real values and have run already."""
        x = object.__new__(kind)
        fixed = [(name, each.value) for name, each in self.static]
        for name, value in [*zip(self.keys, items, strict=True), *fixed]:
            object.__setattr__(x, name, value)
        return x
