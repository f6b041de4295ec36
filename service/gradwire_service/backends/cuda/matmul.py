"""Matrix products, as calls to cuBLAS's strided batched GEMM.

16-bit factors go to tensor cores, and the result is float32. cuBLAS may add the parts of a split
sum in the result's dtype, so this also keeps every addition in float32, whatever its math mode.
"""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from gradwire._core import BFLOAT16, FLOAT16, FLOAT32

from ...ir.kernels import Call
from ...ir.views import View, coalesce
from .channel import BATCH_BYTES
from .driver import BLAS_OUT_OF_MEMORY
from .interpreter import ZERO, Word
from .recorder import Operand, Recorder, Table, slot_address
from .script import BLAS

# A launch cannot be stopped, so a product goes in pieces of this many multiply-adds. One takes
# about a quarter of a second on the cards that are slowest in float64.
_PIECE_COST = 1 << 36
_AS_STORED, _TRANSPOSED = range(2)  # cublasOperation_t
_DATA_TYPES = {FLOAT32: 0, FLOAT16: 2, BFLOAT16: 14}  # cudaDataType
_COMPUTE_32F, _DEFAULT_ALGORITHM = 68, -1  # cublasComputeType_t and cublasGemmAlgo_t


def _part(view: View, axis: int, part: slice) -> View:
    """A slice along an axis that is counted from the end. A broadcast axis stays whole."""
    if len(view.shape) < -axis or view.shape[axis] == 1:
        return view
    return view.slice(axis, part)


def _pieces(x: View, y: View, out: View) -> Iterator[tuple[View, View, View]]:
    rank = len(out.shape)
    # The first of the batch's axes and the rows that can be halved. One row is always quick.
    axis = next((k - rank for k in range(rank - 1) if out.shape[k] > 1), None)
    if out.size * x.shape[-1] <= _PIECE_COST or axis is None:
        yield x, y, out
        return
    middle = out.shape[axis] // 2
    for half in (slice(middle), slice(middle, None)):
        right = y if axis == -2 else _part(y, axis, half)
        yield from _pieces(_part(x, axis, half), right, _part(out, axis, half))


def _batch_strides(view: View, rank: int) -> list[int]:
    strides = [stride * (size > 1) for size, stride in zip(view.shape, view.strides, strict=True)]
    return [0] * (rank - len(strides)) + strides[:-2]


def _layout(view: View) -> tuple[int, int]:
    """The operation and the leading dimension with which cuBLAS reads the view's transpose."""
    (*_, rows, columns), (*_, row_stride, column_stride) = view.shape, view.strides
    if columns == 1 or column_stride == 1:
        return _AS_STORED, row_stride if rows > 1 else columns
    return _TRANSPOSED, column_stride


def _record_piece(recorder: Recorder, table: Table, x: View, y: View, out: View) -> None:
    """cuBLAS's matrices are column-major, so it is asked for out' = y' x'."""
    views, is_mixed = (y, x, out), x.dtype != out.dtype
    (*batch, rows, columns), inner = out.shape, x.shape[-1]
    # One call takes the batch's longest axis, and loops take the others.
    strides = (_batch_strides(view, len(out.shape)) for view in views)
    *looped, longest = sorted(coalesce(batch, *strides))
    first, one = recorder.slots(3), recorder.slots(1)
    recorder.set(first, *map(table.address, views))
    recorder.set(one, int.from_bytes(np.ones(1, out.dtype).tobytes(), "little"))
    operations, leading = zip(*map(_layout, views), strict=True)
    types = [[_DATA_TYPES[view.dtype]] if is_mixed else [] for view in views]
    matrices: list[tuple[Operand, ...]] = [
        (Word(first + k), *types[k], leading[k], longest.strides[k]) for k in range(3)
    ]
    a, b, c = matrices

    def move(strides: tuple[int, ...], steps: int) -> None:
        for k, stride in enumerate(strides):
            recorder.move(first + k, steps * stride * views[k].dtype.itemsize)

    with ExitStack() as loops:
        for axis in looped:
            loops.callback(move, axis.strides, -axis.size)
            loops.enter_context(recorder.repeat(axis.size))
            loops.callback(move, axis.strides, 1)
        recorder.call(
            "cuBLAS",
            recorder.driver.entry_points.gemm[x.dtype],
            *(Word(BLAS), *operations[:2], columns, rows, inner),
            *(slot_address(one), *a, *b, slot_address(ZERO), *c, longest.size),
            *(_COMPUTE_32F, _DEFAULT_ALGORITHM) * is_mixed,
            out_of_memory=BLAS_OUT_OF_MEMORY,
        )
        read_bytes, cost = (rows + columns) * inner * x.dtype.itemsize, rows * columns * inner
        recorder.spend(longest.size * read_bytes + longest.size * cost * BATCH_BYTES // _PIECE_COST)


def record_matmul(recorder: Recorder, table: Table, kernel: Call) -> None:
    for views in _pieces(kernel.inputs[0], kernel.inputs[1], kernel.outputs[0]):
        _record_piece(recorder, table, *views)
