"""Ops that hold a body: loops and checkpoints. Also the derivatives of a whole function.

A body is a closed graph. Its parameters are named c0, c1, … for the carries, x0, … for the slices
of a scan, and k0, … for the values that it captured. The node's inputs have the same names.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from .attributes import BOOLEAN, INTEGER, Attribute
from .autodiff import (
    DIFFERENTIABLE,
    check_differentiable,
    check_like,
    gradients,
    moved_by,
    tangents,
)
from .dtypes import BOOL, DType
from .errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, brief
from .graph import (
    CONSTANT,
    Graph,
    Node,
    apply,
    build,
    full,
    next_level,
    parameter,
    placeholder,
    postorder,
    substitute,
)
from .record import Input, Op, X
from .tensors import TensorSpec, bytes_of

Function: TypeAlias = Callable[[list[Node]], Sequence[Node]]

NO_REVERSE_MODE = (
    "reverse mode cannot go through while_loop, whose number of steps is not known in advance. "
    "Use scan with a fixed length, or jvp"
)
_SAVED_PER_CARRY = 4  # the bytes that a scan may save on each step, for each byte of its carries


class Typed(Protocol):
    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


def _plain(value: Typed) -> TensorSpec:
    return TensorSpec(value.dtype, value.shape)


def check_carries(before: Sequence[Typed], after: Sequence[Typed]) -> None:
    if len(after) < len(before):
        raise InvalidArgumentError(f"the body takes {len(before)} carries, but gives {len(after)}")
    for k, (old, new) in enumerate(zip(before, after, strict=False)):
        check_like(_plain(old), "the one that enters", _plain(new), f"the body's carry {k}")


def check_condition(results: Sequence[Typed]) -> None:
    if [(each.dtype, each.shape) for each in results] != [(BOOL, ())]:
        given = ", ".join(f"{each.dtype} of shape {brief(each.shape)}" for each in results[:3])
        raise InvalidDTypeError(f"cond gives {given or 'nothing'}; expected one 0-d bool", "cond")


def scan_length(xs: Sequence[Typed], length: int | None) -> int:
    if not all(each.shape for each in xs):
        raise InvalidShapeError("one of xs is 0-d, and has no axis to run along", "xs")
    lengths = {each.shape[0] for each in xs} | ({length} if length is not None else set())
    if not lengths:
        raise InvalidArgumentError("scan needs xs or length", "length")
    if len(lengths) > 1:
        raise InvalidShapeError(f"xs and length disagree: {brief(sorted(lengths))}", "xs")
    if (length := lengths.pop()) < 0:
        raise InvalidArgumentError(f"length is {length}; expected 0 or more", "length")
    return length


def _named(prefix: str, values: Iterable[Any]) -> dict[str, Any]:
    return {f"{prefix}{k}": value for k, value in enumerate(values)}


class _Trace:
    """A function's results on placeholders."""

    def __init__(self, f: Function, specs: Mapping[str, TensorSpec]) -> None:
        self._level = next_level()
        self.placeholders = {name: placeholder(spec) for name, spec in specs.items()}
        self.results = list(f(list(self.placeholders.values())))

    def is_inside(self, node: Node) -> bool:
        """What no placeholder changes is computed once, outside, unless it takes no computing."""
        if node.level > self._level or node.op.free:
            return True
        if node.op.name != "_convert":
            return False
        return node["x"].op is CONSTANT or node["x"].shape != node.shape

    def nodes(self) -> list[Node]:
        """Those of the body, and those that it captures."""
        return postorder(self.results, lambda n: n.inputs.values() if self.is_inside(n) else ())

    def close(self) -> tuple[Graph, dict[str, Node]]:
        """The body, and the values that it captures."""
        captured = _named("k", (node for node in self.nodes() if not self.is_inside(node)))
        given = self.placeholders | captured
        parameters = {name: parameter(name, node.spec) for name, node in given.items()}
        results = substitute(self.results, {given[name]: parameters[name] for name in given})
        return Graph.of(parameters, results), captured


def _pulled_back(
    body: Graph, out_grads: Mapping[int, Node], names: Iterable[str], given: Mapping[Node, Node]
) -> list[Node]:
    """The gradients of a body's parameters, with `given` in place of some of its nodes."""
    seeds = {k: placeholder(_plain(gradient)) for k, gradient in out_grads.items()}
    pairs = [(body.results[k], seed) for k, seed in seeds.items()]
    pulled = gradients(body.nodes, pairs, [body.parameters[name] for name in names])
    return substitute(pulled, {**given, **{seed: out_grads[k] for k, seed in seeds.items()}})


def _pushed_forward(
    body: Graph, directions: Mapping[str, Node], results: Iterable[int], given: Mapping[Node, Node]
) -> list[Node]:
    """The tangents of a body's results, likewise."""
    seeds = {name: placeholder(_plain(tangent)) for name, tangent in directions.items()}
    pairs = [(body.parameters[name], seed) for name, seed in seeds.items()]
    wanted = [body.results[k] for k in results]
    pushed = tangents(body.nodes, pairs, wanted) if pairs else [full(each, 0) for each in wanted]
    return substitute(pushed, {**given, **{seed: directions[name] for name, seed in seeds.items()}})


def _bound(body: Graph, arguments: Mapping[str, Node]) -> dict[Node, Node]:
    return {body.parameters[name]: node for name, node in arguments.items()}


def _moving_carries(body: Graph, carries: int, names: Iterable[str]) -> list[int]:
    """The carries that come to depend on these inputs, after any number of steps."""
    moving = set(names)
    while True:
        active = moved_by(body.nodes, (body.parameters[name] for name in moving))
        found = {f"c{k}" for k in range(carries) if body.results[k] in active}
        if found <= moving:
            return [k for k in range(carries) if f"c{k}" in moving]
        moving |= found


# scan


def _infer_scan(body: Graph, carries: int, length: int, **_: Any) -> tuple[TensorSpec, ...]:
    stacked = (TensorSpec(each.dtype, (length, *each.shape)) for each in body.results[carries:])
    return *map(_plain, body.results[:carries]), *stacked


def _scan_pullback(node: Node, out_grads: Mapping[int, Node], names: list[str]) -> list[Node]:
    """Another scan, from the other end. Each step is recomputed from what was saved of it."""
    body, carries, length, reverse, saved = (
        node.attributes[name] for name in ("body", "carries", "length", "reverse", "saved")
    )
    moving, results = _moving_carries(body, carries, names), node.results
    summed, stacked = ([name for name in names if name[0] == kind] for kind in "kx")
    y_grads = {k: gradient for k, gradient in out_grads.items() if k >= carries}
    sliced = {body.parameters[name]: x for name, x in node.inputs.items() if name[0] == "x"}
    sliced |= {body.results[k]: results[k] for k in range(len(results) - saved, len(results))}
    captured = _bound(body, {name: k for name, k in node.inputs.items() if name[0] == "k"})
    wanted = [*(f"c{k}" for k in moving), *summed, *stacked]

    def step(arguments: list[Node]) -> list[Node]:
        each = iter(arguments)
        seeds, totals = {k: next(each) for k in moving}, [next(each) for _ in summed]
        seeds |= {k: next(each) for k in y_grads}
        pulled = _pulled_back(body, seeds, wanted, captured | dict(zip(sliced, each, strict=True)))
        for k, total in enumerate(totals, len(moving)):
            pulled[k] = total + pulled[k]
        return pulled

    init = [out_grads.get(k) or full(results[k], 0) for k in moving]
    init += [full(node[name], 0) for name in summed]
    found = scan(step, init, [*y_grads.values(), *sliced.values()], length, not reverse)
    return [dict(zip(wanted, found, strict=True))[name] for name in names]


SCAN = Op(name="_scan", inputs=(), infer=_infer_scan, pullback=_scan_pullback)


def scan(
    step: Function, init: Sequence[Node], xs: Sequence[Node], length: int | None, reverse: bool
) -> list[Node]:
    """`step` takes the carries and a slice of each of xs, and gives the carries and any others.

    The results are the last carries, and those others stacked.
    """
    length, carries, sliced = scan_length(xs, length), _named("c", init), _named("x", xs)
    specs = {name: _plain(each) for name, each in carries.items()}
    specs |= {name: TensorSpec(x.dtype, x.shape[1:]) for name, x in sliced.items()}
    trace = _Trace(step, specs)
    check_carries(init, trace.results)
    count, nodes = len(trace.results), trace.nodes()
    # For a gradient, further results save each step's carries, and some small but costly values.
    # Those that nothing reads are never computed.
    saved = [trace.placeholders[name] for name in carries]
    room = _SAVED_PER_CARRY * sum(bytes_of(each.spec) for each in saved)
    for node in nodes:
        if node.op.contracts and trace.is_inside(node) and bytes_of(node.spec) <= room:
            room -= bytes_of(node.spec)
            saved.append(node)
    used = set(nodes)
    for name in [name for name in sliced if trace.placeholders[name] not in used]:
        del sliced[name], trace.placeholders[name]
    if not count:
        return []
    trace.results += saved
    body, captured = trace.close()
    attributes = {"carries": len(init), "length": length, "reverse": reverse, "saved": len(saved)}
    node = build(SCAN, carries | sliced | captured, {"body": body, **attributes})
    return list(node.results[:count])


# while_loop. Its last carry is the condition, which the body computes for the next step.


def _while(step: Function, init: Sequence[Node]) -> list[Node]:
    carries = _named("c", init)
    body, captured = _Trace(step, {name: _plain(each) for name, each in carries.items()}).close()
    return list(build(WHILE, carries | captured, {"body": body, "carries": len(init)}).results)


def while_loop(cond: Function, step: Function, init: Sequence[Node]) -> list[Node]:
    trace = _Trace(cond, _named("c", map(_plain, init)))
    check_condition(trace.results)
    test, captured = trace.close()

    def step_and_test(arguments: list[Node]) -> list[Node]:
        carries = step(arguments[:-1])
        check_carries(init, carries)
        if len(carries) > len(init):
            raise InvalidArgumentError(f"the body takes {len(init)} carries, and gives more")
        return [*carries, *test(_named("c", carries) | captured)]

    return _while(step_and_test, [*init, *test(_named("c", init) | captured)])[:-1]


def _while_pullback(node: Node, out_grads: Mapping[int, Node], names: list[str]) -> list[Node]:
    """A node that cannot be computed, but can be transposed again, which is forward mode."""
    inputs = {**node.inputs, **{f"g{k}": gradient for k, gradient in out_grads.items()}}
    return list(build(WHILE_TRANSPOSED, inputs, {**node.attributes, "by": tuple(names)}).results)


def _while_tangents(node: Node, given: Mapping[int, Node], names: list[str]) -> list[Node]:
    """The loop again, with a tangent carried beside each carry that moves."""
    if any(name[0] != "g" for name in names):
        raise InvalidArgumentError(NO_REVERSE_MODE)
    body, carries, by = (node.attributes[name] for name in ("body", "carries", "by"))
    directions = {by[k]: tangent for k, tangent in given.items()}
    moving = _moving_carries(body, carries, directions)
    captured = {name: each for name, each in node.inputs.items() if name[0] == "k"}
    fixed = {name: tangent for name, tangent in directions.items() if name in captured}

    def step(arguments: list[Node]) -> list[Node]:
        values = _named("c", arguments[len(moving) :]) | captured
        carried = {f"c{k}": tangent for k, tangent in zip(moving, arguments, strict=False)}
        return [
            *_pushed_forward(body, carried | fixed, moving, _bound(body, values)),
            *body(values),
        ]

    init = [directions.get(f"c{k}") or full(node[f"c{k}"], 0) for k in moving]
    found = _while(step, [*init, *(node[f"c{k}"] for k in range(carries))])
    by_name = {f"g{k}": tangent for k, tangent in zip(moving, found, strict=False)}
    return [by_name.get(name) or full(node[name], 0) for name in names]


def _infer_results(body: Graph, **_: Any) -> tuple[TensorSpec, ...]:
    return tuple(map(_plain, body.results))


WHILE = Op(name="_while", inputs=(), infer=_infer_results, pullback=_while_pullback)
WHILE_TRANSPOSED = Op(
    name="_while_transposed",
    inputs=(),
    infer=lambda by, **fields: tuple(_plain(fields[name]) for name in by),
    pullback=_while_tangents,
)


# checkpoint, vjp and jvp

# x as a node of its own, which is computed no sooner than `after`.
Op(
    name="_barrier",
    inputs=(Input("after", "", shape_only=True), X),
    infer=lambda after, x: x,
    rules={"x": lambda g, _: g},
)


def _checkpoint_pullback(node: Node, out_grads: Mapping[int, Node], names: list[str]) -> list[Node]:
    body, after = node.attributes["body"], next(iter(out_grads.values()))
    again = {name: apply("_barrier", after, x) for name, x in node.inputs.items()}
    return _pulled_back(body, out_grads, names, _bound(body, again))


CHECKPOINT = Op(name="_checkpoint", inputs=(), infer=_infer_results, pullback=_checkpoint_pullback)


def _closed(f: Function, arguments: Sequence[Node]) -> tuple[Graph, dict[str, Node]]:
    """f as a body, and the value of each of its parameters."""
    given = _named("c", arguments)
    body, captured = _Trace(f, {name: each.spec for name, each in given.items()}).close()
    return body, given | captured


def checkpoint(f: Function, arguments: Sequence[Node]) -> list[Node]:
    body, inputs = _closed(f, arguments)
    return list(build(CHECKPOINT, inputs, {"body": body}).results) if body.results else []


def _check_partners(values: Sequence[Node], whose: str, given: Sequence[Node], field: str) -> None:
    if len(given) > len(values):
        raise InvalidArgumentError(f"{field} has {len(given)} items for {len(values)}", field)
    for k, (value, partner) in enumerate(zip(values, given, strict=False)):
        check_differentiable(value.spec, f"{whose}[{k}]")
        check_like(value.spec, f"{whose}[{k}]", partner.spec, f"{field}[{k}]")


def vjp(f: Function, primals: Sequence[Node], out_grads: Sequence[Node]) -> list[Node]:
    """f's results, and then each primal's gradient. `out_grads` are those of the first results."""
    body, inputs = _closed(f, primals)
    _check_partners(body.results, "outputs", out_grads, "out_grads")
    _check_partners(primals, "primals", primals, "primals")
    seeds, names = dict(enumerate(out_grads)), _named("c", primals)
    return [*body(inputs), *_pulled_back(body, seeds, names, _bound(body, inputs))]


def jvp(f: Function, primals: Sequence[Node], directions: Sequence[Node]) -> list[Node]:
    """f's results, and then their tangents. `directions` are those of the first primals."""
    body, inputs = _closed(f, primals)
    _check_partners(primals, "primals", directions, "tangents")
    moving = [k for k, each in enumerate(body.results) if each.dtype in DIFFERENTIABLE]
    pushed = _pushed_forward(body, _named("c", directions), moving, _bound(body, inputs))
    found = dict(zip(moving, pushed, strict=True))
    return [*body(inputs), *(found.get(k) or full(each, 0) for k, each in enumerate(body.results))]


class Form(NamedTuple):
    """A step of a program that holds bodies. `apply` takes its fields in this order."""

    apply: Callable[..., list[Node]]
    bodies: tuple[str, ...]
    inputs: tuple[str, ...]  # each is a list of tensors
    attributes: tuple[Attribute, ...] = ()


_LENGTH = Attribute("length", INTEGER, None, "The number of steps.")
_REVERSE = Attribute("reverse", BOOLEAN, False, "Whether to start from the last of xs.")
FORMS = {
    "scan": Form(scan, ("body",), ("init", "xs"), (_LENGTH, _REVERSE)),
    "while_loop": Form(while_loop, ("cond", "body"), ("init",)),
    "checkpoint": Form(checkpoint, ("body",), ("args",)),
    "vjp": Form(vjp, ("body",), ("primals", "out_grads")),
    "jvp": Form(jvp, ("body",), ("primals", "tangents")),
}
