"""The elementwise family, which also copies, casts, fills and broadcasts."""

import functools
import math
from collections.abc import Sequence

from gradwire._dtypes import DType

from ...formulas.elements import Formula, elementwise
from ..array import Array, Axis, coalesce
from ..cache import compiled_once
from .access import reader, writer
from .compiler import Kernel, Table, compile_kernel
from .indexing import locate, table
from .lanes import lift, spaced
from .lowering import WIDTH
from .threads import Threads

_INPUTS = 3
_RUN = 4096


@compiled_once
def _kernel(formula: Formula | None, inputs: tuple[DType, ...], result: DType) -> Kernel:
    on_elements = elementwise(formula, inputs, result)
    apply = lift(lambda *elements: on_elements(*elements[: len(inputs)]))
    # Spare inputs repeat the last; nothing uses their loads, so LLVM drops them.
    padded = (inputs + inputs[-1:] * _INPUTS)[:_INPUTS]
    read_a, read_b, read_c = map(reader, padded)
    write = writer(result)
    out_size, a_size, b_size, c_size = (dtype.itemsize for dtype in (result, *padded))

    def kernel(
        out: int, a: int, b: int, c: int, runs: Table, along: Table, first: int, last: int
    ) -> None:
        """`runs` locates each run in the four arrays, and lastly on the axis `along`."""
        out_step, a_step, b_step, c_step = along[0, 1], along[0, 2], along[0, 3], along[0, 4]
        for run in range(first, last):
            to_out, to_a = out + locate(runs, run, 1) * out_size, a + locate(runs, run, 2) * a_size
            to_b, to_c = b + locate(runs, run, 3) * b_size, c + locate(runs, run, 4) * c_size
            done, length = 0, min(_RUN, along[0, 0] - locate(runs, run, 5))
            while done < length:  # whole vectors, then the rest
                count = min(WIDTH, length - done)
                out_lanes, a_lanes = spaced(out_step, count), spaced(a_step, count)
                b_lanes, c_lanes = spaced(b_step, count), spaced(c_step, count)
                while done + count <= length:
                    value = apply(
                        read_a(to_a + done * a_step * a_size, a_lanes),
                        read_b(to_b + done * b_step * b_size, b_lanes),
                        read_c(to_c + done * c_step * c_size, c_lanes),
                    )
                    write(to_out + done * out_step * out_size, out_lanes, value)
                    done += count

    return compile_kernel(kernel, formula, inputs, result)


@functools.lru_cache(1024)
def _layout(shape: tuple[int, ...], *strides: tuple[int, ...]) -> tuple[Table, Table, int]:
    """The kernel's `runs` and `along`, and the number of runs."""
    axes = coalesce(shape, *strides)
    # Lanes go along the innermost axis that fills them well. It is cut into runs.
    chosen = max(range(len(axes)), key=lambda k: (min(axes[k].size, 4 * WIDTH), k))
    along = axes[chosen]
    runs = [Axis(size, (*steps, 0)) for size, steps in axes]
    runs[chosen] = Axis(-(-along.size // _RUN), tuple(_RUN * s for s in (*along.strides, 1)))
    return table(runs), table([along]), math.prod(axis.size for axis in runs)


def run(threads: Threads, formula: Formula | None, inputs: Sequence[Array], out: Array) -> None:
    kernel = _kernel(formula, tuple([each.dtype for each in inputs]), out.dtype)
    a, b, c = (*inputs, inputs[-1], inputs[-1])[:_INPUTS]
    runs, along, count = _layout(out.shape, out.strides, a.strides, b.strides, c.strides)
    work = functools.partial(kernel, out.address, a.address, b.address, c.address, runs, along)
    if count == 1:
        work(0, 1)
    else:
        threads.share(work, count, out.size)
