"""Stable sorts: a kernel for short lines, and NumPy's in pieces for a long one, so it can stop.

Runs of a long line are sorted first. Evenly spaced samples of them then give splitters, which cut
every run at once into buckets of a bounded size. Each bucket is a merge of its parts.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradwire._core import DType

from ...ir.kernels import Call
from .. import Launch
from ..llvm import jit
from ..llvm.builder import Register, Variable
from .table import KernelBuilder, pack, pack_arrays
from .threads import Threads

_Array: TypeAlias = NDArray[Any]

# NumPy sorts this many elements in about 0.2 s. The second is for the 8-bit and 16-bit integers,
# for which it has a radix sort.
_PIECE, _RADIX_PIECE = 1 << 20, 1 << 24
_LONGEST_SHORT = 1 << 13
_PAIR, _LARGEST_KEY = 16, (1 << 63) - 1  # the first is the bytes of a key and its position


def _key(b: KernelBuilder, dtype: DType, address: Register) -> Register:
    """An integer that is ordered as the element is. The zeros are equal, and NaN comes last."""
    bits, width = b.load(f"i{8 * dtype.itemsize}", address), 8 * dtype.itemsize
    bits = b.cast("sext", bits, "i64") if width < 64 else bits
    if dtype.kind == "i":
        return bits
    size, infinity = bits & (1 << width - 1) - 1, np.array(np.inf, dtype).view(f"i{dtype.itemsize}")
    return b.select(size > int(infinity), _LARGEST_KEY, b.select(bits < 0, size * -1, size))


def _merge(
    b: KernelBuilder, start: Register, middle: Register, end: Register, to: Register
) -> None:
    """Of two runs of pairs. The second may be empty. No branch depends on the keys."""
    left, right = Variable(b, start), Variable(b, middle)
    with b.loop(to + (end - start), _PAIR, to) as place:
        x, y = left.get(), right.get()
        is_less = b.load("i64", y) < b.load("i64", x)
        takes_right = x.equals(middle) | ((y < end) & is_less)
        step = b.cast("zext", takes_right, "i64")
        b.store(b.load("<2 x i64>", x + step * (y - x)), place)
        left.set(x + _PAIR - step * _PAIR)
        right.set(y + step * _PAIR)


def _write(dtype: DType) -> KernelBuilder:
    b = KernelBuilder()
    x, out, (n,) = b.read_array(dtype).address, b.read_array(dtype).address, b.read_numbers(1)
    whole = n * _PAIR
    source, target = Variable(b, b.scratch()), Variable(b, b.scratch() + whole)
    with b.loop(b.job.end, start=b.job.first) as line:
        b.stop_if_cancelled()
        with b.loop(n) as k:
            pair = source.get() + k * _PAIR
            b.store(_key(b, dtype, x + (line * n + k) * dtype.itemsize), pair)
            b.store(k, pair + 8)
        run = Variable(b, _PAIR)  # in bytes
        with b.repeat(lambda: run.get() < whole):
            pairs, merged, width = source.get(), target.get(), run.get()
            with b.loop(whole, 2 * width) as at:
                middle, end = (pairs + b.min(at + k * width, whole) for k in (1, 2))
                _merge(b, pairs + at, middle, end, merged + at)
            source.set(merged)
            target.set(pairs)
            run.set(2 * width)
        with b.loop(n) as k:
            b.store(b.load("i64", source.get() + k * _PAIR + 8), out + (line * n + k) * 8)
    return b


def suits(kernel: Call) -> bool:
    x = kernel.inputs[0]
    is_wide = x.dtype.kind in "if" and x.dtype.itemsize >= 4
    return kernel.name == "argsort" and is_wide and x.shape[1] <= _LONGEST_SHORT


def prepare(threads: Threads, kernel: Call) -> Launch:
    (x,), (lines, n) = kernel.inputs, kernel.inputs[0].shape
    table, work = pack_arrays(x, *kernel.outputs) + pack(n), 4 * x.size * n.bit_length()
    return threads.launch(jit.load(_write, x.dtype), table, lines, work, (2 * n + 1) * _PAIR)


def _piece(line: _Array) -> int:
    return _RADIX_PIECE if line.itemsize <= 2 else _PIECE


def is_long(line: _Array) -> bool:
    return len(line) > 4 * _piece(line)


def _cuts(runs: list[_Array], piece: int) -> _Array:
    """Where each bucket starts in each run, and where the last ends. None has over two pieces."""
    spacing = max(piece // len(runs), 1)
    samples = [run[::spacing] for run in runs]
    homes = np.repeat(np.arange(len(runs)), [len(each) for each in samples])
    places = np.concatenate([np.arange(0, len(run), spacing) for run in runs])
    values = np.concatenate(samples)
    chosen = np.argsort(values, kind="stable")[len(runs) :: len(runs)]
    homes, places, values = homes[chosen], places[chosen], values[chosen]
    cuts = []
    for k, run in enumerate(runs):
        # An element that equals a splitter comes before it if it does so in the line.
        before, after = (np.searchsorted(run, values, side) for side in ("left", "right"))
        cuts.append([0, *np.select([k < homes, k > homes], [after, before], places), len(run)])
    return np.array(cuts).T


def argsort_in_pieces(line: _Array, out: _Array, check: Callable[[], None]) -> None:
    piece, runs, orders = _piece(line), [], []
    for start in range(0, len(line), piece):
        check()
        run = line[start : start + piece]
        order = np.argsort(run, kind="stable")
        runs.append(run.take(order))
        orders.append(np.add(order, start, out=order))
    for starts, ends in pairwise(_cuts(runs, piece)):
        check()
        parts = [(k, slice(starts[k], ends[k])) for k in np.flatnonzero(ends > starts)]
        bucket = out[starts.sum() : ends.sum()]
        if parts:
            values = np.concatenate([runs[k][part] for k, part in parts])
            positions = np.concatenate([orders[k][part] for k, part in parts])
            positions.take(np.argsort(values, kind="stable"), out=bucket, mode="clip")
