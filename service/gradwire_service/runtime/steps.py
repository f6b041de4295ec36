"""Reading the body of /v1/run. All of it is validated before any step runs."""

import marshal
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gradwire._core import (
    CONSTANT,
    FLOAT64,
    FLOATS,
    INTEGERS,
    LISTS,
    NON_FINITE,
    CallError,
    DType,
    InvalidArgumentError,
    InvalidShapeError,
    MalformedBodyError,
    Node,
    TooLargeError,
    alias,
    ancestry,
    autodiff,
    brief,
    build,
    constant,
    digest_of,
    find_op,
    full,
    nearest,
    unknown_field,
)
from gradwire._wire import EncodedList, check_size

from ..compiler.cache import CACHE
from .arguments import Arguments
from .calls import bind
from .programs import BoundProgram, Program, compile_program

MAX_STEPS = 10_000
_FIELDS = ("inputs", "steps", "loss", "out_grads", "tangents", "fetch", "keep")
_STEP_FIELDS = ("op", "inputs", "attrs", "out")
_KINDS: dict[type, str] = {dict: "a map", list: "a list", str: "a string"}


def _field(document: Mapping[str, Any], name: str, kind: type[Any]) -> Any:
    value = document.get(name)
    if value is None:
        return kind()
    if type(value) is not kind and not (kind is list and type(value) in LISTS):
        raise InvalidArgumentError(f"{name} is {brief(value)}; expected {_KINDS[kind]}", name)
    return value


def _check_known(document: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in document:
        if name not in known:
            raise unknown_field(name, known)


class _Scope:
    """The values that have been named so far, and every node in the order that it was made."""

    def __init__(self, arguments: Arguments, inputs: Mapping[str, Any]) -> None:
        self._arguments, self._inputs, self.meter = arguments, inputs, arguments.meter
        self._nodes: dict[str, Node] = {}
        self.order: dict[Node, None] = {}
        self.labels: dict[bytes, str] = {}
        self.rereads: dict[tuple[str, DType], Node] = {}  # lists that were also read as integers
        for name, argument in zip(inputs, arguments, strict=True):
            self.assign(name, argument.parameter, argument.field)

    def add_nodes(self, newest: Iterable[Node]) -> None:
        made = ancestry(newest, self.order)
        self.order.update(dict.fromkeys(made))
        self.meter.add_nodes(len(made) or 1)  # one that was there already took time too

    def assign(self, name: Any, node: Node, field: str) -> None:
        if type(name) is not str or not name or "@" in name or name in NON_FINITE:
            detail = f"{brief(name)} cannot be a name, which is a string with no @ and not a number"
            raise InvalidArgumentError(detail, field)
        if name in self._nodes:
            raise InvalidArgumentError(f"{brief(name)} is assigned twice", field)
        self._nodes[name] = node

    def get(self, name: Any, field: str) -> Node:
        if type(name) is str and name in self._nodes:
            return self._nodes[name]
        recent = [each[:60] for each in list(self._nodes)[-12:]]
        advice = f". {nearest(name, recent)}" if recent and type(name) is str else ""
        raise InvalidArgumentError(
            f"{field} is {brief(name)}, which names no value so far{advice}", field
        )

    def read(self, value: Any, field: str, dtype: DType) -> Node:
        """A name or a number. An input that is a plain list takes the dtype that its use needs."""
        if type(value) in (int, float) and dtype == FLOAT64:
            return constant(value)
        if type(value) in (int, float) or (type(value) is str and value in NON_FINITE):
            number: Any = Arguments().read(value, field, dtype)
            return build(CONSTANT, {}, {"spec": number.spec, "data": number.value.tobytes()})
        node = self.get(value, field)
        if dtype == FLOAT64 or isinstance(self._inputs.get(value, {}), dict):
            return node
        if dtype not in INTEGERS:
            return node.astype(dtype)
        if (value, dtype) not in self.rereads:  # from the list, since float64 would round them
            argument = self._arguments.read(self._inputs[value], field, dtype)
            self.rereads[value, dtype] = argument.parameter
        return self.rereads[value, dtype]

    def pairs(self, document: Mapping[str, Any], field: str) -> list[tuple[Node, Node]]:
        """Each named value, with the value that `field` gives as its gradient or tangent."""
        pairs = []
        for name, partner in _field(document, field, dict).items():
            node = self.get(name, field)
            autodiff.check_differentiable(node.spec, name[:60])
            pairs.append((node, self.read(partner, field, node.dtype)))
            autodiff.check_like(node.spec, brief(name), pairs[-1][1].spec, field)
        return pairs


def _add_step(scope: _Scope, step: Any, label: str, varied: set[str]) -> None:
    """`varied` has the names that a derivative is taken by."""
    if type(step) is not dict:
        raise InvalidArgumentError(f"the step is {brief(step)}; expected a map")
    _check_known(step, _STEP_FIELDS)
    op, inputs = find_op(_field(step, "op", str)), _field(step, "inputs", dict)
    fields = {**_field(step, "attrs", dict), **inputs}
    if len(fields) < len(inputs) + len(step.get("attrs") or ()):
        raise InvalidArgumentError("a field is among both inputs and attrs")
    nodes = build(op, *bind(op, fields, scope.read)).inlined()
    names = step["out"] if type(step.get("out")) in LISTS else [step.get("out")]
    if len(names) != len(nodes):
        raise InvalidArgumentError(f"out must be a list of names for {', '.join(op.outputs)}")
    for name, node in zip(names, nodes, strict=True):
        check_size(node.shape, "the result")
        scope.labels.setdefault(node.digest, label)
        if type(name) is str and name in varied:
            node = alias(node, f"{label}{names.index(name)}")
        scope.assign(name, node, "out")
        scope.add_nodes([node])


def _loss_seeds(scope: _Scope, document: Mapping[str, Any]) -> list[tuple[Node, Node]]:
    if document.get("loss") is None:
        return scope.pairs(document, "out_grads")
    if document.get("out_grads"):
        raise InvalidArgumentError("give loss or out_grads, not both", "out_grads")
    loss = scope.get(document["loss"], "loss")
    autodiff.check_differentiable(loss.spec, "loss")
    if loss.shape or loss.dtype not in FLOATS:
        detail = f"loss is {loss.dtype} of shape {brief(loss.shape)}; it must be real and 0-d"
        raise InvalidShapeError(f"{detail}. Reduce it with sum or mean, or give out_grads", "loss")
    return [(loss, full(loss, 1))]


def _results(
    scope: _Scope, document: Mapping[str, Any], fields: Mapping[str, str]
) -> dict[str, Node]:
    """The node for each name asked for. `fields` says where it was asked for."""
    modes: dict[str, tuple[Callable[..., list[Node]], list[tuple[Node, Node]], str]] = {
        "@GRAD": (autodiff.gradients, _loss_seeds(scope, document), "loss or out_grads"),
        "@TANGENT": (autodiff.tangents, scope.pairs(document, "tangents"), "tangents"),
    }
    scope.add_nodes(seed for _, seeds, _ in modes.values() for _, seed in seeds)
    forward = list(scope.order)
    results: dict[str, Node] = {}
    for suffix, (differentiate, seeds, needs) in modes.items():
        names = [name for name in fields if name.endswith(suffix)]
        wanted = [scope.get(name.removesuffix(suffix), fields[name]) for name in names]
        for name, node in zip(names, wanted, strict=True):
            if not seeds:
                raise InvalidArgumentError(f"{brief(name)} needs {needs}", fields[name])
            autodiff.check_differentiable(node.spec, name[:60].removesuffix(suffix))
        if names:
            derivatives = differentiate(forward, seeds, wanted, scope.add_nodes)
            scope.add_nodes(derivatives)
            results |= dict(zip(names, derivatives, strict=True))
    return {name: results.get(name) or scope.get(name, field) for name, field in fields.items()}


def _wanted(document: Mapping[str, Any]) -> dict[str, str]:
    """Each name that is asked for, and whether in `fetch` or `keep`."""
    fields: dict[str, str] = {}
    for field in ("fetch", "keep"):
        names = _field(document, field, list)
        if len(names) > 2 * MAX_STEPS:
            raise TooLargeError(
                f"{field} has {len(names)} names; the most is {2 * MAX_STEPS}", field
            )
        for name in names:
            if type(name) is not str:
                raise InvalidArgumentError(f"{field} contains {brief(name)}; expected names", field)
            if fields.setdefault(name, field) != field:
                raise InvalidArgumentError(f"{brief(name)} is both fetched and kept", field)
    return fields


def _compile(document: Mapping[str, Any], scope: _Scope, arguments: Arguments) -> Program:
    steps = document.get("steps")
    steps = steps.decode() if type(steps) is EncodedList else _field(document, "steps", list)
    if len(steps) > MAX_STEPS:
        raise TooLargeError(f"the program has {len(steps)} steps; the most is {MAX_STEPS}", "steps")
    fields = _wanted(document)
    scope.meter.expect(len(steps) + len(fields))
    varied = {name.removesuffix("@GRAD") for name in fields if name.endswith("@GRAD")}
    varied.update(_field(document, "tangents", dict))
    for index, step in enumerate(steps):
        label = f"steps[{index}]"
        try:
            _add_step(scope, step, label, varied)
        except TooLargeError:
            raise
        except CallError as error:
            op = f", {brief(step.get('op'))}" if type(step) is dict else ""
            raise type(error)(f"{label}{op}: {error}", label) from None
    results = _results(scope, document, fields)
    fetch, keep = ({n: results[n] for n in fields if fields[n] == f} for f in ("fetch", "keep"))
    return compile_program(arguments, fetch, keep, scope.order, scope.labels)


def _key(document: Mapping[str, Any], inputs: Mapping[str, Any], arguments: Arguments) -> bytes:
    """A hash of all but the inputs' data. marshal serves only as a quick, exact way to bytes."""
    text = {**document, "inputs": [(k, isinstance(v, dict)) for k, v in inputs.items()]}
    if type(text.get("steps")) is EncodedList:
        text["encoded steps"] = text.pop("steps").data
    try:
        return digest_of(marshal.dumps((text, arguments.signature()), 2))
    except ValueError:  # the one ext type that msgpack decodes by itself
        raise MalformedBodyError("the program contains a timestamp, which no field takes") from None


def read_program(document: Mapping[str, Any], arguments: Arguments | None = None) -> BoundProgram:
    """A program that has been seen before, with inputs of these shapes, is not read again."""
    _check_known(document, _FIELDS)
    arguments = Arguments() if arguments is None else arguments
    inputs = _field(document, "inputs", dict)
    for name, value in inputs.items():
        arguments.read(value, f"inputs.{name[:60]}")
        arguments.meter.add_nodes(1)
    key = _key(document, inputs, arguments)
    if known := CACHE.get(key):
        program, rereads = known
        with suppress(CallError):  # reading the steps says which of them is at fault
            for name, dtype in rereads:
                arguments.read(inputs[name], name, dtype)
            return BoundProgram(program, arguments)
        del arguments[len(inputs) :]
    scope = _Scope(arguments, inputs)
    program = _compile(document, scope, arguments)
    names_bytes = sum(4 * len(name) for name, _ in scope.rereads)
    CACHE.put(key, (program, list(scope.rereads)), program.size_bytes + names_bytes)
    return BoundProgram(program, arguments)
