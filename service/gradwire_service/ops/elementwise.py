"""The constructor of ops that apply one formula to each element."""

from dataclasses import replace
from typing import Any

from ..formulas.elements import Formula
from .record import Op
from .rules import REALS, floating


def unary(name: str, function: Formula, *, summary: str, formula: str, example: Any) -> Op:
    return Op(
        name=name,
        summary=summary,
        formula=formula,
        dtypes=REALS,
        infer=lambda x: replace(x, dtype=floating(name, x)),
        kernel=lambda backend, result, x: backend.map(function, [x], result),
        example={"x": example},
        in_place=True,
    )
