"""A small kernel of any kind as Maps, which take each element of a line or a matrix by itself."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwire._core import BOOL, FLOAT64, INT64, DType, TensorSpec

from ...formulas import lines, matrices
from ...ir.faults import Check
from ...ir.kernels import Call, Map, Recipe, Reduce, copy_recipe
from ...ir.products import split_masked_product
from ...ir.views import FAULT, View, row_major
from ..instructions import Join
from ..lowering.builder import Builder

_LONGEST_LINE, _LARGEST_MATRIX = 32, 8
FACTORISATIONS = "cholesky", "cofactors", "det", "slogdet", "solve", "solve_triangular"


def _map(recipe: Recipe, inputs: Sequence[View], outputs: Sequence[View]) -> Map:
    spread = tuple(view.broadcast(outputs[0].shape) for view in inputs)
    return Map(recipe, spread, tuple(outputs), any(view.buffer == FAULT for view in inputs))


def _copy(x: View, out: View) -> Map:
    return _map(copy_recipe(x.dtype, out.dtype), [x], [out])


def _join(kernel: Join) -> list[Map]:
    (out,), backgrounds = kernel.outputs, kernel.inputs[len(kernel.parts) :]
    pieces = zip(kernel.inputs, kernel.parts, strict=False)
    return [*(_copy(x, out) for x in backgrounds), *(_copy(x, out.part(p)) for x, p in pieces)]


def _reduce(kernel: Reduce) -> list[Map] | None:
    (x, *grads), (out,) = kernel.inputs, kernel.outputs
    if (n := math.prod(x.shape[axis] for axis in kernel.axes)) > _LONGEST_LINE:
        return None
    elements, recipe = x.apart(kernel.axes), Recipe(lines.reduced, (kernel.recipe, n))
    shape = elements[0].shape
    (one_each,) = (view.strided(shape, row_major(shape)) for view in grads or [out])
    if grads:
        return [_map(recipe, [*elements, one_each], out.packed(x.shape).apart(kernel.axes))]
    return [_map(recipe, elements, [one_each])]


def _product(kernel: Call) -> list[Map] | None:
    cleaning: list[Map] = []
    if kernel.name == "masked_matmul":
        *cleaning, kernel = split_masked_product(kernel)
    x, y = kernel.inputs
    if kernel.options or x.shape[-1] > _LONGEST_LINE:
        return None
    factors = *x.apart([len(x.shape) - 1]), *y.apart([len(y.shape) - 2])
    return [*cleaning, _map(Recipe(matrices.dot, (x.shape[-1],)), factors, kernel.outputs)]


def _factorisation(builder: Builder, kernel: Call) -> list[Map] | None:
    (x, *sides), out, options = kernel.inputs, kernel.outputs[0], dict(kernel.options)
    count, _, n = x.shape
    gives_nan, is_lower = options.pop("errors", "") == "nan", options.pop("lower", False)
    if options or n > _LARGEST_MATRIX or x.dtype != FLOAT64:
        return None

    def new(dtype: DType, size: int) -> list[View]:
        return builder.new(TensorSpec(dtype, (count, size, 1))).apart([1])

    def refusing(
        message: str,
        make: Callable[..., Any],
        inputs: list[View],
        outputs: list[View],
        *flags: bool,
    ) -> Map:
        if not gives_nan:
            builder.checks.append(Check(message, n, True, kernel.label, "x"))
            record = View.immediate(0)._replace(buffer=FAULT)
            inputs = [*inputs, record, View.immediate(len(builder.checks))]
            outputs = [*outputs, builder.new(TensorSpec(np.dtype(INT64), outputs[0].shape))]
        return _map(Recipe(make, (n, *flags, gives_nan)), inputs, outputs)

    elements, maps, factors = x.apart([1, 2]), [], []
    if kernel.name == "cholesky":
        message = "a matrix is not positive definite"
        return [refusing(message, matrices.cholesky, elements, out.apart([1, 2]))]
    if kernel.name == "cofactors":
        outputs = [view for each in kernel.outputs for view in each.apart([1, 2])]
        return [_map(Recipe(matrices.cofactors, (n,)), elements, outputs)] if n <= 4 else None
    if kernel.name != "solve_triangular":
        factors = new(FLOAT64, n * n) + new(BOOL, n * (n - 1) // 2)
        maps.append(_map(Recipe(matrices.lu, (n,)), elements, factors))
    if not sides:
        recipe = Recipe(matrices.determinant, (n, kernel.name == "slogdet"))
        outputs = [each.packed((count, 1, 1)) for each in kernel.outputs]
        return [*maps, _map(recipe, factors[: n * n : n + 1] + factors[n * n :], outputs)]
    # Counted from the far end, a lower triangle is an upper one.
    order = slice(None, None, -1 if is_lower else 1)
    inputs = sides[0].apart([1])[order] + elements[order] + factors
    outputs = out.apart([1])[order]
    return [*maps, refusing("a matrix is singular", matrices.solve, inputs, outputs, bool(factors))]


def as_maps(builder: Builder, kernel: object) -> list[Map] | None:
    """None if it has no such form. The builder gets any further buffers and checks."""
    match kernel:
        case Map():
            return [kernel]
        case Join():
            return _join(kernel)
        case Reduce():
            return _reduce(kernel)
        case Call("matmul" | "masked_matmul"):
            return _product(kernel)
        case Call() if kernel.name in FACTORISATIONS:
            return _factorisation(builder, kernel)
    return None
