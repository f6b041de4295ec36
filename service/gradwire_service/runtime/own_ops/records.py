"""The records of an operator's function: the op itself, its gradient and its jvp."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gradwire._array import Definition
from gradwire._core import (
    BOOL,
    COMPLEX,
    DIFFERENTIABLE,
    DTYPES,
    FLOAT64,
    INT64,
    LISTS,
    CallError,
    DType,
    Input,
    InvalidArgumentError,
    InvalidDTypeError,
    Node,
    TensorSpec,
    brief,
    check_differentiable,
    check_like,
    jvp,
    nearest,
    vjp,
)

from ..reading.arguments import Arguments
from ..reading.calls import TracedOp, bind, infer
from ..reading.meter import Meter
from .expansion import Expansion, expansion, plain
from .signatures import DeclaredSignature, Signature, as_json

Nodes = Mapping[str, Node]


def _moves(value: Node | TensorSpec) -> bool:
    return value.dtype in DIFFERENTIABLE


def _partners(
    given: Nodes, suffix: str, specs: Mapping[str, TensorSpec], whose: str
) -> dict[str, Node]:
    """The gradients or tangents among `given`, by their values' names and in their dtypes."""
    found = {}
    for field, node in given.items():
        if (name := field.removesuffix(suffix)) not in specs:
            detail = f"{brief(field)} is for no {whose}"
            raise InvalidArgumentError(f"{detail}. {nearest(name, specs)}", field[:60])
        check_differentiable(specs[name], name)
        fits = node.dtype not in COMPLEX or specs[name].dtype in COMPLEX
        found[name] = plain(node).astype(specs[name].dtype) if fits else node
        check_like(specs[name], f"the {whose} {name}", found[name].spec, field)
    if not found:
        fields = [name + suffix for name, spec in specs.items() if _moves(spec)]
        if not fields:
            raise InvalidDTypeError(f"every {whose} is an integer tensor, and has no gradient")
        raise InvalidArgumentError(f"the call needs the tensor {' or '.join(fields)}", fields[0])
    return found


class _Function(NamedTuple):
    """The methods without an underscore are each some record's `trace`."""

    name: str
    signature: Signature | DeclaredSignature

    def _parted(
        self, nodes: Nodes, attributes: Mapping[str, Any], meter: Meter
    ) -> tuple[Expansion, dict[str, Node], dict[str, Node]]:
        """The function for these nodes, those that it takes, and the others."""
        own = {each.name: nodes[each.name] for each in self.signature.inputs if each.name in nodes}
        specs = {k: replace(node.spec, lod=()) for k, node in own.items()}
        found = expansion(self.name, self.signature, specs, attributes, meter)
        others = {name: node for name, node in nodes.items() if name not in own}
        return found, {name: plain(node) for name, node in own.items()}, others

    def forward(self, nodes: Nodes, attributes: Any, meter: Meter, label: str) -> dict[str, Node]:
        expand, inputs, _ = self._parted(nodes, attributes, meter)
        return expand(inputs, meter, label)

    def grad(self, nodes: Nodes, attributes: Any, meter: Meter, label: str) -> dict[str, Node]:
        expand, inputs, others = self._parted(nodes, attributes, meter)
        seeds = _partners(others, "_grad", expand.specs, "result")
        if not (names := [name for name, node in inputs.items() if _moves(node)]):
            raise InvalidDTypeError("every input is an integer tensor, and has no gradient")

        def f(primals: list[Node]) -> list[Node]:
            results = expand(inputs | dict(zip(names, primals, strict=True)), meter, label)
            return [results[key] for key in seeds]

        found = vjp(f, [inputs[name] for name in names], list(seeds.values()))
        return {f"{name}_grad": node for name, node in zip(names, found[len(seeds) :], strict=True)}

    def jvp(self, nodes: Nodes, attributes: Any, meter: Meter, label: str) -> dict[str, Node]:
        expand, inputs, others = self._parted(nodes, attributes, meter)
        seeds = _partners(others, "_tangent", {k: node.spec for k, node in inputs.items()}, "input")
        if not (keys := [key for key, spec in expand.specs.items() if _moves(spec)]):
            raise InvalidDTypeError("every result is an integer tensor, and has no tangent")

        def f(primals: list[Node]) -> list[Node]:
            results = expand(inputs | dict(zip(seeds, primals, strict=True)), meter, label)
            return [results[key] for key in keys]

        found = jvp(f, [inputs[name] for name in seeds], list(seeds.values()))
        return {f"{key}_tangent": node for key, node in zip(keys, found[len(keys) :], strict=True)}


def _with_list_dtypes(op: TracedOp, dtypes: Mapping[str, DType]) -> TracedOp:
    def giving(dtype: DType) -> Callable[..., DType]:
        return lambda **_: dtype

    inputs = (
        replace(each, list_dtype=giving(dtypes[each.name])) if each.name in dtypes else each
        for each in op.inputs
    )
    return replace(op, inputs=tuple(inputs))


def _accepts_example(op: TracedOp) -> bool:
    try:
        infer(op, op.example, Arguments())
    except CallError:
        return False
    return True


def _list_dtypes(op: TracedOp) -> dict[str, DType]:
    """Plain lists are float64, but for inputs that the example shows to be masks or indices."""
    stated: dict[str, DType] = {}
    whole: dict[str, DType] = {}
    for each in op.inputs:
        value = op.example.get(each.name)
        if isinstance(value, dict) and DTYPES.get(value.get("dtype", ""), FLOAT64).kind in "biu":
            stated[each.name] = DTYPES[value["dtype"]]
        elif type(value) in (*LISTS, int, bool) and (kind := np.asarray(value).dtype.kind) in "bi":
            (stated if kind == "b" else whole)[each.name] = BOOL if kind == "b" else INT64
    if _accepts_example(_with_list_dtypes(op, stated)):
        return stated
    for name in list(whole):  # [1, 2] may as well be floats that were written without a point
        fewer = {other: dtype for other, dtype in whole.items() if other != name}
        whole = fewer if _accepts_example(_with_list_dtypes(op, stated | fewer)) else whole
    return stated | whole


def _derived(
    op: TracedOp, route: str, fields: dict[str, TensorSpec | None], **record: Any
) -> TracedOp:
    """`fields` are the gradients or the tangents that it takes, with their specs in the example."""
    if taken := fields.keys() & op.spellings:
        raise ValueError(f"the parameter {min(taken)} has a name that the {route} route needs")
    only = len(fields) == 1 and bool(op.example)
    ones = {
        name: np.ones(spec.shape).tolist() for name, spec in fields.items() if spec and op.example
    }
    return replace(
        op,
        name=f"{op.name}_{route}",
        formula="",
        inputs=(*op.inputs, *(Input(name, "", required=only) for name in fields)),
        example=op.example and {**op.example, **ones},
        derived_from=op,
        **record,
    )


def records(definition: Definition) -> list[TracedOp]:
    """The op and, unless its example shows that it has none, its gradient and its jvp."""
    f, declared = definition.function, definition.inputs
    function = _Function(f.__name__, DeclaredSignature(f, declared) if declared else Signature(f))
    summary, _, details = (inspect.getdoc(definition.function) or "").partition("\n\n")
    op = TracedOp(
        name=function.name,
        group="own",
        summary=" ".join(summary.split()) or f"{function.name}.",
        formula=details,
        dtypes=tuple(DTYPES.values()),
        example=as_json(dict(definition.example or {})),
        inputs=function.signature.inputs,
        attributes=function.signature.attributes,
        trace=function.forward,
    )
    # With no example, the catalogue describes the usual case: floats in, and one float out.
    inputs = {each.name: TensorSpec(FLOAT64, ()) for each in op.inputs}
    results = {"out": TensorSpec(FLOAT64, ())}
    if declared and definition.outputs:
        inputs, results = dict(declared), dict(definition.outputs)
        op = _with_list_dtypes(op, {name: spec.dtype for name, spec in inputs.items()})
        op = replace(op, outputs=tuple(results))
    elif op.example:
        op = _with_list_dtypes(op, _list_dtypes(op))
        inputs = {name: x.spec for name, x in bind(op, op.example, Arguments().read)[0].items()}
        results = infer(op, op.example, Arguments())
        op = replace(op, outputs=tuple(results))
    absent = [each.name for each in op.inputs if each.name not in inputs]
    inputs, results = ({k: v for k, v in each.items() if _moves(v)} for each in (inputs, results))
    if not (inputs and results):
        return [op]
    grad = _derived(
        op,
        "grad",
        {f"{key}_grad": spec for key, spec in results.items()},
        summary=f"The gradient of {op.name}.",
        outputs=tuple(f"{name}_grad" for name in inputs),
        trace=function.grad,
        takes_any_gradient=True,
    )
    jvp = _derived(
        op,
        "jvp",
        {f"{name}_tangent": inputs.get(name) for name in (*inputs, *absent)},
        summary=f"The directional derivative of {op.name}.",
        outputs=tuple(f"{key}_tangent" for key in results),
        trace=function.jvp,
    )
    return [op, grad, jvp]
