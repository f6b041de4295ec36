"""Trees that have the structure of another, but in which one leaf may stand for a whole part."""

from collections.abc import Callable
from typing import Any

from . import trees


def _parts(tree: Any) -> dict[Any, Any] | None:
    """A container's items, by their keys or positions."""
    leaves, structure = trees.flatten(tree, lambda each: each is not tree)
    if structure is None or structure is trees.LEAF:
        return None
    (_, layout, branches), found = structure, iter(leaves)
    items = [each and next(found) for each in branches]
    return dict(zip(layout.keys, items, strict=True) if layout else enumerate(items))


def spread(prefix: Any, tree: Any, covers: Callable[[Any], bool]) -> list[Any] | None:
    """What `prefix` has for each leaf of `tree`, or None if they do not fit.

    `covers` says which of its leaves may stand for more than one.
    """
    if covers(prefix):
        return [prefix] * len(trees.flatten(tree)[0])
    own, parts = _parts(prefix), _parts(tree)
    if own is None or parts is None:
        return [prefix] if own is parts and tree is not None else None
    if own.keys() != parts.keys():
        return None
    found = [spread(own[key], part, covers) for key, part in parts.items()]
    return None if None in found else [leaf for each in found for leaf in each or ()]
