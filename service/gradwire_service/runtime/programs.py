"""Reading the body of /v1/run. All of it is validated before any step runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradwire._core import (
    FLOAT64,
    FLOATS,
    INTEGERS,
    LISTS,
    NON_FINITE,
    CallError,
    DType,
    InvalidArgumentError,
    InvalidShapeError,
    TooLargeError,
    brief,
    nearest,
    unknown_field,
)
from gradwire._wire import check_size

from .. import ops
from ..ops import autodiff
from ..ops.graph import Node, constant, full
from .calls import Finder, bind, source
from .meter import Meter
from .plan import Program

MAX_STEPS = 10_000
_FIELDS = ("inputs", "steps", "loss", "out_grads", "tangents", "fetch", "keep")
_STEP_FIELDS = ("op", "inputs", "attrs", "out")
_KINDS: dict[type, str] = {dict: "a map", list: "a list", str: "a string"}
_UNMETERED_NAMES = 16  # counting after every step would slow a short program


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
    """The values that have been named so far."""

    def __init__(self, find: Finder, meter: Meter) -> None:
        self._find, self.meter = find, meter
        self._unmetered: list[Node] = []
        self._nodes: dict[str, Node] = {}
        self._bare: dict[str, Any] = {}
        self._as_integers: dict[tuple[str, DType], Node] = {}

    def assign(self, name: Any, node: Node, field: str) -> None:
        if type(name) is not str or not name or "@" in name or name in NON_FINITE:
            detail = f"{brief(name)} cannot be a name, which is a string with no @ and not a number"
            raise InvalidArgumentError(detail, field)
        if name in self._nodes:
            raise InvalidArgumentError(f"{brief(name)} is assigned twice", field)
        self._nodes[name] = node
        self._unmetered.append(node)

    def count_nodes(self, least_names: int = 0) -> None:
        if len(self._unmetered) >= least_names:
            self.meter.add_nodes(self._unmetered)
            self._unmetered.clear()

    def _source(self, value: Any, field: str, bare: DType) -> Node:
        node = source(value, field, bare, self._find)
        self.meter.add_data(node, value)
        return node

    def add_input(self, name: str, value: Any) -> None:
        field = f"inputs.{name[:60]}"
        self.assign(name, self._source(value, field, FLOAT64), field)
        if not isinstance(value, dict):
            self._bare[name] = value

    def get(self, name: Any, field: str) -> Node:
        if type(name) is str and name in self._nodes:
            return self._nodes[name]
        recent = [each[:60] for each in list(self._nodes)[-12:]]
        advice = f". {nearest(name, recent)}" if recent and type(name) is str else ""
        raise InvalidArgumentError(
            f"{field} is {brief(name)}, which names no value so far{advice}", field
        )

    def read(self, value: Any, field: str, bare: DType) -> Node:
        """A name or a number. A bare input takes the dtype that its use calls for."""
        if type(value) in (int, float) and bare == FLOAT64:
            return constant(value)
        if type(value) in (int, float) or (type(value) is str and value in NON_FINITE):
            return source(value, field, bare, None)
        node = self.get(value, field)
        if bare == FLOAT64 or value not in self._bare:
            return node
        if bare not in INTEGERS:
            return node.astype(bare)
        if (value, bare) not in self._as_integers:  # from the list, since float64 would round them
            self._as_integers[value, bare] = self._source(self._bare[value], field, bare)
        return self._as_integers[value, bare]

    def pairs(self, document: Mapping[str, Any], field: str) -> list[tuple[Node, Node]]:
        """Each named value, with the value that `field` gives as its gradient or tangent."""
        pairs = []
        for name, partner in _field(document, field, dict).items():
            node = self.get(name, field)
            autodiff.check_differentiable(node.spec, name[:60])
            pairs.append((node, self.read(partner, field, node.dtype)))
            autodiff.check_like(node.spec, brief(name), pairs[-1][1].spec, field)
        return pairs


def _add_step(scope: _Scope, step: Any, label: str) -> None:
    if type(step) is not dict:
        raise InvalidArgumentError(f"the step is {brief(step)}; expected a map")
    _check_known(step, _STEP_FIELDS)
    op, inputs = ops.find(_field(step, "op", str)), _field(step, "inputs", dict)
    fields = {**_field(step, "attrs", dict), **inputs}
    if len(fields) < len(inputs) + len(step.get("attrs") or ()):
        raise InvalidArgumentError("a field is among both inputs and attrs")
    first = Node.next_number()
    nodes = bind(op, fields, scope.read)
    names = step["out"] if type(step.get("out")) in LISTS else [step.get("out")]
    if len(names) != len(nodes):
        raise InvalidArgumentError(f"out must be a list of names for {', '.join(op.outputs)}")
    for name, node in zip(names, nodes, strict=True):
        if node.number < first:  # each name needs a gradient of its own
            node = node.described(node.spec)
        check_size(node.shape, "the result")
        node.label = label
        scope.assign(name, node, "out")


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
    return [(loss, full(loss.spec, 1))]


def _results(
    scope: _Scope, document: Mapping[str, Any], fields: Mapping[str, str]
) -> dict[str, Node]:
    """The node for each name asked for. `fields` says where it was asked for."""
    modes: dict[str, tuple[Callable[..., list[Node]], list[tuple[Node, Node]], str]] = {
        "@GRAD": (autodiff.gradients, _loss_seeds(scope, document), "loss or out_grads"),
        "@TANGENT": (autodiff.tangents, scope.pairs(document, "tangents"), "tangents"),
    }
    scope.meter.add_nodes(seed for _, seeds, _ in modes.values() for _, seed in seeds)
    results: dict[str, Node] = {}
    for suffix, (differentiate, seeds, needs) in modes.items():
        names = [name for name in fields if name.endswith(suffix)]
        wanted = [scope.get(name.removesuffix(suffix), fields[name]) for name in names]
        for name, node in zip(names, wanted, strict=True):
            if not seeds:
                raise InvalidArgumentError(f"{brief(name)} needs {needs}", fields[name])
            autodiff.check_differentiable(node.spec, name[:60].removesuffix(suffix))
        if names:
            derivatives = differentiate(seeds, wanted, scope.meter.add_nodes)
            scope.meter.add_nodes(derivatives)
            results |= dict(zip(names, derivatives, strict=True))
    return {name: results.get(name) or scope.get(name, field) for name, field in fields.items()}


def read_program(document: Mapping[str, Any], find: Finder, meter: Meter | None = None) -> Program:
    _check_known(document, _FIELDS)
    steps = _field(document, "steps", list)
    if len(steps) > MAX_STEPS:
        raise TooLargeError(f"the program has {len(steps)} steps; the most is {MAX_STEPS}", "steps")
    scope = _Scope(find, meter or Meter())
    scope.meter.expect(len(steps))
    for name, value in _field(document, "inputs", dict).items():
        scope.add_input(name, value)
        scope.count_nodes(_UNMETERED_NAMES)
    for index, step in enumerate(steps):
        label = f"steps[{index}]"
        try:
            _add_step(scope, step, label)
        except CallError as error:
            op = f", {brief(step.get('op'))}" if type(step) is dict else ""
            raise type(error)(f"{label}{op}: {error}", label) from None
        scope.count_nodes(_UNMETERED_NAMES)
    scope.count_nodes()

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
    scope.meter.expect(len(fields))
    results = _results(scope, document, fields)
    fetch, keep = ({n: results[n] for n in fields if fields[n] == f} for f in ("fetch", "keep"))
    return Program(fetch, keep, scope.meter.cancellation)
