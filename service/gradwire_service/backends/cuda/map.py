"""The elementwise family, which also copies, casts, fills and broadcasts."""

from collections.abc import Sequence

from gradwire._core import DType

from ...formulas.elements import Formula, elementwise
from ..array import Array, Axis, coalesce, divide_up
from ..cache import compiled_once
from .driver import THREADS, Driver, Module
from .launch import LOAD_BYTES, axes_struct, struct
from .source import CType, assemble, function_of_packs

_INPUTS = 3
_LOADS = 2
_MIN_BLOCKS = 4  # that a multiprocessor's registers must hold at once
_WIDEST_PACK = 4  # more elements at once would not fit in a thread's registers
_FEWEST_PACKED = 1 << 16  # fewer elements do not repay a second launch for the last, partial block


@compiled_once
def _module(
    driver: Driver, formula: Formula | None, inputs: tuple[DType, ...], out: DType
) -> tuple[Module, int]:
    """The kernels, and the elements in a pack."""
    apply = elementwise(formula, inputs, out)
    pack = min(LOAD_BYTES // min(dtype.itemsize for dtype in (*inputs, out)), _WIDEST_PACK)
    a, b, c = map(CType.element, (inputs + inputs[-1:] * _INPUTS)[:_INPUTS])
    names: dict[str, CType | int] = {"Out": CType.element(out), "A": a, "B": b, "C": c}
    names |= {"INPUTS": len(inputs), "PACK": pack, "LOADS": _LOADS, "MIN_BLOCKS": _MIN_BLOCKS}
    source = function_of_packs("apply", lambda *each: apply(*each[: len(inputs)]), pack, a, b, c)
    return driver.load(assemble("map", names, [source])), pack


def _is_packed(arrays: Sequence[Array], axes: Sequence[Axis]) -> bool:
    return len(axes) == 1 and all(
        stride == 0 or (stride == 1 and each.address % LOAD_BYTES == 0)
        for each, stride in zip(arrays, axes[0].strides, strict=True)
    )


def run(driver: Driver, formula: Formula | None, inputs: Sequence[Array], out: Array) -> None:
    launch, pack = _module(driver, formula, tuple(each.dtype for each in inputs), out.dtype)
    arrays = [out, *inputs] + [inputs[-1]] * (_INPUTS - len(inputs))
    axes = coalesce(out.shape, *(each.strides for each in arrays))
    addresses, layout, left = [each.address for each in arrays], axes_struct(axes), out.size
    if left >= _FEWEST_PACKED and _is_packed(arrays, axes):
        blocks, left = divmod(left, THREADS * pack * _LOADS)
        launch("map_packed", blocks, struct(addresses, out.size, layout))
        for k, stride in enumerate(axes[0].strides):
            addresses[k] += (out.size - left) * stride * arrays[k].dtype.itemsize
    if left:
        launch("map_strided", divide_up(left, THREADS * pack), struct(addresses, left, layout))
