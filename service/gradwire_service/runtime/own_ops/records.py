"""The records of an operator's function: the op itself, its gradient and its jvp."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gradwire._array import Definition
from gradwire._core import (
    BOOL,
    DIFFERENTIABLE,
    DTYPES,
    FLOAT64,
    INT64,
    LISTS,
    CallError,
    DType,
    Input,
    Node,
    TensorSpec,
)

from ..reading import derivatives
from ..reading.arguments import Arguments
from ..reading.calls import TracedOp, bind, infer
from ..reading.meter import Meter
from ..reading.versions import Version
from .expansion import expansion
from .signatures import DeclaredSignature, Signature, as_json

Nodes = Mapping[str, Node]


def _moves(value: TensorSpec) -> bool:
    return value.dtype in DIFFERENTIABLE


class _Function(NamedTuple):
    name: str
    signature: Signature | DeclaredSignature

    def trace(self, nodes: Nodes, attributes: Any, meter: Meter, label: str) -> dict[str, Node]:
        specs = {name: replace(node.spec, lod=()) for name, node in nodes.items()}
        expand = expansion(self.name, self.signature, specs, attributes, meter)
        return expand(nodes, meter, label)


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
    op: TracedOp, route: str, fields: dict[str, TensorSpec | None], outputs: list[str]
) -> TracedOp:
    """`fields` are the gradients or the tangents that it takes, with their specs in the example."""
    if taken := fields.keys() & op.spellings:
        raise ValueError(f"the parameter {min(taken)} has a name that the {route} route needs")
    only = len(fields) == 1 and bool(op.example)
    ones = {
        name: np.ones(spec.shape).tolist() for name, spec in fields.items() if spec and op.example
    }
    partners = [Input(name, "", required=only) for name in fields]
    return derivatives.record(op, route, partners, outputs, op.example and {**op.example, **ones})


def records(definition: Definition, version: Version | None = None) -> list[TracedOp]:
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
        trace=function.trace,
        version=version or Version(),
    )
    # With no example, the catalogue describes the usual case: floats in, and one float out.
    inputs = {each.name: TensorSpec(FLOAT64, ()) for each in op.inputs}
    results = {"out": TensorSpec(FLOAT64, ())}
    if declared and definition.outputs:
        inputs, results = dict(declared), dict(definition.outputs)
        op = _with_list_dtypes(op, {name: spec.dtype for name, spec in inputs.items()})
        op = replace(op, outputs=tuple(results), input_specs=inputs, result_specs=results)
    elif op.example:
        op = _with_list_dtypes(op, _list_dtypes(op))
        inputs = {name: x.spec for name, x in bind(op, op.example, Arguments().read)[0].items()}
        results = infer(op, op.example, Arguments())
        op = replace(op, outputs=tuple(results), input_specs=inputs, result_specs=results)
    absent = [each.name for each in op.inputs if each.name not in inputs]
    inputs, results = ({k: v for k, v in each.items() if _moves(v)} for each in (inputs, results))
    if not (inputs and results):
        return [op]
    seeds: dict[str, TensorSpec | None] = {f"{key}_grad": spec for key, spec in results.items()}
    tangents = {f"{name}_tangent": inputs.get(name) for name in (*inputs, *absent)}
    return [
        op,
        _derived(op, "grad", seeds, [f"{name}_grad" for name in inputs]),
        _derived(op, "jvp", tangents, [f"{key}_tangent" for key in results]),
    ]
