"""Several elementwise steps as one function. Each step still rounds to its own dtype."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradwire._core import DType

from .elements import Words, word_layout
from .symbolic import Value, ancestry, constant, leaves


def composed(
    steps: Sequence[tuple[Callable[[], Any], Sequence[int]]], results: Sequence[int]
) -> Callable[..., tuple[Words, ...]]:
    """A step is a Map's recipe and its arguments. Numbers count the inputs, and then the steps."""

    def apply(*elements: Words) -> tuple[Words, ...]:
        values = list(elements)
        for recipe, arguments in steps:
            values += recipe()(*(values[k] for k in arguments))
        return tuple(values[k] for k in results)

    return apply


def literal(number: float, dtype: DType) -> Callable[[], tuple[Words]]:
    """A step that takes nothing, and gives a float32 or float64 constant."""
    return lambda: ((constant(number, dtype),),)


def symbols_of(dtype: DType) -> Words:
    word, count = word_layout(dtype)
    return tuple(Value("input", word) for _ in range(count))


class Size(NamedTuple):
    """Of some formulas, in instructions."""

    usual: int  # that run for ordinary numbers
    total: int


@functools.lru_cache(4096)
def size_of_map(recipe: Callable[[], Any], inputs: tuple[DType, ...]) -> Size:
    results = list(leaves(recipe()(*map(symbols_of, inputs))))
    usual = ancestry(results, lambda node: node.args[:: 2 if node.op == "rarely" else 1])

    def count(nodes: list[Value]) -> int:
        weights = {"input": 0, "constant": 0, "view": 0, "early": 0, "library": 64}
        return sum(weights.get(node.op, 1) for node in nodes)

    return Size(count(usual), count(ancestry(results)))
