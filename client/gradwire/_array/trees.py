"""Nested tuples, lists and dicts, as their leaves and a structure. None has no leaves."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, TypeAlias

# LEAF, None, or (the container's type, a dict's keys, the structures of its items).
Structure: TypeAlias = Any
LEAF: Hashable = "*"


def _walk(tree: Any, leaves: list[Any]) -> Structure:
    if tree is None:
        return None
    if isinstance(tree, tuple | list):
        return type(tree), None, tuple([_walk(each, leaves) for each in tree])
    if isinstance(tree, dict):
        keys = tuple(sorted(tree, key=repr))
        return dict, keys, tuple([_walk(tree[key], leaves) for key in keys])
    leaves.append(tree)
    return LEAF


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _walk(tree, leaves)


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None or structure is LEAF:
        return structure and next(leaves)
    kind, keys, branches = structure
    items = [_build(each, leaves) for each in branches]
    if keys is not None:
        return dict(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Takes no more of `leaves` than it needs, so one iterator can fill several trees."""
    return _build(structure, iter(leaves))


def describe(structure: Structure) -> str:
    return repr(unflatten(structure, iter(lambda: "*", None))).replace("'*'", "*")
