"""Arithmetic, comparisons, casts and activations."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ._rules import Namespace, Tensor, is_integer, rule, widened

_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor Log Reciprocal
    Round Sign Sin Sinh Sqrt Tan Tanh"""
_ARITHMETIC = {name: name.lower() for name in _SAME_NAME.split()}
_ARITHMETIC |= {"Mul": "multiply", "Neg": "negative", "Sub": "subtract"}
_LOGIC = {
    **{name: f"logical_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    **{name: name.lower() for name in ("Equal", "Greater", "IsNaN", "Less", "Where")},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}


def _calling(function: str) -> Callable[..., Tensor]:
    return lambda xp, *inputs: getattr(xp, function)(*inputs)


for _name, _function in (_ARITHMETIC | _LOGIC).items():
    rule(_name, keeps_dtype=_name in _ARITHMETIC)(_calling(_function))

rule("Identity")(lambda xp, x: x)
rule("Max")(lambda xp, *inputs: functools.reduce(xp.maximum, inputs))
rule("Min")(lambda xp, *inputs: functools.reduce(xp.minimum, inputs))
rule("Sum")(lambda xp, *inputs: functools.reduce(xp.add, inputs))
rule("Mean")(lambda xp, *inputs: functools.reduce(xp.add, map(widened, inputs)) / len(inputs))


@rule("Mod")
def _mod(xp: Namespace, x: Tensor, y: Tensor, *, fmod: Literal[0, 1]) -> Tensor:
    if not fmod:
        return x % y
    if not is_integer(x):
        return xp.copysign(abs(x) % abs(y), x)
    rest = x % y  # which has the sign of y
    return xp.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


@rule("Div")
def _divide(xp: Namespace, x: Tensor, y: Tensor) -> Tensor:
    """Integers round toward zero."""
    return (x - _mod(xp, x, y, fmod=1)) // y if is_integer(x) else x / y


@rule("Pow")
def _power(xp: Namespace, x: Tensor, y: Tensor) -> Tensor:
    if is_integer(x) and is_integer(y):
        # A negative power is a fraction, which rounds toward zero, unless x is 1 or -1.
        power = x.astype(np.int64) ** abs(y).astype(np.int64)
        return xp.where((y < 0) & (abs(x) != 1), 0, power)
    return x**y if x.dtype == y.dtype else x.astype(np.float64) ** y.astype(np.float64)


@rule("Clip")
def _clip(xp: Namespace, x: Tensor, low: Tensor = None, high: Tensor = None) -> Tensor:
    x = x if low is None else xp.maximum(x, low)
    return x if high is None else xp.minimum(x, high)


@rule("IsInf", keeps_dtype=False)
def _is_inf(xp: Namespace, x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return xp.isinf(x) & xp.where(x < 0, bool(detect_negative), bool(detect_positive))


# `saturate` and `round_mode` apply only to 8-bit floats, which are refused.
@rule("Cast", keeps_dtype=False)
def _cast(
    xp: Namespace, x: Tensor, *, to: np.dtype[Any], saturate: int = 1, round_mode: str = ""
) -> Tensor:
    return x.astype(to, copy=False)


@rule("CastLike", keeps_dtype=False)
def _cast_like(
    xp: Namespace, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = ""
) -> Tensor:
    return x.astype(like.dtype, copy=False)


@rule("Dropout", most_results=2)
def _dropout(
    xp: Namespace, x: Tensor, ratio: Tensor = None, training: Literal[False] = False, seed: int = 0
) -> tuple[Tensor, Tensor]:
    return x, xp.ones(x.shape, dtype=xp.bool)


# At 0, each rectifier has the slope of its left side, as in PyTorch. A NaN stays one.
rule("Relu")(lambda xp, x: xp.where(x <= 0, 0, x))
rule("PRelu")(lambda xp, x, slope: xp.where(x <= 0, slope * x, x))
rule("LeakyRelu")(lambda xp, x, *, alpha: xp.where(x <= 0, alpha * x, x))
rule("ThresholdedRelu")(lambda xp, x, *, alpha: xp.where(x > alpha, x, 0))
rule("Elu")(lambda xp, x, *, alpha: xp.where(x <= 0, alpha * xp.expm1(x), x))
rule("Celu")(lambda xp, x, *, alpha: xp.where(x <= 0, alpha * xp.expm1(x / alpha), x))
rule("Selu")(lambda xp, x, *, alpha, gamma: gamma * xp.where(x <= 0, alpha * xp.expm1(x), x))
rule("Softsign")(lambda xp, x: x / (1 + abs(x)))
rule("HardSigmoid")(lambda xp, x, *, alpha, beta: xp.clip(alpha * widened(x) + beta, 0, 1))
rule("HardSwish")(lambda xp, x: x * xp.clip(widened(x) / 6 + 0.5, 0, 1))
rule("Erf", folds=False)(lambda xp, x: xp.special.erf(x))
rule("Sigmoid", folds=False)(lambda xp, x: xp.special.expit(x))
rule("Softplus", folds=False)(lambda xp, x: xp.special.softplus(x))
rule("Swish", folds=False)(lambda xp, x, *, alpha: x * xp.special.expit(alpha * widened(x)))
rule("Mish", folds=False)(lambda xp, x: x * xp.tanh(xp.special.softplus(widened(x))))


@rule("Gelu", folds=False)
def _gelu(xp: Namespace, x: Tensor, *, approximate: Literal["none", "tanh"]) -> Tensor:
    x = widened(x)
    if approximate == "none":
        return 0.5 * x * (1 + xp.special.erf(x * math.sqrt(0.5)))
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
