"""The elementwise family, which also copies, casts, fills and broadcasts."""

from collections.abc import Sequence

from gradwire._dtypes import DType

from ...formulas.elements import Formula, elementwise
from ..array import Array, coalesce, divide_up
from ..cache import compiled_once
from .driver import THREADS, Driver, Module
from .launch import axes_struct, struct
from .source import CType, assemble, function

_INPUTS = 3
_LOAD_BYTES = 16


def _pack(dtypes: Sequence[DType]) -> int:
    return _LOAD_BYTES // min(dtype.itemsize for dtype in dtypes)


@compiled_once
def _module(
    driver: Driver, formula: Formula | None, inputs: tuple[DType, ...], out: DType
) -> Module:
    apply = elementwise(formula, inputs, out)
    a, b, c = map(CType.element, (inputs + inputs[-1:] * _INPUTS)[:_INPUTS])
    names = {"Out": CType.element(out), "A": a, "B": b, "C": c}
    return driver.load(
        assemble(
            "map",
            {**names, "INPUTS": len(inputs), "PACK": _pack((*inputs, out))},
            [function("apply", lambda *elements: apply(*elements[: len(inputs)]), a, b, c)],
        )
    )


def run(driver: Driver, formula: Formula | None, inputs: Sequence[Array], out: Array) -> None:
    launch = _module(driver, formula, tuple(each.dtype for each in inputs), out.dtype)
    arrays = [out, *inputs] + [inputs[-1]] * (_INPUTS - len(inputs))
    axes = coalesce(out.shape, *(each.strides for each in arrays))
    arguments = struct((each.address for each in arrays), out.size, axes_struct(axes))
    if (
        len(axes) == 1
        and all(
            stride == 0 or (stride == 1 and each.address % _LOAD_BYTES == 0)
            for each, stride in zip(arrays, axes[0].strides, strict=True)
        )
        and out.size > 1
    ):
        per_block = THREADS * _pack([each.dtype for each in arrays])
        launch("map_packed", divide_up(out.size, per_block), arguments)
    else:
        launch("map_strided", divide_up(out.size, THREADS), arguments)
