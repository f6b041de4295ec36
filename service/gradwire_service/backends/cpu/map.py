"""Map kernels, which also copy, cast, fill and broadcast. One serves every shape and stride."""

import functools
import math

from gradwire._core import DType

from ...lowering.kernels import Map, Recipe
from ...lowering.views import coalesce
from .. import Launch
from . import jit
from .builder import WIDTH
from .loops import Passes
from .memory import CAPACITY, Window
from .table import Blocks, KernelBuilder, innermost, pack_arrays, pack_streaming
from .threads import Threads
from .tiles import consecutive

AHEAD = 3072  # bytes to prefetch along a contiguous run


def _write(recipe: Recipe, dtypes: tuple[DType, ...], outputs: int) -> KernelBuilder:
    """The outputs' dtypes come first."""
    b, function = KernelBuilder(), recipe()
    arrays = [b.read_array(dtype) for dtype in dtypes]
    with b.streaming() as streams, b.each_block(len(arrays)) as block:
        regions = [
            array.region(offset, stride, 0, WIDTH * stride)._replace(ahead=AHEAD)
            for array, offset, stride in zip(arrays, block.offsets, block.strides, strict=True)
        ]
        regions[:outputs] = [region._replace(streams=streams) for region in regions[:outputs]]
        passes = Passes(lambda _, *each: ((), *function(*each[:-1])), regions[outputs:])
        # A single pass over arrays that need no tile, or one step of one, takes the whole block.
        strided = functools.reduce(lambda bits, stride: bits | stride, block.strides) & -2
        most = (
            CAPACITY if passes.handed_on else b.select(strided.equals(0), block.vectors, CAPACITY)
        )
        with b.loop(block.vectors, most) as done:
            window = Window(1, b.min(most, block.vectors - done), block.lanes)
            moved = [region.at(step=done) for region in regions]
            with consecutive(b, window, moved[outputs:], moved[:outputs]) as staged:
                passes.emit(b, window, *staged)
    return b


@functools.lru_cache(1024)
def _blocks(shape: tuple[int, ...], *strides: tuple[int, ...]) -> Blocks:
    order = sorted(range(len(shape)), key=lambda k: -abs(strides[0][k]))  # the first output's
    axes = coalesce(*([each[k] for k in order] for each in (shape, *strides)))
    cut = innermost(axes, 8 * WIDTH)
    # Short axes further in come back to the same memory, which a small block keeps in cache.
    return Blocks.of(axes, cut, CAPACITY * (16 if cut == len(axes) - 1 else 1))


def prepare(threads: Threads, kernel: Map) -> Launch:
    views = kernel.outputs + kernel.inputs
    code = jit.load(_write, kernel.recipe, tuple([v.dtype for v in views]), len(kernel.outputs))
    blocks = _blocks(views[0].shape, *[view.strides for view in views])
    elements = views[0].size * math.prod(kernel.inputs[0].dtype.shape)
    table = pack_arrays(*views) + pack_streaming(kernel.inputs, kernel.outputs) + blocks.packed
    return threads.launch(code, table, blocks.number, elements)
