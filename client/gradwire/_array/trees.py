"""Nested tuples, lists, dicts and dataclasses, as their leaves and a structure.

None has no leaves. A dict keeps its order and its type, so two that differ in either have different
structures. So have dataclasses that differ in a static field.
"""

import dataclasses
import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._core import TensorSpec
from .._core.errors import TracingError
from .static import Static, fingerprint, is_hashable
from .values import BaseArray, Value

# LEAF, None, or (the container's type, the layout of a dict or a dataclass, its items' structures).
Structure: TypeAlias = Any
LEAF: Hashable = "*"


class _DictLayout(NamedTuple):
    """All that a dict has besides its values."""

    keys: tuple[Any, ...]
    exact: object  # tells the key 1 from 1.0
    attributes: tuple[tuple[str, Static | None], ...]  # None if it mirrors the item of that name

    @staticmethod
    def of(tree: dict[Any, Any]) -> "_DictLayout":
        keys, own = tuple(tree), getattr(tree, "__dict__", {})
        attributes = [
            (name, None if name in tree and tree[name] is x else Static(x))
            for name, x in own.items()
        ]
        if isinstance(tree, defaultdict):
            attributes.append(("default_factory", Static(tree.default_factory)))
        exact = None if set(map(type, keys)) <= {str} else fingerprint(keys)
        return _DictLayout(keys, exact, tuple(attributes))

    def build(self, kind: Any, items: list[Any]) -> Any:
        """A subclass is made without its __init__, whose arguments are unknown."""
        made = dict(zip(self.keys, items, strict=True))
        if kind is dict:
            return made
        base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        tree = base.__new__(kind)
        for key, item in made.items():
            base.__setitem__(tree, key, item)
        for name, fixed in self.attributes:
            object.__setattr__(tree, name, fixed.value if fixed else made[name])
        return tree


def is_dataclass(x: Any) -> bool:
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
    is_function = callable(x) and not is_dataclass(x)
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


def _opened(tree: Any) -> tuple[Any, Iterable[Any]] | None:
    """A container's layout and its items. None for anything else."""
    if isinstance(tree, (BaseArray, np.ndarray)):
        return None
    if isinstance(tree, (tuple, list)):
        return None, tree
    if isinstance(tree, dict):
        return _DictLayout.of(tree), tree.values()
    return DataclassLayout.split(tree) if is_dataclass(tree) else None


def _walk(tree: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] | None = None) -> Structure:
    if tree is None:
        return None
    if (opened := _opened(tree)) is None or (is_leaf and is_leaf(tree)):
        leaves.append(tree)
        return LEAF
    return type(tree), opened[0], tuple([_walk(each, leaves, is_leaf) for each in opened[1]])


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """`is_leaf` may pick containers that are not to be opened."""
    leaves: list[Any] = []
    return leaves, _walk(tree, leaves, is_leaf)


def nodes(tree: Any) -> list[Any]:
    """Every container and leaf, in an order that depends only on the structure."""
    found = [tree]
    for node in found:
        if opened := _opened(node):
            found += opened[1]
    return found


def _items_like(structure: Structure, tree: Any) -> list[Any] | None:
    """A container's items in that structure's order. None if it is not such a container."""
    kind, layout, branches = structure
    if isinstance(layout, _DictLayout):
        fits = isinstance(tree, dict) and set(tree) == set(layout.keys)
        return [tree[key] for key in layout.keys] if fits else None
    if type(tree) is not kind or not (opened := _opened(tree)) or opened[0] != layout:
        return None
    return items if len(items := list(opened[1])) == len(branches) else None


def _match(structure: Structure, tree: Any, leaves: list[Any]) -> bool:
    if structure is None or structure is LEAF:
        return _walk(tree, leaves) is structure
    if (items := _items_like(structure, tree)) is None:
        return False
    return all(_match(*pair, leaves) for pair in zip(structure[2], items, strict=True))


def flatten_like(structure: Structure, tree: Any) -> list[Any] | None:
    """The leaves in that structure's order, with dicts matched by key. None if they do not fit."""
    leaves: list[Any] = []
    return leaves if _match(structure, tree, leaves) else None


def _parts(tree: Any) -> dict[Any, Any] | None:
    """A container's items, by their keys or positions."""
    if (opened := _opened(tree)) is None:
        return None
    layout, items = opened
    return dict(zip(layout.keys, items, strict=True) if layout else enumerate(items))


def spread(prefix: Any, tree: Any, covers: Callable[[Any], bool]) -> list[Any] | None:
    """What `prefix` has for each leaf of `tree`, or None if they do not fit.

    It has the tree's structure, but a leaf that it `covers` may stand for a whole part.
    """
    if covers(prefix):
        return [prefix] * len(flatten(tree)[0])
    own, parts = _parts(prefix), _parts(tree)
    if own is None or parts is None:
        return [prefix] if own is parts and tree is not None else None
    if own.keys() != parts.keys():
        return None
    found = [spread(own[key], part, covers) for key, part in parts.items()]
    return None if None in found else [leaf for each in found for leaf in each or ()]


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None or structure is LEAF:
        return structure and next(leaves)
    kind, layout, branches = structure
    items = [_build(each, leaves) for each in branches]
    if layout is not None:
        return layout.build(kind, items)
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Takes no more of `leaves` than it needs, so one iterator can fill several trees."""
    return _build(structure, iter(leaves))


def describe(structure: Structure) -> str:
    return repr(unflatten(structure, iter(lambda: "*", None))).replace("'*'", "*")
