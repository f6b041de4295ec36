"""The gradient and jvp ops that follow from an op's backward rules."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..dtypes import FLOAT64, DType
from ..errors import InvalidArgumentError
from ..graph import Node, ancestry, apply, has_unknown_sizes, needed, parameter
from ..record import Input, Op
from ..tensors import TensorSpec
from ..transforms.autodiff import (
    DIFFERENTIABLE,
    check_differentiable,
    check_like,
    gradients,
    isolated,
    tangents,
)
from .gradients import OUT_GRAD


def _forward(op: Op, fields: Mapping[str, Any]) -> Node:
    names = [*(each.name for each in op.inputs), *op.defaults]
    out = apply(op.name, **{name: fields[name] for name in names})
    check_differentiable(out.spec, "dtype" if fields["x"].dtype in DIFFERENTIABLE else "x")
    return out


def _varying(op: Op) -> list[str]:
    return [each.name for each in op.inputs if each.list_dtype is None]


def _example(op: Op) -> dict[str, Any]:
    """The op's example as nodes and attributes."""
    given = op.example
    fields = {
        a.name: a.read(given[a.name]) if a.name in given else a.default for a in op.attributes
    }
    for each in op.inputs:
        dtype = each.list_dtype() if each.list_dtype else FLOAT64
        fields[each.name] = parameter(each.name, TensorSpec(dtype, np.shape(given[each.name])))
    return fields


def is_differentiable(op: Op) -> bool:
    """Whether it has one result, a float, and an input that can move."""
    if op.has_methods:
        return True
    if len(op.outputs) > 1 or not _varying(op):
        return False
    return apply(op.name, **_example(op)).dtype in DIFFERENTIABLE


def _marking_unread(
    op: Op, fields: Mapping[str, Any], results: Callable[[], list[Node]]
) -> list[Input]:
    """Finding out takes time on import, so it is done only where the SDK can then send less."""
    if not op.has_methods:
        return list(op.inputs)
    read = needed(results())
    return [replace(each, shape_only=fields[each.name] not in read) for each in op.inputs]


def gradient_op(op: Op) -> Op:
    names = _varying(op)

    def result_dtype(**fields: Any) -> DType:
        inputs = {each.name: parameter(each.name, fields[each.name]) for each in op.inputs}
        return _forward(op, fields | inputs).dtype

    def expand(out_grad: Node, **fields: Any) -> list[Node]:
        out, wanted = _forward(op, fields), [fields[name] for name in names]
        for name in names:
            check_differentiable(fields[name].spec, name)
        check_like(out.spec, "the forward result", out_grad.spec, "out_grad")
        if has_unknown_sizes([*(fields[each.name] for each in op.inputs), out_grad]):
            return wanted  # only their specs are asked for, and backward rules need every size
        return gradients(ancestry([out]), [(out, out_grad)], wanted)

    fields = _example(op)
    out = _forward(op, fields)
    return Op(
        name=f"{op.name}_grad",
        summary=f"The gradient of {op.name}.",
        formula=", ".join(f"{name}_grad = out_grad ∂out/∂{name}" for name in names),
        dtypes=tuple(dtype for dtype in op.dtypes if dtype in DIFFERENTIABLE),
        example={**op.example, "out_grad": np.ones(out.shape).tolist()},
        inputs=(
            *_marking_unread(op, fields, lambda: expand(parameter("out_grad", out.spec), **fields)),
            replace(OUT_GRAD, list_dtype=result_dtype),
        ),
        attributes=op.attributes,
        outputs=tuple(f"{name}_grad" for name in names),
        expand=isolated(expand),
        derived_from=op,
    )


def jvp_op(op: Op) -> Op:
    names = {name: f"{name}_tangent" for name in _varying(op)}

    def tangent_input(name: str) -> Input:
        return Input(
            names[name],
            f"The direction in which {name} moves.",
            required=len(names) == 1,
            list_dtype=lambda **fields: fields[name].dtype,
        )

    def expand(**fields: Any) -> list[Node]:
        out = _forward(op, fields)
        moving = [name for name in names if names[name] in fields]
        if not moving:
            raise InvalidArgumentError(f"the jvp of {op.name} needs a tangent", "x_tangent")
        for name in moving:
            check_differentiable(fields[name].spec, name)
            check_like(fields[name].spec, name, fields[names[name]].spec, names[name])
        if has_unknown_sizes(each for each in fields.values() if isinstance(each, Node)):
            return [out]  # only its spec is asked for
        seeds = [(fields[name], fields[names[name]]) for name in moving]
        return tangents(ancestry([out]), seeds, [out])

    fields = _example(op)
    fields |= {tangent: parameter(tangent, fields[name].spec) for name, tangent in names.items()}
    ones = {tangent: np.ones(fields[name].shape).tolist() for name, tangent in names.items()}
    return Op(
        name=f"{op.name}_jvp",
        aliases=tuple(f"{alias}_jvp" for alias in op.aliases),
        summary=f"The directional derivative of {op.name}.",
        formula="out_tangent = " + " + ".join(f"∂out/∂{name} {name}_tangent" for name in names),
        dtypes=tuple(dtype for dtype in op.dtypes if dtype in DIFFERENTIABLE),
        example={**op.example, **ones},
        inputs=(*_marking_unread(op, fields, lambda: expand(**fields)), *map(tangent_input, names)),
        attributes=op.attributes,
        outputs=("out_tangent",),
        expand=isolated(expand),
        derived_from=op,
    )
