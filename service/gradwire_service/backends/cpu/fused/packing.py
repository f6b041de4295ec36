"""Copies the columns that several stages read into a local buffer, in a stage of its own.

Elements that are a multiple of 1 KiB apart fall on few of a cache's sets, so each stage would fetch
them again. A float32 cumprod or logsumexp down such columns, with its gradient, takes about 0.7 of
the time. At other distances the copy costs more than it saves.
"""

from collections import Counter

from ....formulas.elements import ADDRESS
from ....ir.kernels import Fused, Stage
from ....ir.views import View
from .blocking import CHAIN_LANES

_ALIASING_BYTES = 1024
_MOST_BYTES = 1 << 20  # of a block's local buffers


def _columns(view: View) -> View | None:
    """The view as a matrix, if its rows are adjacent columns whose elements alias in a cache."""
    long = [(n, step) for n, step in zip(view.shape[1:], view.strides[1:], strict=True) if n > 1]
    if view.dtype is ADDRESS or view.strides[0] != 1 or len(long) != 1:
        return None
    ((length, step),) = long
    aliases = step and not step * view.dtype.itemsize % _ALIASING_BYTES
    return view.strided((view.shape[0], length), (1, step)) if aliases else None


def with_packed_columns(kernel: Fused) -> Fused:
    views = (view for stage in kernel.stages for view in stage.inputs)
    reads = Counter(_columns(view) for view in views if 0 <= view.buffer < len(kernel.inputs))
    row_bytes, copies = kernel.row_bytes, {}
    for columns, count in reads.items():
        if columns and count > 1 and kernel.rows >= CHAIN_LANES:
            start = row_bytes + -row_bytes % 8
            end = start + columns.nbytes // kernel.rows
            if CHAIN_LANES * end <= min(_MOST_BYTES, kernel.block_room // 2):
                copies[columns], row_bytes = View.of(~start, columns.dtype, columns.shape), end

    def local(view: View) -> View:
        if (columns := _columns(view)) is None or columns not in copies:
            return view
        strides = columns.shape[1], *(int(n > 1) for n in view.shape[1:])
        return copies[columns].strided(view.shape, strides)

    packings = (Stage.of([], [0], [columns], [copy]) for columns, copy in copies.items())
    stages = (each._replace(inputs=tuple(map(local, each.inputs))) for each in kernel.stages)
    return kernel._replace(stages=(*packings, *stages), row_bytes=row_bytes)
