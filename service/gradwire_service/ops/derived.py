"""The gradient and jvp ops that follow from an op's backward rules."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gradwire._core import FLOAT64, DType, InvalidArgumentError, TensorSpec

from .autodiff import DIFFERENTIABLE, check_differentiable, check_like, gradients, tangents
from .gradients import OUT_GRAD
from .graph import Node, ancestry, build, full, has_unknown_sizes
from .record import Input, Op


def _forward(op: Op, fields: Mapping[str, Any]) -> tuple[dict[str, Node], Node]:
    """The inputs, each with a node of its own even if they are one tensor, and the result."""
    inputs = {each.name: fields[each.name].described(fields[each.name].spec) for each in op.inputs}
    (out,) = build(op, inputs, {name: fields[name] for name in op.defaults})
    check_differentiable(out.spec, "dtype" if inputs["x"].dtype in DIFFERENTIABLE else "x")
    return inputs, out


def _varying(op: Op) -> list[str]:
    return [each.name for each in op.inputs if each.bare is None]


def _example(op: Op) -> dict[str, Any]:
    """The op's example as nodes and attributes."""
    given = op.example
    fields = {
        a.name: a.read(given[a.name]) if a.name in given else a.default for a in op.attributes
    }
    for each in op.inputs:
        dtype = each.bare() if each.bare else FLOAT64
        fields[each.name] = Node(TensorSpec(dtype, np.shape(given[each.name])))
    return fields


def _marking_unread(op: Op, fields: Mapping[str, Any], results: list[Node]) -> list[Input]:
    needed = set(ancestry(results))
    return [replace(each, shape_only=fields[each.name] not in needed) for each in op.inputs]


def gradient_op(op: Op) -> Op:
    names = _varying(op)

    def bare(**fields: Any) -> DType:
        specs = {each.name: Node(fields[each.name]) for each in op.inputs}
        return _forward(op, fields | specs)[1].dtype

    def expand(out_grad: Node, **fields: Any) -> list[Node]:
        inputs, out = _forward(op, fields)
        for name in names:
            check_differentiable(inputs[name].spec, name)
        check_like(out.spec, "the forward result", out_grad.spec, "out_grad")
        if has_unknown_sizes([*inputs.values(), out_grad]):  # backward rules need every size
            return [full(inputs[name].spec, 0) for name in names]
        return gradients([(out, out_grad)], [inputs[name] for name in names])

    fields = _example(op)
    out = _forward(op, fields)[1]
    return Op(
        name=f"{op.name}_grad",
        summary=f"The gradient of {op.name}.",
        formula=", ".join(f"{name}_grad = out_grad ∂out/∂{name}" for name in names),
        dtypes=tuple(dtype for dtype in op.dtypes if dtype in DIFFERENTIABLE),
        example={**op.example, "out_grad": np.ones(out.shape).tolist()},
        inputs=(
            *_marking_unread(op, fields, expand(Node(out.spec), **fields)),
            replace(OUT_GRAD, bare=bare),
        ),
        attributes=op.attributes,
        outputs=tuple(f"{name}_grad" for name in names),
        expand=expand,
        derived_from=op,
    )


def jvp_op(op: Op) -> Op:
    names = _varying(op)

    def tangent_input(name: str) -> Input:
        return Input(
            f"{name}_tangent",
            f"The direction in which {name} moves.",
            required=len(names) == 1,
            bare=lambda **fields: fields[name].dtype,
        )

    def expand(**fields: Any) -> list[Node]:
        inputs, out = _forward(op, fields)
        moving = [name for name in names if f"{name}_tangent" in fields]
        if not moving:
            raise InvalidArgumentError(f"the jvp of {op.name} needs a tangent", "x_tangent")
        for name in moving:
            check_differentiable(inputs[name].spec, name)
            check_like(inputs[name].spec, name, fields[f"{name}_tangent"].spec, f"{name}_tangent")
        seeds = [(inputs[name], fields[f"{name}_tangent"]) for name in moving]
        if has_unknown_sizes([*inputs.values(), *(tangent for _, tangent in seeds)]):
            return [full(out.spec, 0)]
        return tangents(seeds, [out])

    fields = _example(op)
    fields |= {f"{name}_tangent": Node(fields[name].spec) for name in names}
    ones = {f"{name}_tangent": np.ones(fields[name].shape).tolist() for name in names}
    return Op(
        name=f"{op.name}_jvp",
        aliases=tuple(f"{alias}_jvp" for alias in op.aliases),
        summary=f"The directional derivative of {op.name}.",
        formula="out_tangent = " + " + ".join(f"∂out/∂{name} {name}_tangent" for name in names),
        dtypes=tuple(dtype for dtype in op.dtypes if dtype in DIFFERENTIABLE),
        example={**op.example, **ones},
        inputs=(*_marking_unread(op, fields, expand(**fields)), *map(tangent_input, names)),
        attributes=op.attributes,
        outputs=("out_tangent",),
        expand=expand,
        derived_from=op,
    )
