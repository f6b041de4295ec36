"""Kernels whose five ops compute in float32, for a backend that was told to avoid float64."""

from collections.abc import Callable
from typing import Any, TypeAlias

from gradwire._core import BOOL, DType, is_float

from ..formulas import paired
from ..formulas.composition import composed
from ..formulas.elements import Formula, elementwise
from ..ir.kernels import Fused, Kernel, Map, Recipe, Reduce, Scan, Stage

_Numbers: TypeAlias = tuple[int, ...]


def _is_narrow(*dtypes: DType) -> bool:
    return all(is_float(dtype) and dtype.itemsize < 8 for dtype in dtypes)


def _elementwise(formula: Formula | None, inputs: tuple[DType, ...], out: DType) -> Recipe:
    if formula in paired.MAPS and _is_narrow(*(set(inputs) - {BOOL}), out):
        return Recipe(paired.elementwise, (paired.MAPS[formula], formula, inputs, out))
    return Recipe(elementwise, (formula, inputs, out))


def _composed(steps: tuple[tuple[Recipe, _Numbers], ...], results: _Numbers) -> Recipe:
    narrowed = tuple((_maps(recipe), arguments) for recipe, arguments in steps)
    return Recipe(composed, (narrowed, results))


# For a function that makes a Map's formula: one with the same parameters that gives a new recipe.
_REWRITES: dict[Callable[..., Any], Callable[..., Recipe]] = {
    elementwise: _elementwise,
    composed: _composed,
}


def _maps(recipe: Recipe) -> Recipe:
    """The recipe of a Map, or of a stage's elementwise steps."""
    return recipe._replace(make=_REWRITES[recipe.make])() if recipe.make in _REWRITES else recipe


def _lines(kernel: Reduce | Scan, scanned: int = 0) -> Recipe:
    """The recipe of a Reduce, or of a Scan along lines of that length."""
    table = paired.REDUCTIONS | (paired.SCANS if scanned <= paired.LONGEST_LINE else {})
    recipe, dtypes = kernel.recipe, (view.dtype for view in (*kernel.inputs, *kernel.outputs))
    narrow = recipe.make in table and _is_narrow(*dtypes)
    return recipe._replace(make=table[recipe.make]) if narrow else recipe


def _stage(stage: Stage) -> Stage:
    if then := stage.then:
        scanned = stage.outputs[0].shape[2] if isinstance(then, Scan) else 0
        then = then._replace(recipe=_lines(then, scanned))
    return stage._replace(recipe=_maps(stage.recipe), then=then)


def in_float32(kernel: Kernel) -> Kernel:
    """A loop is unchanged, since a backend prepares each kernel of its body."""
    match kernel:
        case Map():
            return kernel._replace(recipe=_maps(kernel.recipe))
        case Reduce():
            return kernel._replace(recipe=_lines(kernel))
        case Scan():
            return kernel._replace(recipe=_lines(kernel, kernel.outputs[0].shape[1]))
        case Fused():
            return kernel._replace(stages=tuple(map(_stage, kernel.stages)))
    return kernel
