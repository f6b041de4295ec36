"""while_loop. Its last carry is the condition, which the body computes for the next step."""

from collections.abc import Container, Mapping, Sequence

from ..dtypes import BOOL
from ..errors import InvalidArgumentError, InvalidDTypeError, brief
from ..graph import Node, apply, build, postorder, recording
from ..masks import Gradient, expanded, nodes_of, rebuilt, unused
from ..record import Input, Role, Slot, X, transparent
from .bodies import (
    Function,
    Trace,
    Typed,
    bound,
    can_fail,
    carry,
    check_carries,
    control,
    moving_carries,
    plain,
    pushed_forward,
)
from .cond import branch

NO_REVERSE_MODE = (
    "reverse mode cannot go through while_loop, whose number of steps is not known in advance. "
    "Use scan with a fixed length, or jvp"
)


def check_condition(results: Sequence[Typed]) -> None:
    if [(each.dtype, each.shape) for each in results] != [(BOOL, ())]:
        given = ", ".join(f"{each.dtype} of shape {brief(each.shape)}" for each in results[:3])
        raise InvalidDTypeError(f"cond gives {given or 'nothing'}; expected one 0-d bool", "cond")


def _only_if(going: Node, captured: Mapping[str, Node], built: Container[Node]) -> dict[str, Node]:
    """The captured values. Those that the body built, and that can fail, now wait for `going`."""
    risky: set[Node] = set()
    for node in postorder(captured.values(), lambda n: n.inputs.values() if n in built else ()):
        if node in built and (can_fail(node) or not risky.isdisjoint(node.inputs.values())):
            risky.add(node)
    if not (delayed := {name: node for name, node in captured.items() if node in risky}):
        return dict(captured)
    results = zip(delayed.items(), branch(going, list(delayed.values()), risky), strict=True)
    return {**captured, **{name: new.described(old.spec) for (name, old), new in results}}


def loop(step: Function, init: Sequence[Node]) -> list[Node]:
    """Steps for as long as the last carry is true."""
    carries = Role.CARRY.slots(init)
    with recording() as built:
        trace = Trace(step, {name: plain(each) for name, each in carries.items()})
    trace.hold_pairwise()
    body, captured = trace.close()
    inputs = carries | _only_if(init[-1], captured, built)
    return list(build(WHILE, inputs, {"body": body, "carries": len(init)}).results)


def while_loop(cond: Function, step: Function, init: Sequence[Node]) -> list[Node]:
    trace = Trace(cond, Role.CARRY.slots(map(plain, init)))
    check_condition(trace.results)
    test, captured = trace.close()

    def step_and_test(arguments: list[Node]) -> list[Node]:
        carries = step(arguments[:-1])
        check_carries(init, carries)
        if len(carries) > len(init):
            raise InvalidArgumentError(f"the body takes {len(init)} carries, and gives more")
        return [*carries, *test(Role.CARRY.slots(carries) | captured)]

    return loop(step_and_test, [*init, *test(Role.CARRY.slots(init) | captured)])[:-1]


def _while_pullback(
    node: Node, out_grads: Mapping[int, Gradient], names: list[str], keeps_masks: bool
) -> list[Gradient]:
    """A node that cannot be computed, but can be transposed again, which is forward mode."""
    inputs = dict(node.inputs)
    inputs.update((Slot(Role.OUT_GRAD, k), g.value) for k, g in out_grads.items())
    transposed = build(WHILE_TRANSPOSED, inputs, {**node.attributes, "by": tuple(names)})
    return list(map(Gradient, transposed.results))


def _as_carry(tangent: Gradient) -> Gradient:
    return Gradient(tangent.value, expanded(tangent.used, tangent.value.shape))


def _while_tangents(
    node: Node, given: Mapping[int, Gradient], names: list[str], keeps_masks: bool
) -> list[Gradient]:
    """The loop again, with a tangent and its mask carried beside each carry that moves."""
    if not all(map(Role.OUT_GRAD.holds, names)) or node.attributes.get("mapped"):
        raise InvalidArgumentError(NO_REVERSE_MODE)
    body, carries, by = (node.attributes[name] for name in ("body", "carries", "by"))
    directions = {by[k]: tangent for k, tangent in given.items()}
    moving = moving_carries(body, directions)
    captured = Role.CAPTURED.among(node.inputs)
    fixed = {name: tangent for name, tangent in directions.items() if name in captured}
    init = [_as_carry(directions.get(carry(k)) or unused(node[carry(k)])) for k in moving]

    def step(arguments: list[Node]) -> list[Node]:
        values = Role.CARRY.slots(arguments[-carries:]) | captured
        carried = dict(zip(map(carry, moving), rebuilt(init, arguments), strict=True))
        pushed = pushed_forward(body, carried | fixed, moving, bound(body, values))
        return [*nodes_of(map(_as_carry, pushed)), *body(values)]

    primals = {name: x for name, x in node.inputs.items() if not Role.OUT_GRAD.holds(name)}
    first = build(WHILE, primals, {"body": body, "carries": carries}).results[-1]
    results = loop(step, [*nodes_of(init), *(node[carry(k)] for k in range(carries))])
    by_name: dict[str, Gradient] = {
        Slot(Role.OUT_GRAD, k): Gradient(apply(REPEATS.name, value, first, results[-1]), used)
        for k, (value, used) in zip(moving, rebuilt(init, results), strict=True)
    }
    return [by_name.get(name) or unused(node[name]) for name in names]


# x itself. `first` and `second` are results of two loops, and the second loop's last carries repeat
# the first's. So the compiler need not run both.
_LOOPS = Input("first", "", shape_only=True), Input("second", "", shape_only=True)
REPEATS = transparent("_repeats", inputs=(X, *_LOOPS))
WHILE = control("_while", _while_pullback)
WHILE_TRANSPOSED = control(
    "_while_transposed", _while_tangents, lambda by, **inputs: tuple(plain(inputs[k]) for k in by)
)
