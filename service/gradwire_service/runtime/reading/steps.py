"""A program's steps, as nodes. Some steps hold a body, which has steps of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

from gradwire._core import (
    ARRAY_STEPS,
    BOOL,
    FLOAT64,
    FORMS,
    ON_NODE,
    CallError,
    Function,
    InvalidArgumentError,
    Node,
    TooLargeError,
    alias,
    apply,
    brief,
    constant,
    origins,
)
from gradwire._wire import as_list, check_size, is_null

from .calls import bind, results_of
from .derivatives import find_record
from .scope import Scope, check_known, field_of

MAX_STEPS = 10_000  # with those in bodies
MAX_DEPTH = 16  # of bodies in bodies
_STEP_FIELDS = ("op", "inputs", "attrs", "out")
_BODY_FIELDS = ("inputs", "steps", "outputs")


class Steps:
    def __init__(self, scope: Scope, varied: set[str], label: str | None = None) -> None:
        """`varied` has the names that a derivative is taken by.

        An error about a step's values names `label`, or else that step's path.
        """
        self._scope, self._varied, self._label, self._count = scope, varied, label, 0

    def add(self, steps: Sequence[Any], path: str) -> None:
        self._count += len(steps)
        if self._count > MAX_STEPS:
            detail = f"the program has {self._count} steps; the most is {MAX_STEPS}"
            raise TooLargeError(detail, "steps")
        for index, step in enumerate(steps):
            label = f"{path}[{index}]"
            try:
                self._add_step(step, label)
            except TooLargeError:
                raise
            except CallError as error:
                if (error.field or "").startswith(f"{label}."):  # a step of its body
                    raise
                op = f", {brief(step.get('op'))}" if type(step) is dict else ""
                raise type(error)(f"{label}{op}: {error}", label) from None

    def _add_step(self, step: Any, label: str) -> None:
        if type(step) is not dict:
            raise InvalidArgumentError(f"the step is {brief(step)}; expected a map")
        scope, op = self._scope, field_of(step, "op", str)
        if op in FORMS:
            nodes = self._control(step, label)
            what = f"its {len(nodes)} results"
        else:
            results = self._apply(step, self._label or label)
            nodes, what = list(results.values()), ", ".join(results)
        names = as_list(step.get("out"))
        if len(names) != len(nodes):
            raise InvalidArgumentError(f"out must be a list of names for {what}")
        for k, (name, node) in enumerate(zip(names, nodes, strict=True)):
            check_size(node.shape, "the result")
            if type(name) is str and name in self._varied and not scope.depth:
                node = alias(node, f"{label}{k}")
            scope.assign(name, node, "out")
            if not scope.depth:
                scope.add_nodes([node])

    def _apply(self, step: Mapping[str, Any], label: str) -> dict[str, Node]:
        check_known(step, _STEP_FIELDS)
        name, given = field_of(step, "op", str), field_of(step, "inputs", dict)
        op = ARRAY_STEPS.get(name) or find_record(name)
        fields = {**field_of(step, "attrs", dict), **given}
        if len(fields) < len(given) + len(step.get("attrs") or ()):
            raise InvalidArgumentError("a field is among both inputs and attrs")
        inputs, attributes = bind(op, fields, self._scope.read)
        for each in op.inputs:
            if each.checked and each.name in inputs:
                inputs[each.name] = apply("_label", inputs[each.name], text=label)
        return results_of(op, inputs, attributes, self._scope.meter, label)

    def _values(self, holder: Mapping[str, Any], field: str) -> list[Node]:
        """A list of names, numbers and bools. One alone needs no list."""
        values = () if is_null(holder.get(field)) else as_list(holder[field])
        self._scope.meter.add_nodes(len(values))
        return [
            constant(int(x)).astype(BOOL)
            if type(x) is bool
            else self._scope.read(x, field, FLOAT64)
            for x in values
        ]

    def _function(self, step: Mapping[str, Any], field: str, label: str) -> Function:
        scope, body = self._scope, field_of(step, field, dict)
        if not body:
            detail = f"it needs {field}; expected a map of inputs, steps and outputs"
            raise InvalidArgumentError(detail)
        check_known(body, _BODY_FIELDS)

        def function(arguments: list[Node]) -> list[Node]:
            names = as_list(field_of(body, "inputs", list))
            if len(names) != len(arguments):
                detail = f"{len(names)} names, but it is given {len(arguments)} values"
                raise InvalidArgumentError(f"{field}.inputs has {detail}")
            with scope.body():
                for name, node in zip(names, arguments, strict=True):
                    scope.assign(name, node, f"{field}.inputs")
                self.add(field_of(body, "steps", list), f"{label}.{field}.steps")
                outputs = self._values(body, "outputs")
            origins().begin(field_of(step, "op", str), label)  # for the node that holds the body
            return outputs

        return function

    def _control(self, step: Mapping[str, Any], label: str) -> list[Node]:
        form, meter = FORMS[field_of(step, "op", str)], self._scope.meter
        if self._scope.depth == MAX_DEPTH:
            raise TooLargeError(f"{label}: bodies may be nested at most {MAX_DEPTH} deep", "steps")
        ON_NODE.set(lambda: meter.add_nodes(1))  # a body's nodes are built again by each derivative
        inputs, attributes = field_of(step, "inputs", dict), field_of(step, "attrs", dict)
        check_known(step, (*_STEP_FIELDS, *form.bodies))
        check_known(inputs, form.inputs)
        known = {each.name: each for each in form.attributes}
        check_known(attributes, list(known) or ["(none)"])
        return form.apply(
            *(self._function(step, field, label) for field in form.bodies),
            *(self._values(inputs, field) for field in form.inputs),
            *(
                each.default if is_null(attributes.get(name)) else each.read(attributes[name])
                for name, each in known.items()
            ),
        )
