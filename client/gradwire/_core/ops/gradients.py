"""The ops that are named after another, and give its gradient or its jvp.

Most follow from that op's backward rules. The five main ops' gradients have kernels of their own.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..dtypes import FLOAT64, DType
from ..errors import InvalidArgumentError
from ..graph import Node, ancestry, apply, has_unknown_sizes, needed, parameter
from ..masks import Gradient, Rule, given
from ..primitives.elementwise.chain_rule import Mode, chained
from ..primitives.elementwise.families import elementwise
from ..record import Input, Op, Primitive, X
from ..tensors import TensorSpec
from ..transforms.autodiff import (
    DIFFERENTIABLE,
    check_differentiable,
    check_like,
    gradients,
    isolated,
    tangents,
)

CHECKED_OUT = Input(
    "out", "The forward result; only checked.", ("Out",), required=False, shape_only=True
)
_OUT_GRAD = Input("out_grad", "The gradient of the forward result.", ("Out@GRAD",))
_SUFFIXES = {"grad": "gradient", "jvp": "directional derivative"}


def _derived(op: Op, suffix: str, partners: Mapping[str, Any], **record: Any) -> Op:
    """`partners` are the gradients or the tangents that complete `op`'s example."""
    return Op(
        name=f"{op.name}_{suffix}",
        aliases=tuple(f"{alias}_{suffix}" for alias in op.aliases),
        summary=f"The {_SUFFIXES[suffix]} of {op.name}.",
        dtypes=tuple(dtype for dtype in op.dtypes if dtype in DIFFERENTIABLE),
        example={**op.example, **partners},
        attributes=op.attributes,
        derived_from=op,
        **record,
    )


def gradient(
    forward: Op, expand: Callable[..., Node], formula: str, out_grad: Any, *reads: Input
) -> None:
    """`forward`'s gradient, which `reads` these inputs. An out_grad of 0 means "not used".

    `out_grad` completes the forward op's example.
    """

    def result_of(fields: Mapping[str, Any]) -> tuple[TensorSpec, TensorSpec]:
        """The spec of x, or else of out, and that of the forward result."""
        field = "x" if "x" in fields else "out"
        if (like := fields.get(field)) is None:
            raise InvalidArgumentError(f"{forward.name}_grad needs out or x", "out")
        assert forward.infer is not None
        result = forward.infer(x=like, **{name: fields[name] for name in forward.defaults})
        check_differentiable(like, field)
        check_differentiable(result, "dtype")
        return like, result

    def list_dtype(**fields: Any) -> DType:
        return result_of(fields)[1].dtype if fields.keys() & {"x", "out"} else FLOAT64

    def infer(**fields: Any) -> TensorSpec:
        like, result = result_of(fields)
        partners = {name: fields[name] for name in ("out", "out_grad") if name in fields}
        for name, partner in partners.items():
            check_like(result, "the forward result", partner, name)
        lods = (each.lod for each in (like, *partners.values()) if each.lod)
        fitting = (lod for lod in lods if like.shape[:1] in ((lod[-1][-1],), (-1,)))
        return replace(like, lod=next(fitting, ()))

    inputs = tuple(replace(each, list_dtype=list_dtype) for each in (*reads, _OUT_GRAD))
    record = {"formula": formula, "inputs": inputs, "infer": infer, "expand": expand}
    _derived(forward, "grad", {"out_grad": out_grad}, outputs=("x_grad",), **record)


def elementwise_gradient(name: str, product: Primitive, **attributes: Any) -> None:
    """A primitive of x and out_grad with the value of `product`, from chain_rule.py, and its rules.

    It needs no mask, since an out_grad of 0 is its own.
    """

    def rule(by: str, h: Gradient, grad: Node) -> Gradient:
        g, fields = given(grad["out_grad"]), {"dtype": grad.dtype, "mode": Mode.REVERSE}
        same = chained(product, [grad["x"]], g, **fields, **attributes).value
        own: Rule = product.rules[by]
        return own(h, same)

    rules: dict[str, Rule] = {by: partial(rule, by) for by in ("x", "out_grad")}
    elementwise(name, inputs=(X, _OUT_GRAD), infer=lambda x, out_grad: x, rules=rules)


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

    @lru_cache(8)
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
    inputs = _marking_unread(op, fields, lambda: expand(parameter("out_grad", out.spec), **fields))
    return _derived(
        op,
        "grad",
        {"out_grad": np.ones(out.shape).tolist()},
        formula=", ".join(f"{name}_grad = out_grad ∂out/∂{name}" for name in names),
        inputs=(*inputs, replace(_OUT_GRAD, list_dtype=result_dtype)),
        outputs=tuple(f"{name}_grad" for name in names),
        expand=isolated(expand),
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
    return _derived(
        op,
        "jvp",
        ones,
        formula="out_tangent = " + " + ".join(f"∂out/∂{name} {name}_tangent" for name in names),
        inputs=(*_marking_unread(op, fields, lambda: expand(**fields)), *map(tangent_input, names)),
        outputs=("out_tangent",),
        expand=isolated(expand),
    )
