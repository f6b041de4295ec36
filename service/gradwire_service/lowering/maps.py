"""Elementwise ops. Each is one Map of the formula that has the op's name."""

from typing import Any

from gradwire._core import Op, TensorSpec

from ..formulas import FORMULAS, erfinv
from .builder import Builder, lowers
from .views import View


def lower_elementwise(op: Op, builder: Builder, result: TensorSpec, **fields: Any) -> View:
    formula, inputs = FORMULAS[op.name], [fields.pop(each.name) for each in op.inputs]
    fields.pop("dtype", None)
    return builder.map(
        formula(*fields.values()) if fields else formula, inputs, builder.new(result)
    )


@lowers("erfinv_grad")
def _erfinv_grad(builder: Builder, result: TensorSpec, out_grad: View, **given: View) -> View:
    if "out" in given:
        return builder.map(
            erfinv.erfinv_grad_from_out, [given["out"], out_grad], builder.new(result)
        )
    return builder.map(erfinv.erfinv_grad_from_x, [given["x"], out_grad], builder.new(result))
