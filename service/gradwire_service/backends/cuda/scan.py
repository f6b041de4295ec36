"""Scan kernels. See kernels/scan.cu."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from gradwire._core import BOOL, FLOAT64

from ...formulas.elements import Words
from ...formulas.scans import OneWayScan, Shortcut, TwoWayScan
from ...formulas.symbolic import Value, constant
from ...ir.kernels import Recipe, Scan
from ..cache import compiled_once
from .driver import THREADS, Card, Driver, Function
from .recorder import Recorder, Table
from .source import CType, assemble, function, struct_definition
from .structs import WARP, Partition, divide_up, divisor_struct, log2_up, power_of_two

T = TypeVar("T")

_RUN = {1: 16, 2: 8, 3: 4}  # the longest, by the number of inputs
_RUN_BYTES = 64  # so that a block's runs fit in shared memory
_BUSY_BLOCKS = 3  # enough to keep a multiprocessor busy


class _Compiled(NamedTuple):
    function: Function
    run: int  # the consecutive elements that a thread takes of each tile
    forward_bytes: int  # of a state
    backward_bytes: int


def _state(scan: OneWayScan) -> CType:
    return CType(FLOAT64, len(scan.start))


def _is_ordinary(shortcut: Shortcut, *elements: Words) -> Value:
    ordinary = constant(True, BOOL)
    for (read, reach), element in zip(shortcut.limits, elements, strict=False):
        size = abs(read(element))
        ordinary &= (size < 2.0**reach) & ((size > 2.0**-reach) | size.equals(0))
    return ordinary


def three(inputs: Sequence[T]) -> list[T]:
    """A kernel always names three inputs, and reads only those that its scan has."""
    return [*inputs, inputs[-1], inputs[-1]][:3]


def _scan_struct(
    name: str, scan: OneWayScan, elements: list[CType], two_way: TwoWayScan | None = None
) -> str:
    """With `two_way`, this is its scan from the end."""
    state, (x, y, _) = _state(scan), elements
    # A scan that has no shortcut is its own.
    shortcut = scan.shortcut or Shortcut(scan, (), lambda _: constant(True, BOOL), tuple, tuple)

    def steps(scan: OneWayScan, meet: Callable[..., Words] | None) -> tuple[str, str]:
        inputs = len(scan.inputs)
        step = function("step", lambda s, *each: scan.step(s, *each[:inputs]), state, *elements)
        if two_way:
            return step, function("meet", meet or two_way.meet, _state(two_way.before), state, x, y)
        return step, function("finish", scan.finish, state)

    return struct_definition(
        name,
        f"typedef {state} State;",
        f"static constexpr bool BACKWARD = {two_way is not None:d};",
        function("start", lambda: tuple(map(constant, scan.start))),
        function("join", scan.join, state, state),
        function("is_ordinary", lambda *pair: _is_ordinary(shortcut, *pair), x, y),
        *steps(scan, None),
        struct_definition(
            "Shortcut",
            function("admits", shortcut.admits, state),
            function("enter", shortcut.enter, state),
            function("leave", shortcut.leave, state),
            *steps(shortcut.scan, two_way.shortcut_meet if two_way else None),
        ),
    )


def one_way_scans(formulas: OneWayScan | TwoWayScan) -> tuple[OneWayScan, OneWayScan]:
    """The scan from the start, and the one that reads every input."""
    if isinstance(formulas, TwoWayScan):
        return formulas.before, formulas.after
    return formulas, formulas


def scan_structs(formulas: OneWayScan | TwoWayScan) -> list[str]:
    """Forward and Backward, for kernels/runs.cuh."""
    forward, whole = one_way_scans(formulas)
    elements = [CType.element(dtype) for dtype in three(whole.inputs)]
    structs = [_scan_struct("Forward", forward, elements), "typedef Forward Backward;"]
    if isinstance(formulas, TwoWayScan):
        structs[1] = _scan_struct("Backward", whole, elements, formulas)
    return structs


def _registers(inputs: int, widest: int, is_lean: bool) -> int:
    """With fewer, the compiler spills."""
    if inputs == 1 and is_lean:
        return 80
    return 96 if inputs < 3 and widest == 4 else 128


@compiled_once
def _compile(driver: Driver, recipe: Recipe, rows: bool, entry: str) -> _Compiled:
    formulas: OneWayScan | TwoWayScan = recipe()
    two_way = isinstance(formulas, TwoWayScan)
    forward, whole = one_way_scans(formulas)
    elements = [CType.element(dtype) for dtype in three(whole.inputs)]
    widest = max(4, *(dtype.itemsize for dtype in (*whole.inputs, whole.out)))
    run = min(_RUN[len(whole.inputs)], _RUN_BYTES // widest)
    names: dict[str, CType | int] = {
        **dict(zip("XYZ", elements, strict=True)),
        "Out": CType.element(whole.out),
        "INPUTS": len(whole.inputs),
        "TWO_WAY": two_way,
        "WIDEST": widest,
        "ROWS": rows,
        "RUN": run,
        "LOG_RUN": log2_up(run),
        "REGISTERS": _registers(len(whole.inputs), widest, rows or bool(forward.shortcut)),
    }
    loaded = driver.load(*assemble("scan", entry, recipe, names, scan_structs(formulas)))
    return _Compiled(loaded, run, 8 * len(forward.start), 8 * len(whole.start) * two_way)


def partition(outer: int, n: int, inner: int, run: int, card: Card) -> Partition:
    """Larger teams cost more joins, and pieces cost a second read, so both are a last resort."""
    width = power_of_two(inner, WARP)
    groups = divide_up(outer * inner, WARP) if width == WARP else outer
    wanted = divide_up(card.multiprocessors * _BUSY_BLOCKS * THREADS, groups * width)  # for a line
    most = max(WARP // width, power_of_two(wanted, THREADS // width))
    team = power_of_two(divide_up(n, run), most)
    blocks = card.resident_blocks if wanted > 2 * most else 0
    return Partition.plan(groups, width, n, team, run * team, blocks)


def record_scan(recorder: Recorder, table: Table, kernel: Scan) -> None:
    (out,), recipe, driver = kernel.outputs, kernel.recipe, recorder.driver
    outer, n, inner = out.shape
    scan, run, forward_bytes, backward_bytes = _compile(driver, recipe, inner == 1, "scan")
    split, lines = partition(outer, n, inner, run, driver.card), outer * inner
    functions, slots = [scan], 0
    if split.pieces > 1:
        functions.insert(0, _compile(driver, recipe, inner == 1, "reduce_pieces").function)
        slots = lines * split.pieces
    checkpoints = lines * (divide_up(n, run * split.team) - 1) if backward_bytes else 0
    layout = outer, *divisor_struct(inner), *out.strides[:2], kernel.exclusive, *split.struct()
    sizes = slots * forward_bytes, slots * backward_bytes, checkpoints * forward_bytes
    with recorder.scratch(*sizes) as scratch:
        addresses = *map(table.address, (*three(kernel.inputs), out)), *scratch
        for each in functions:
            recorder.launch(each, split.blocks, (*addresses, *layout))
    recorder.spend(out.nbytes)
