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

    def rebuild(self, values: Sequence[Value]) -> Any:
        return self.fill(map(Array, values))

    def fill(self, tensors: Iterable[Any]) -> Any:
        arrays = iter(tensors)
        return trees.unflatten(
            self.structure, [next(arrays) if x is None else x for x in self._others]
        )
