"""Call kernels: products from cuBLAS, indexing from kernels/index.cu, and the rest from CuPy."""

import numpy as np

from gradwire._core import FLOAT32, FLOAT64, DType

from ...formulas.elements import elementwise, word_layout
from ...lowering.kernels import Call, Map, Recipe
from ...lowering.views import View
from ..cache import compiled_once
from ..library import outside_axis
from ..routines import ROUTINES, run_routine
from .channel import current
from .driver import THREADS, Driver, Function
from .interpreter import Frame, Word
from .map import record_map
from .matmul import record_matmul
from .recorder import Recorder, Table
from .source import CType, assemble
from .structs import divide_up, divisor_struct, log2_up

_FIND_EXPONENTS, _ADD_TERMS, _ROUND_SUMS = range(3)
_FIND_KEYS, _READ_KEYS = range(2)
_BAD_INDICES_BYTES = 24


@compiled_once
def _compile(driver: Driver, name: str, dtype: DType, index: DType) -> Function:
    element = np.dtype(f"u{dtype.itemsize if name == 'take' else 8}")
    taken = element if name == "take" else word_layout(dtype)[0]
    types = {"Element": CType(element), "Taken": CType(taken), "Index": CType(index)}
    return driver.load(*assemble("index", name, (dtype, index), {**types, "REGISTERS": 64}))


def _record_indexing(recorder: Recorder, buffers: Table, kernel: Call) -> None:
    (x, indices), (out,) = kernel.inputs, kernel.outputs
    function = _compile(recorder.driver, kernel.name, x.dtype, indices.dtype)
    if kernel.name == "take":
        table, taken, sums, stages = x, out, 0, {0: out.size}
    elif kernel.name == "max_at":
        table, taken, sums, stages = out, x, out.size, {_FIND_KEYS: x.size, _READ_KEYS: out.size}
    else:
        table, taken, sums = out, x, out.size
        stages = {_FIND_EXPONENTS: x.size, _ADD_TERMS: x.size, _ROUND_SUMS: out.size}
    size, count, inner = table.shape[1], *taken.shape[1:]
    sizes = table.size, taken.size, size, 62 - log2_up(count)
    layout = *sizes, *divisor_struct(count), *divisor_struct(inner)

    def refuse(*_: object) -> None:
        _, below, above = current.channel.mailbox[:_BAD_INDICES_BYTES].view(np.uint64).tolist()
        raise outside_axis(-below or above, size, kernel)

    with recorder.scratch(_BAD_INDICES_BYTES, 8 * sums, 4 * sums) as scratch:
        bad_indices, _, exponents = scratch
        recorder.zero(bad_indices, exponents.offset + 4 * sums - bad_indices.offset)
        addresses = *map(buffers.address, (table, taken, indices)), *scratch
        for stage, threads in stages.items():
            recorder.launch(function, divide_up(threads, THREADS), (*addresses, *layout, stage))
        with recorder.when(bad_indices, _BAD_INDICES_BYTES):
            recorder.pause(refuse)


def _record_widening(recorder: Recorder, table: Table, x: View, address: Word) -> View:
    """x as float64 at that address."""
    slot = recorder.slots(1)
    recorder.set(slot, address)
    wide = View.of(slot - table.first, FLOAT64, x.distinct.shape)
    cast = Recipe(elementwise, (None, (x.dtype,), FLOAT64))
    record_map(recorder, table, Map(cast, (x.distinct,), (wide,)))
    return wide.broadcast(x.shape)


def _record_routine(recorder: Recorder, table: Table, kernel: Call) -> None:
    """CuPy compares float32's subnormals as zeros, so it sorts and searches in float64."""
    inputs = list(kernel.inputs)
    narrow = [k for k, x in enumerate(inputs) if x.dtype == FLOAT32]
    with recorder.scratch(*(2 * inputs[k].distinct.nbytes for k in narrow)) as addresses:
        for k, address in zip(narrow, addresses, strict=True):
            inputs[k] = _record_widening(recorder, table, inputs[k], address)
        views = [x._replace(buffer=table.first + x.buffer) for x in (*inputs, *kernel.outputs)]

        def run(frame: Frame, _: object) -> None:
            channel = current.channel
            with channel.driver.arrays(frame, views) as (library, arrays):
                run_routine(library, ROUTINES[kernel.name], kernel, arrays, channel.end_batch)

        recorder.pause(run)


def record_call(recorder: Recorder, table: Table, kernel: Call) -> None:
    if kernel.name == "matmul":
        record_matmul(recorder, table, kernel)
    elif kernel.name in ("take", "add_at", "max_at"):
        _record_indexing(recorder, table, kernel)
    else:
        _record_routine(recorder, table, kernel)
