"""Jacobians and Hessians, as a vmap of one mode of differentiation over a basis."""

import math
from collections.abc import Sequence
from functools import partial

from ..dtypes import COMPLEX
from ..errors import InvalidArgumentError, InvalidDTypeError
from ..graph import Node
from ..masks import given
from ..record import Role
from ..tensors import TensorSpec
from .autodiff import check_differentiable
from .batching import moved
from .bodies import Function, Typed, bound, closed, holds, plain, pulled_back, pushed_forward
from .custom import CUSTOM_VJP
from .vmap import over_basis
from .while_loop import WHILE


def block_specs(results: Sequence[Typed], primals: Sequence[Typed]) -> list[TensorSpec]:
    """For each result, the Jacobian's block by each primal."""
    for each in (*results, *primals):
        check_differentiable(plain(each), "a primal or a result")
    if any(each.dtype in COMPLEX for each in primals):
        detail = "a Jacobian is by real values; pass the real and imaginary parts apart, or use vjp"
        raise InvalidDTypeError(detail)
    return [
        TensorSpec(y.dtype if y.dtype in COMPLEX else x.dtype, y.shape + x.shape)
        for y in results
        for x in primals
    ]


def jacobian(f: Function, primals: Sequence[Node], aux: int = 0) -> list[Node]:
    """f's results, and then the blocks. The last `aux` results have none."""
    body, inputs = closed(f, primals)
    if not 0 <= aux <= len(body.results):
        raise InvalidArgumentError(f"aux is {aux}, but the body has {len(body.results)} outputs")
    results, names = body.results[: len(body.results) - aux], Role.CARRY.slots(primals)
    specs, values = block_specs(results, primals), bound(body, inputs)

    def column(name: str, direction: Node) -> list[Node]:
        pushed = pushed_forward(body, {name: given(direction)}, range(len(results)), values)
        return [each.value for each in pushed]

    def row(k: int, out_grad: Node) -> list[Node]:
        return [each.value for each in pulled_back(body, {k: given(out_grad)}, names, values)]

    rows, columns = (sum(math.prod(x.shape) for x in each) for each in (results, primals))
    needs_forward = holds(body, WHILE, CUSTOM_VJP) or any(y.dtype in COMPLEX for y in results)
    if needs_forward or (columns < rows and not holds(body, CUSTOM_VJP)):
        by_primal = [over_basis(partial(column, name), x) for name, x in names.items()]
        blocks = [moved(x[k], 0, len(y.shape)) for k, y in enumerate(results) for x in by_primal]
    else:
        blocks = [x for k, y in enumerate(results) for x in over_basis(partial(row, k), y)]
    pairs = zip(blocks, specs, strict=True)
    return [*body(inputs), *(x.reshape(spec.shape).astype(spec.dtype) for x, spec in pairs)]


def hessian(f: Function, primals: Sequence[Node]) -> list[Node]:
    """f's results, the Jacobian's blocks, and then each of those blocks' own."""
    results: list[Node] = []

    def noted(arguments: list[Node]) -> list[Node]:
        results.extend(f(arguments))
        return results

    body, inputs = closed(lambda arguments: jacobian(noted, arguments), primals)
    count = len(results)

    def blocks_first(arguments: list[Node]) -> list[Node]:
        found = body(inputs | Role.CARRY.slots(arguments))
        return [*found[count:], *found[:count]]

    found, first = jacobian(blocks_first, primals, count), count * len(primals)
    return [*found[first : first + count], *found[:first], *found[first + count :]]
