"""Nested tuples, lists and dicts, as their leaves and a structure. None has no leaves.

A dict keeps its order and its type, so two that differ in either have different structures.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from .static import Static, fingerprint

# LEAF, None, or (the container's type, a dict's _DictLayout, the structures of its items).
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


def _walk(tree: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] | None = None) -> Structure:
    if tree is None:
        return None
    if not isinstance(tree, tuple | list | dict) or (is_leaf and is_leaf(tree)):
        leaves.append(tree)
        return LEAF
    keys, items = (_DictLayout.of(tree), tree.values()) if isinstance(tree, dict) else (None, tree)
    return type(tree), keys, tuple([_walk(each, leaves, is_leaf) for each in items])


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """`is_leaf` may pick containers that are not to be opened."""
    leaves: list[Any] = []
    return leaves, _walk(tree, leaves, is_leaf)


def nodes(tree: Any) -> list[Any]:
    """Every container and leaf, in an order that depends only on the structure."""
    found = [tree]
    for node in found:
        if isinstance(node, tuple | list | dict):
            found += node.values() if isinstance(node, dict) else node
    return found


def _match(structure: Structure, tree: Any, leaves: list[Any]) -> bool:
    if structure is None or structure is LEAF:
        return _walk(tree, leaves) is structure
    kind, keys, branches = structure
    if keys is None:
        fits = type(tree) is kind and len(tree) == len(branches)
    else:
        fits = isinstance(tree, dict) and set(tree) == set(keys.keys)
    places = range(len(branches)) if keys is None else keys.keys
    pairs = zip(places, branches, strict=True)
    return fits and all(_match(branch, tree[place], leaves) for place, branch in pairs)


def flatten_like(structure: Structure, tree: Any) -> list[Any] | None:
    """The leaves in that structure's order, with dicts matched by key. None if they do not fit."""
    leaves: list[Any] = []
    return leaves if _match(structure, tree, leaves) else None


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None or structure is LEAF:
        return structure and next(leaves)
    kind, keys, branches = structure
    items = [_build(each, leaves) for each in branches]
    if keys is not None:
        return keys.build(kind, items)
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Takes no more of `leaves` than it needs, so one iterator can fill several trees."""
    return _build(structure, iter(leaves))


def describe(structure: Structure) -> str:
    return repr(unflatten(structure, iter(lambda: "*", None))).replace("'*'", "*")
