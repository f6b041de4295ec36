"""Call kernels: sums at indices from kernels/index.cu, and the routines of CuPy."""

from gradwire._core import FLOAT32, FLOAT64, DType

from ...formulas.elements import word_layout
from ...ir.kernels import Call, Map, copy_recipe
from ...ir.views import View
from ..blocks import Library
from ..cache import compiled_once
from ..routines import RoutineCall
from .channel import current
from .driver import THREADS, Driver, Function
from .interpreter import Frame, Word
from .map import record_map
from .recorder import Recorder, Table
from .source import CType, assemble
from .structs import divide_up, divisor_struct, log2_up


@compiled_once
def _compile(driver: Driver, name: str, dtype: DType, index: DType) -> Function:
    types = {"Term": CType(word_layout(dtype)[0]), "Index": CType(index)}
    return driver.load(*assemble("index", name, (dtype, index), {**types, "REGISTERS": 64}))


def record_combining(recorder: Recorder, buffers: Table, kernel: Call) -> None:
    (terms, indices, _), (out,), options = kernel.inputs, kernel.outputs, dict(kernel.options)
    function = _compile(recorder.driver, kernel.name, terms.dtype, indices.dtype)
    stages = [terms.size] * (1 if kernel.name == "max_at" else 2) + [out.size]  # their threads
    size, count, inner = out.shape[1], *terms.shape[1:]
    sizes = out.size, terms.size, size, 62 - log2_up(count)
    check = options["check"], size * options["counts_from_end"]
    layout = *sizes, *check, *divisor_struct(count), *divisor_struct(inner)
    with recorder.scratch(8 * out.size, 4 * out.size) as (low, exponents):
        if out.size:
            recorder.zero(low, exponents.offset + 4 * out.size - low.offset)
        addresses = *map(buffers.address, (out, *kernel.inputs)), low, exponents
        for stage, threads in enumerate(stages):
            if threads:
                recorder.launch(function, divide_up(threads, THREADS), (*addresses, *layout, stage))
    recorder.spend(terms.nbytes)


def _record_widening(recorder: Recorder, table: Table, x: View, address: Word) -> View:
    """x as float64 at that address."""
    slot = recorder.slots(1)
    recorder.set(slot, address)
    wide = View.of(slot - table.first, FLOAT64, x.distinct.shape)
    cast = copy_recipe(x.dtype, FLOAT64)
    record_map(recorder, table, Map(cast, (x.distinct,), (wide,)))
    return wide.broadcast(x.shape)


def record_routine(recorder: Recorder, table: Table, kernel: Call) -> None:
    """CuPy compares float32's subnormals as zeros, so it sorts in float64."""
    inputs, call = list(kernel.inputs), RoutineCall(kernel)
    narrow = [k for k, x in enumerate(inputs) if x.dtype == FLOAT32]
    with recorder.scratch(*(2 * inputs[k].distinct.nbytes for k in narrow)) as addresses:
        for k, address in zip(narrow, addresses, strict=True):
            inputs[k] = _record_widening(recorder, table, inputs[k], address)
        views = [x._replace(buffer=table.first + x.buffer) for x in (*inputs, *kernel.outputs)]

        def run(frame: Frame, _: object) -> None:
            channel = current.channel
            with channel.driver.arrays(frame, views) as (xp, arrays):
                call.run(Library(xp, channel.driver.scipy_linalg, channel.end_batch), arrays)

        recorder.pause(run)
