"""Kernels whose five ops compute in float32, for a backend that was told to avoid float64."""

from typing import Any

from gradwire._core import BOOL, DType, is_float

from ..formulas import paired
from ..formulas.elements import elementwise
from ..ir.kernels import Fused, Kernel, Map, Recipe, Reduce, Scan, Stage


def _is_narrow(*dtypes: DType) -> bool:
    return all(is_float(dtype) and dtype.itemsize < 8 for dtype in dtypes)


def _maps(part: Any) -> Any:
    """A Map's recipe, or a part of one, which may hold the recipes of several steps."""
    if not isinstance(part, Recipe):
        return tuple(map(_maps, part)) if type(part) is tuple else part
    if part.make is not elementwise:
        return part._replace(arguments=_maps(part.arguments))
    arguments: Any = part.arguments
    formula, inputs, out = arguments
    if formula in paired.MAPS and _is_narrow(*(set(inputs) - {BOOL}), out):
        return Recipe(paired.elementwise, (paired.MAPS[formula], *arguments))
    return part


def _lines(recipe: Recipe, scanned: int = 0) -> Recipe:
    """That of a Reduce, or of a Scan along lines of that length."""
    table = paired.REDUCTIONS | (paired.SCANS if scanned <= paired.LONGEST_LINE else {})
    dtypes: Any = recipe.arguments
    narrow = recipe.make in table and _is_narrow(*dtypes)
    return recipe._replace(make=table[recipe.make]) if narrow else recipe


def _stage(stage: Stage) -> Stage:
    if then := stage.then:
        scanned = stage.outputs[0].shape[2] if isinstance(then, Scan) else 0
        then = then._replace(recipe=_lines(then.recipe, scanned))
    return stage._replace(recipe=_maps(stage.recipe), then=then)


def in_float32(kernel: Kernel) -> Kernel:
    """A loop is unchanged, since a backend prepares each kernel of its body."""
    match kernel:
        case Map():
            return kernel._replace(recipe=_maps(kernel.recipe))
        case Reduce():
            return kernel._replace(recipe=_lines(kernel.recipe))
        case Scan():
            return kernel._replace(recipe=_lines(kernel.recipe, kernel.outputs[0].shape[1]))
        case Fused():
            return kernel._replace(stages=tuple(map(_stage, kernel.stages)))
    return kernel
