"""Map kernels. See kernels/map.cu."""

from gradwire._core import DType

from ...formulas.elements import ADDRESS
from ...ir.kernels import Map, Recipe
from ...ir.views import coalesce
from ..cache import compiled_once
from .driver import ARGUMENT_BYTES, LOAD_BYTES, THREADS, Driver, Function
from .recorder import Operand, Recorder, Table
from .source import assemble, map_functions
from .structs import axes_struct, divide_up, is_aligned, rank_class

_LONG_FORMULA = 45_000  # characters of source, from which it spills with only 64 registers
_WIDEST_PACK = 4  # more elements at once would not fit in a thread's registers
_PACKS_BYTES = 64  # nor would packs that have more bytes than this, over all the views


def _pack(dtypes: tuple[DType, ...]) -> int:
    sizes = [8 if dtype is ADDRESS else dtype.itemsize for dtype in dtypes]
    pack = min(LOAD_BYTES // min(sizes) or 1, _WIDEST_PACK)
    while pack > 1 and pack * sum(sizes) > _PACKS_BYTES:
        pack //= 2
    return pack


@compiled_once
def _compile(
    driver: Driver,
    recipe: Recipe,
    dtypes: tuple[DType, ...],
    inputs: int,
    max_rank: int,
    by_address: bool,
) -> Function:
    """`dtypes` are the inputs' and then the outputs'. A `max_rank` of 0 is for adjacent packs."""
    pack = _pack(dtypes)
    functions = map_functions(recipe(), pack, dtypes[:inputs], dtypes[inputs:])
    registers = 64 if sum(map(len, functions)) < _LONG_FORMULA else 80
    names = {"ARRAYS": len(dtypes), "PACK": pack, "MAX_RANK": max_rank, "REGISTERS": registers}
    return driver.load(*assemble("map", "map", recipe, names, functions, by_address=by_address))


def record_map(recorder: Recorder, table: Table, kernel: Map) -> None:
    views, out = (*kernel.inputs, *kernel.outputs), kernel.outputs[0]
    # Adjacent threads write adjacent memory, however the output is transposed.
    order = sorted(range(len(out.shape)), key=lambda axis: -abs(out.strides[axis]))
    axes = coalesce(out.transpose(order).shape, *(view.transpose(order).strides for view in views))
    dtypes = tuple(view.dtype for view in views)
    pack, strides = _pack(dtypes), axes[0].strides
    if (
        len(axes) == 1
        and ADDRESS not in dtypes
        and all(
            stride == 0 or (stride == 1 and table.aligns(view) and is_aligned(view, pack))
            for view, stride in zip(views, strides, strict=True)
        )
    ):
        max_rank, packs, layout = 0, 2, (out.size, *strides)
    else:
        max_rank = rank_class(len(axes))
        packs, layout = 1, (out.size, *axes_struct(axes, max_rank))
    members: list[Operand] = [*map(table.address, views), *layout]
    by_address, inputs = 8 * len(members) > ARGUMENT_BYTES, len(kernel.inputs)
    function = _compile(recorder.driver, kernel.recipe, dtypes, inputs, max_rank, by_address)
    recorder.launch(function, divide_up(out.size, THREADS * pack * packs), members)
    recorder.spend(max(view.nbytes for view in views))
