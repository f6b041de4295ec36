"""The kinds of kernel. No view in one is empty, and the elements of an output are all distinct."""

from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple, TypeAlias

from .views import View


class Recipe(NamedTuple):
    """How to make a kernel's formulas. Equal recipes give equal code, so they key the caches."""

    make: Callable[..., Any]
    arguments: tuple[Hashable, ...]

    def __call__(self) -> Any:
        return self.make(*self.arguments)


class Map(NamedTuple):
    """A function of the elements at each position of some views, which all have one shape.

    The recipe gives that function: from a stored element of each input, to a tuple with one of each
    output. An output may be the very same view as an input, and otherwise overlaps none.
    """

    recipe: Recipe
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]


class Reduce(NamedTuple):
    """A `Reduction` over `axes` of the first input, which may have any strides.

    The output is contiguous, and has an element for each line. If the reduction spreads, a second
    input has that form instead, and the output is like the first input, which is then contiguous.
    """

    recipe: Recipe
    inputs: tuple[View, ...]
    outputs: tuple[View]
    axes: tuple[int, ...]


class Scan(NamedTuple):
    """A `OneWayScan` or a `TwoWayScan` along the middle axis of (outer, n, inner) views.

    All have the same strides: those of a contiguous array whose middle axis may have been cut short
    and reversed. The output of a one-way scan may be the very same view as an input.
    """

    recipe: Recipe
    inputs: tuple[View, ...]
    outputs: tuple[View]
    exclusive: bool = False


class Call(NamedTuple):
    """A routine of the backend's library. The output is contiguous, and overlaps no input.

    - matmul(x, y) is batched as in NumPy, in float32 or float64. Each input is contiguous, or would
      be with its last two axes swapped.
    - take(x, indices) sets out[:, k, :] = x[:, indices[k], :]. The inputs are contiguous, and x may
      have no elements, which puts every index out of range.
    - add_at(x, indices) adds x[:, k, :] to out[:, indices[k], :], in float64. out starts as zeros.
    """

    name: Literal["matmul", "take", "add_at"]
    inputs: tuple[View, ...]
    outputs: tuple[View]


Kernel: TypeAlias = Map | Reduce | Scan | Call
