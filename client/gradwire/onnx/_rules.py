"""Rules, each of which computes one ONNX operator.

A rule takes a namespace, then the node's inputs by position and its attributes by name. The
namespace is NumPy where the node is folded, and `gradwire.array_api` otherwise. The rule's
signature says what is supported:

- A parameter that is a `Tensor`, or has no annotation, gets an array of that namespace.
- Any other gets Python numbers or lists, so it may depend on shapes but not on an input's values.
- A `Literal` lists the only values that are supported.
- `version` gets the version of the operator, and `results` the number of its results.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .. import array_api

Tensor: TypeAlias = Any
Namespace: TypeAlias = Any
Ints: TypeAlias = list[int]
F = TypeVar("F", bound=Callable[..., Any])

# What depends on shapes is folded up to this size. It is stored again for each signature.
MOST_FOLDED = 256


class Rule(NamedTuple):
    compute: Callable[..., Any]
    signature: inspect.Signature
    folds: bool  # whether it works in NumPy too
    keeps_dtype: bool  # whether its first result is cast to its first input's dtype
    most_results: float


RULES: dict[str, Rule] = {}


def rule(
    name: str, *, folds: bool = True, keeps_dtype: bool = True, most_results: float = 1
) -> Callable[[F], F]:
    def enter(compute: F) -> F:
        RULES[name] = Rule(compute, inspect.signature(compute), folds, keeps_dtype, most_results)
        return compute

    return enter


def namespace_for(size: int) -> Namespace:
    """The one in which to make an array of this many elements."""
    return np if size <= MOST_FOLDED else array_api


def from_front(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return np.lib.array_utils.normalize_axis_tuple(tuple(axes), rank)


def along(x: Tensor, axis: int, index: Any) -> Tensor:
    return x[(*[slice(None)] * from_front([axis], x.ndim)[0], index)]


def is_integer(x: Tensor) -> bool:
    return x.dtype.kind in "iu"


def widened(x: Tensor) -> Tensor:
    """16-bit floats in float32, for a rule of several steps that should round only once."""
    return x.astype(np.float32) if x.dtype.itemsize == 2 and not is_integer(x) else x
