"""The parts of complex numbers, and functions of them."""

from dataclasses import replace

import numpy as np

from ...attributes import REQUIRED, Attribute, one_of
from ...dtypes import COMPLEX, FLOAT32, FLOAT64, DType
from ...graph import Node, Operand, apply, full
from ...record import Input, Op, Primitive, X, Y, no_gradient
from ...shapes import broadcast_shapes, check_dtype, promote
from ...tensors import TensorSpec
from ..masking import positionwise
from .chain_rule import slope
from .families import NUMBERS, PAIR, conjugate, elementwise, private_map

FUNCTIONS = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt"),
    *(f"{a}{name}{h}" for a in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")),
)


def real(x: Node) -> Node:
    return x.astype(np.finfo(x.dtype).dtype) if x.dtype in COMPLEX else x


def imag(x: Node) -> Node:
    return apply("_imag", x) if x.dtype in COMPLEX else full(x, 0)


def joined(x: Node, y: Node) -> Node:
    dtype = promote(x.spec, y.spec)
    check_dtype("complex", dtype, (FLOAT32, FLOAT64))
    return apply("_complex", x.astype(dtype), y.astype(dtype), dtype=COMPLEX[dtype == FLOAT64])


elementwise(
    name="_imag",
    infer=lambda x: replace(x, dtype=np.finfo(x.dtype).dtype),
    rules={"x": positionwise(lambda g, _: joined(full(g, 0), g))},
)
private_map("_complex", "x", "y").rules.update(
    x=positionwise(lambda g, _: real(g)), y=positionwise(lambda g, _: imag(g))
)

for _name, _summary, _expand in (
    ("real", "The real part.", real),
    ("imag", "The imaginary part.", imag),
    ("conj", "The complex conjugate.", conjugate),
):
    Op(
        name=_name,
        group="complex numbers",
        summary=_summary,
        formula=f"out = {_name}(x)",
        dtypes=NUMBERS,
        example={"x": [1.0, 2.0]},
        expand=_expand,
    )
Op(
    name="complex",
    group="complex numbers",
    summary="A complex number from its parts.",
    formula="out = x + iy",
    dtypes=(FLOAT32, FLOAT64),
    example=PAIR,
    inputs=(X, Y),
    expand=joined,
)


def _complex_list(**_: object) -> DType:
    return COMPLEX[1]


def _define(name: str, summary: str, formula: str, *inputs: Input, **record: object) -> Primitive:
    """An op whose result is complex. It has no gradient until it is given rules."""

    def infer(x: TensorSpec, y: TensorSpec | None = None, **_: object) -> TensorSpec:
        check_dtype(name, dtype := promote(x, y or x), COMPLEX)
        return TensorSpec(dtype, broadcast_shapes(x.shape, (y or x).shape))

    return elementwise(
        name=name,
        group="complex numbers",
        summary=summary,
        formula=formula,
        dtypes=COMPLEX,
        inputs=tuple(replace(each, list_dtype=_complex_list) for each in inputs),
        infer=infer,
        rules={each.name: no_gradient for each in inputs},
        **record,  # type: ignore[arg-type]
    )


_define(
    "complex_function",
    "An elementary function of a complex number, on its principal branch.",
    "out = function(x)",
    X,
    attributes=(Attribute("function", one_of(*FUNCTIONS), REQUIRED, "Which to apply."),),
    example={"x": [-1.0, 4.0], "function": "sqrt"},
)


def _quotient(x: Operand, y: Node) -> Node:
    return apply("complex_divide", x, y.astype(COMPLEX[1]))


_define(
    "complex_divide", "The quotient of complex numbers.", "out = x / y", X, Y, example=PAIR
).rules.update(
    x=slope(lambda y: _quotient(1, y), "y"),
    y=slope(lambda x, y: -_quotient(_quotient(x, y), y), "x", "y", by="y"),
)
_define("complex_pow", "The principal power.", "out = x^y", X, Y, example=PAIR)
