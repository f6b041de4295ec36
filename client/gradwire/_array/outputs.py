"""A traced function's results, as a list of values and back."""

from collections.abc import Iterable, Sequence
from typing import Any

from . import trees
from .array import Array
from .operands import to_value
from .values import Value


def is_array_like(leaf: Any) -> bool:
    return isinstance(leaf, int | float | complex) or hasattr(leaf, "__array__")


class Outputs:
    """Leaves that are not arrays, such as strings, pass through."""

    def take(self, tree: Any) -> list[Value]:
        return [to_value(each) for each in self.take_leaves(tree)]

    def take_leaves(self, tree: Any) -> list[Any]:
        leaves, self.structure = trees.flatten(tree)
        self._others = [None if is_array_like(each) else each for each in leaves]
        return [each for each in leaves if is_array_like(each)]

    def take_like(self, tree: Any) -> list[Value] | None:
        """Those of another result, or None unless it differs only in its arrays."""
        if (leaves := trees.flatten_like(self.structure, tree)) is None:
            return None
        others = [None if is_array_like(each) else each for each in leaves]
        return list(map(to_value, self.of_arrays(leaves))) if others == self._others else None

    def of_arrays(self, by_leaf: Iterable[Any]) -> list[Any]:
        """From an item for each leaf, those for the arrays."""
        return [item for item, other in zip(by_leaf, self._others, strict=True) if other is None]

    def rebuild(self, values: Sequence[Value]) -> Any:
        return self.fill(map(Array, values))

    def fill(self, tensors: Iterable[Any]) -> Any:
        arrays = iter(tensors)
        return trees.unflatten(
            self.structure, [next(arrays) if x is None else x for x in self._others]
        )
