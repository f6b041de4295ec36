"""Call kernels: products from cuBLAS, indexing from kernels/index.cu, and the rest from CuPy."""

from collections.abc import Iterator

import numpy as np

from gradwire._core import DType

from ...formulas.elements import word_layout
from ...lowering.kernels import Call
from ...lowering.views import View
from .. import Addresses, Launch
from ..cache import compiled_once
from ..library import outside_axis
from ..routines import run_routine
from .channel import BATCH_BYTES, current
from .driver import THREADS, Driver, Function
from .launch import Grid, Launcher, divide_up, divisor_struct, log2_up, struct
from .source import CType, assemble

# A launch cannot be stopped, so a product goes in pieces of this many multiply-adds. One takes
# about a quarter of a second on the cards that are slowest in float64.
_PIECE_COST = 1 << 36
_FIND_EXPONENTS, _ADD_TERMS, _ROUND_SUMS = range(3)
_FIND_KEYS, _READ_KEYS = range(2)
_BAD_INDICES_BYTES = 24


def _part(view: View, axis: int, part: slice) -> View:
    """A slice along an axis that is counted from the end. A broadcast axis stays whole."""
    if len(view.shape) < -axis or view.shape[axis] == 1:
        return view
    return view.slice(axis, part)


def _pieces(x: View, y: View, out: View) -> Iterator[tuple[tuple[View, View, View], int]]:
    """The views of each piece of a product, and its cost as a number of bytes moved."""
    cost, rank = out.size * x.shape[-1], len(out.shape)
    # The first of the batch's axes and the rows that can be halved. One row is always quick.
    axis = next((k - rank for k in range(rank - 1) if out.shape[k] > 1), None)
    if cost <= _PIECE_COST or axis is None:
        yield (x, y, out), x.nbytes + y.nbytes + cost * BATCH_BYTES // _PIECE_COST
        return
    middle = out.shape[axis] // 2
    for half in (slice(middle), slice(middle, None)):
        right = y if axis == -2 else _part(y, axis, half)
        yield from _pieces(_part(x, axis, half), right, _part(out, axis, half))


def _prepare_matmul(driver: Driver, kernel: Call) -> Launch:
    pieces = tuple(_pieces(kernel.inputs[0], kernel.inputs[1], kernel.outputs[0]))

    def launch(addresses: Addresses) -> None:
        for views, moved_bytes in pieces:
            driver.matmul(addresses, *views)
            current.channel.throttle(moved_bytes)

    return launch


@compiled_once
def _compile(driver: Driver, name: str, dtype: DType, index: DType) -> Function:
    element = np.dtype(f"u{dtype.itemsize if name == 'take' else 8}")
    taken = element if name == "take" else word_layout(dtype)[0]
    types = {"Element": CType(element), "Taken": CType(taken), "Index": CType(index)}
    return driver.load(*assemble("index", name, {**types, "MIN_BLOCKS": 1}))


def _prepare_indexing(driver: Driver, kernel: Call) -> Launch:
    (x, indices), (out,) = kernel.inputs, kernel.outputs
    function = _compile(driver, kernel.name, x.dtype, indices.dtype)
    if kernel.name == "take":
        table, taken, sums, stages = x, out, 0, {0: out.size}
    elif kernel.name == "max_at":
        table, taken, sums, stages = out, x, out.size, {_FIND_KEYS: x.size, _READ_KEYS: out.size}
    else:
        table, taken, sums = out, x, out.size
        stages = {_FIND_EXPONENTS: x.size, _ADD_TERMS: x.size, _ROUND_SUMS: out.size}
    size, count, inner = table.shape[1], *taken.shape[1:]
    sizes = table.size, taken.size, size, 62 - log2_up(count)
    launcher = Launcher(
        (Grid(function, divide_up(n, THREADS), struct(stage)) for stage, n in stages.items()),
        (table, taken, indices),
        (_BAD_INDICES_BYTES, 8 * sums, 4 * sums),
        struct(*sizes, *divisor_struct(count), *divisor_struct(inner)),
    )

    def launch(addresses: Addresses) -> None:
        scratch = driver.allocate(launcher.scratch_bytes)
        driver.zero(scratch.address, launcher.scratch_bytes)
        launcher(addresses, scratch.address)
        bad_indices = np.empty(_BAD_INDICES_BYTES, np.uint8)
        current.channel.download(scratch.address, bad_indices)
        found, below, above = bad_indices.view(np.uint64).tolist()
        if found:
            raise outside_axis(-below or above, size, kernel.label)

    return launch


def prepare_call(driver: Driver, kernel: Call) -> Launch:
    if kernel.name == "matmul":
        return _prepare_matmul(driver, kernel)
    if kernel.name in ("take", "add_at", "max_at"):
        return _prepare_indexing(driver, kernel)

    def launch(addresses: Addresses) -> None:
        with driver.arrays(addresses, (*kernel.inputs, *kernel.outputs)) as (library, arrays):
            run_routine(library, kernel, arrays, lambda: current.channel.throttle(BATCH_BYTES))

    return launch
