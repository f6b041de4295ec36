"""Map kernels, which also copy, cast, fill and broadcast. One serves every shape and stride."""

import functools
import math

from gradwire._core import DType

from ...ir.kernels import Map, Recipe
from ...ir.views import coalesce
from .. import Launch
from ..llvm import jit
from ..llvm.builder import WIDTH
from .loops import Passes
from .memory import CAPACITY, Region, Window, words_of
from .table import Block, Blocks, KernelBuilder, innermost, pack_arrays, pack_streaming
from .threads import Threads
from .tiles import consecutive

AHEAD = 3072  # bytes to prefetch along a contiguous run


def _compute(
    b: KernelBuilder, block: Block, passes: Passes, inputs: list[Region], outputs: list[Region]
) -> None:
    # A single pass over arrays that need no tile, or one step of one, takes the whole block.
    strided = functools.reduce(lambda bits, stride: bits | stride, block.strides) & -2
    most = CAPACITY if passes.handed_on else b.select(strided.equals(0), block.vectors, CAPACITY)
    with b.loop(block.vectors, most) as done:
        window = Window(1, b.min(most, block.vectors - done), block.lanes)
        moved = ([region.at(step=done) for region in each] for each in (inputs, outputs))
        with consecutive(b, window, *moved) as staged:
            passes.emit(b, window, *staged)


def _write(recipe: Recipe, dtypes: tuple[DType, ...], outputs: int) -> KernelBuilder:
    """The outputs' dtypes come first."""
    b, function = KernelBuilder(), recipe()
    arrays = [b.read_array(dtype) for dtype in dtypes]
    element, size = words_of(dtypes[-1]), dtypes[0].itemsize
    copies = (
        dtypes == dtypes[:1] * 2 and len(element) == 1 and function(element)[0][0] is element[0]
    )
    with b.streaming() as streams, b.each_block(len(arrays)) as block:
        regions = [
            array.region(offset, stride, 0, WIDTH * stride)._replace(ahead=AHEAD)
            for array, offset, stride in zip(arrays, block.offsets, block.strides, strict=True)
        ]
        read, written = regions[outputs:], regions[:outputs]
        if copies:  # a test of `streams` at each store would slow a long formula by a twentieth
            written = [region._replace(streams=streams) for region in written]
        passes = Passes(function, read)
        compute = functools.partial(_compute, b, block, passes, read, written)
        if copies:  # the C library fills with zeros in a seventh less time
            fills = block.strides[0].equals(1) & block.strides[1].equals(0) & streams.equals(0)
            zeros = fills & b.load(f"i{8 * size}", read[0].address).equals(0)
            whole = written[0].address, 0, block.vectors * block.lanes * size
            b.either(zeros, lambda: b.call("i64", "memset", *whole, pure=False), compute)
        else:
            compute()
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
