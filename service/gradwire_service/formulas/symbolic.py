"""Symbolic scalars. Calling a formula on them records the expression that a backend compiles.

All arithmetic but `library` is in correctly rounded IEEE or wrapping integer instructions, which
backends neither fuse nor reorder. So a formula's value does not depend on its lane. Devices may
still differ in the bits of a NaN, and in the order in which a reduction or a scan takes its terms.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gradwire._core import BOOL, DType, postorder

Operand: TypeAlias = "Value | float"

_CONDITIONS: dict[str, Callable[[Any, Any], Any]] = {
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda x, _: not x,
}


def _operator(op: str, *, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return _apply(op, other, self) if swap else _apply(op, self, other)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A node of an expression. Python numbers take the dtype of the value that they meet."""

    op: str
    dtype: DType
    args: tuple[Value, ...] = ()
    literal: Any = None

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    # Of integers, only unsigned ones may be divided.
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    equals = _operator("eq")

    def __neg__(self) -> Value:
        return _apply("neg", self) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Value:
        if self.op == "constant":
            return constant(abs(self.literal), self.dtype)
        return _apply("abs", self)

    def __invert__(self) -> Value:
        return _apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use where() or rarely()")

    def astype(self, dtype: DTypeLike) -> Value:
        """Convert the number. Floats truncate and saturate into integers, and NaN becomes 0."""
        if self.dtype == dtype:
            return self
        if self.op == "constant" and self.dtype.kind == "f" and dtype == np.float64:
            return constant(self.literal)
        return Value("convert", np.dtype(dtype), (self,))

    def view(self, dtype: DTypeLike) -> Value:
        """Reinterpret the bits."""
        return Value("view", np.dtype(dtype), (self,))


def constant(number: float, dtype: DTypeLike = np.float64) -> Value:
    return Value("constant", np.dtype(dtype), literal=np.array(number, dtype).item())


def _unify(*operands: Operand) -> tuple[Value, ...]:
    dtypes = {each.dtype for each in operands if isinstance(each, Value)} or {np.dtype(np.float64)}
    if len(dtypes) > 1:
        raise TypeError(f"a formula mixes {dtypes}; convert with astype()")
    (dtype,) = dtypes
    return tuple(each if isinstance(each, Value) else constant(each, dtype) for each in operands)


def _folded(op: str, args: tuple[Value, ...]) -> Value | None:
    """A simpler value with the same bits, where constants settle a condition or a product."""
    first, last = args[0], args[-1]
    if op in _CONDITIONS and first.op == last.op == "constant":
        return constant(
            _CONDITIONS[op](first.literal, last.literal),
            first.dtype if op in ("and", "or") else BOOL,
        )
    if op == "eq" and first.op == "where" and last.op == "constant":  # a stored bool is tested
        condition, yes, no = first.args
        if yes.op == no.op == "constant" and (yes.literal == last.literal) != (
            no.literal == last.literal
        ):
            return condition if yes.literal == last.literal else ~condition
    if op == "mul" and last.op == "constant" and last.literal == 1:
        return first
    return None


def _apply(op: str, *operands: Operand) -> Value:
    args = _unify(*operands)
    folded = _folded(op, args) if args[-1].op == "constant" else None
    dtype = BOOL if op in ("lt", "le", "eq") else args[0].dtype
    return Value(op, dtype, args) if folded is None else folded


def _choice(op: str, condition: Value, yes: Value, no: Value) -> Value:
    if condition.op == "constant":
        return yes if condition.literal else no
    return Value(op, yes.dtype, (condition, yes, no))


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    return _choice("where", condition, *_unify(yes, no))


def rarely(condition: Value, rare: Value, usual: Value) -> Value:
    """Like `where`, but `rare` is computed only when some lane needs it."""
    return _choice("rarely", condition, *_unify(rare, usual))


def rarely_wide(
    condition: Value, rare: Callable[..., Value], inputs: Iterable[Value], usual: Value
) -> Value:
    """`rarely`, where the rare value is a function of the inputs as float64."""
    found = rare(*(each.astype(np.float64) for each in inputs))
    return rarely(condition, found.astype(usual.dtype), usual)


def early(x: Value) -> Value:
    """`x`, marked as a good place to cut a long formula: few other values are alive there."""
    return Value("early", x.dtype, (x,))


def half_conversion(x: Value, portable: Value) -> Value:
    """`x` from float32 to the bits of a float16, or back. `portable` needs no hardware for it."""
    return Value("half", portable.dtype, (x, portable))


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return _apply("fma", a, b, c)


def sqrt(x: Value) -> Value:
    return _apply("sqrt", x)


def rint(x: Value) -> Value:
    return _apply("rint", x)


def copysign(magnitude: Operand, sign: Value) -> Value:
    return _apply("copysign", magnitude, sign)


def library(name: str, *args: Value) -> Value:
    """A float64 function of the C library. It is not vectorised, and its last bit may vary."""
    return Value("library", args[0].dtype, args, name)


def load(dtype: DType, address: Value, mask: Value) -> Value:
    """The word at an address. Where `mask` is false nothing is read, and the value is 0."""
    return Value("load", dtype, (address, mask))


def store(word: Value, address: Value) -> Value:
    """`address`, once `word` has been written there."""
    return Value("store", address.dtype, (address, word))


def checked(x: Value, fails: Value, record: Value, check: Value, index: Value) -> Value:
    """`x`. Where `fails`, the check's number and the index are written to a clear fault record."""
    return Value("checked", x.dtype, (x, fails, record, check, index))


def at_least(x: Value, floor: Operand) -> Value:
    """The larger of the two; `x` if either is NaN."""
    return where(x < floor, floor, x)


def at_most(x: Value, ceiling: Operand) -> Value:
    """The smaller of the two; `x` if either is NaN."""
    return where(x > ceiling, ceiling, x)


def leaves(tree: Any) -> Iterator[Value]:
    """The values in nested tuples, in order."""
    if isinstance(tree, Value):
        yield tree
    else:
        for branch in tree:
            yield from leaves(branch)


def ancestry(
    results: Iterable[Value],
    args: Callable[[Value], Iterable[Value]] = lambda node: node.args,
    known: Container[Value] = (),
) -> list[Value]:
    """`results` and all that they are made from, each after its arguments."""
    return postorder(results, args, known)
