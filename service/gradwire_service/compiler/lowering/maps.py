"""Elementwise ops. Each is one Map of the formula that has the op's name."""

from typing import Any

from gradwire._core import Mode, Op, TensorSpec

from ...formulas import FORMULAS
from ...formulas.chain_rule import in_mode
from ...formulas.elements import NARROW_FLOATS
from ...formulas.powers import BY_PRODUCTS, has_few_factors
from ...ir.views import View
from .builder import Builder


def lower_elementwise(op: Op, builder: Builder, result: TensorSpec, **fields: Any) -> View:
    has_mask, mode = "used" in fields, fields.pop("mode", None)
    formula = FORMULAS[op.name]
    if op.name in BY_PRODUCTS and has_few_factors(exponent := builder.value_of(fields["y"])):
        formula = BY_PRODUCTS[op.name]
        del fields["y"]
        fields["exponent"] = float(exponent)
    inputs = [fields.pop(each.name) for each in op.inputs if each.name in fields]
    fields = {name: each for name, each in fields.items() if name not in ("dtype", "of_products")}
    if result.dtype in NARROW_FLOATS:  # so that arithmetic can stay in float32
        inputs = [builder.cast_constant(x, result.dtype, exactly=True) or x for x in inputs]
    # Along an axis on which every input repeats, the result is computed once.
    inputs = [x.broadcast(result.shape).distinct for x in inputs]
    shape = tuple(map(max, zip(*(x.shape for x in inputs), strict=True)))
    out = builder.new(TensorSpec(result.dtype, shape))
    formula = formula(*fields.values()) if fields else formula
    if mode:  # it is a step of the chain rule
        formula = in_mode(formula, mode is Mode.REVERSE, has_mask)
    return builder.map(formula, inputs, out).broadcast(result.shape)
