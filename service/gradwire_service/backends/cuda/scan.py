"""The scan family."""

from collections.abc import Callable, Sequence

from gradwire._dtypes import FLOAT64, DType

from ...formulas.scans import Scan, TwoWayScan
from ...formulas.symbolic import constant
from ..array import Array, coalesce, divide_up
from ..cache import compiled_once
from .driver import Driver, Module
from .launch import RUN, Teams, axes_struct, struct
from .source import CType, assemble, function


def _state(scan: Scan) -> CType:
    return CType(FLOAT64, len(scan.start))


def _as_struct(name: str, scan: Scan, x: CType, y: CType, *, backward: bool) -> str:
    state = _state(scan)
    members = [
        f"typedef {state} State;",
        f"static constexpr bool BACKWARD = {backward:d};",
        function("start", lambda: tuple(map(constant, scan.start))),
        function("step", lambda s, *pair: scan.step(s, *pair[: len(scan.inputs)]), state, x, y),
        function("join", scan.join, state, state),
    ]
    return "\n".join([f"struct {name} {{", *members, "};"])


@compiled_once
def _module(
    driver: Driver, recipe: Callable[..., Scan | TwoWayScan], dtypes: tuple[DType, ...]
) -> tuple[Module, int, int]:
    """The kernels, and the bytes in a forward and a backward state."""
    formulas = recipe(*dtypes)
    two_way = isinstance(formulas, TwoWayScan)
    forward, whole = (
        (formulas, formulas) if isinstance(formulas, Scan) else (formulas.before, formulas.after)
    )
    x, y, out = map(CType.element, (whole.inputs[0], whole.inputs[-1], whole.out))
    functions = [_as_struct("Forward", forward, x, y, backward=False)]
    if isinstance(formulas, TwoWayScan):
        functions.append(_as_struct("Backward", whole, x, y, backward=True))
        functions.append(function("meet", formulas.meet, _state(forward), _state(whole), x, y))
    else:
        functions += ["typedef Forward Backward;", function("finish", whole.finish, _state(whole))]
    widest = max(8, *(dtype.itemsize for dtype in (*whole.inputs, whole.out)))
    sizes = {"INPUTS": len(whole.inputs), "TWO_WAY": two_way, "WIDEST": widest}
    source = assemble("scan", {"X": x, "Y": y, "Out": out, **sizes}, functions)
    return driver.load(source), 8 * len(forward.start), 8 * len(whole.start) * two_way


def run(
    driver: Driver,
    recipe: Callable[..., Scan | TwoWayScan],
    dtypes: tuple[DType, ...],
    inputs: Sequence[Array],
    out: Array,
    exclusive: bool = False,
) -> None:
    launch, forward_bytes, backward_bytes = _module(driver, recipe, dtypes)
    outer, n, inner = out.shape
    teams = Teams.plan(outer * inner, n, inner, driver.multiprocessors)
    slots = teams.lines * teams.pieces if teams.pieces > 1 else 0
    checkpoints = teams.lines * (divide_up(n, RUN * teams.team) - 1) if backward_bytes else 0
    sizes = slots * forward_bytes, slots * backward_bytes, checkpoints * forward_bytes
    scratch = [driver.allocate(size) for size in sizes]
    arguments = struct(
        (inputs[0].address, inputs[-1].address, out.address),
        (address for _, address in scratch),
        (out.strides[1], exclusive),
        teams,
        axes_struct(coalesce(out.shape[::2], out.strides[::2])),
    )
    if slots:
        launch("summarise", teams.blocks, arguments)
    launch("scan", teams.blocks, arguments)
