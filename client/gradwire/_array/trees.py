"""Nested tuples, lists, dicts and dataclasses, as their leaves and a structure.

None has no leaves. A dict keeps its order and its type, so two that differ in either have different
structures. So have dataclasses that differ in a static field.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from .dataclass_trees import DataclassLayout, is_container
from .static import Static, fingerprint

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


def _opened(tree: Any) -> tuple[Any, Iterable[Any]] | None:
    """A container's layout and its items. None for anything else."""
    if isinstance(tree, tuple | list):
        return None, tree
    if isinstance(tree, dict):
        return _DictLayout.of(tree), tree.values()
    return DataclassLayout.split(tree) if is_container(tree) else None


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
