"""Conversion between stored elements and the numbers that formulas compute with.

A stored element is a tuple of words: two for a complex number, else one. 16-bit floats are stored
as uint16 and can be converted with integer arithmetic, which every device has. A bool is a uint8.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gradwire._core import BFLOAT16, BOOL, FLOAT16, FLOAT32, DType

from .polynomials import Precision
from .symbolic import Value, at_least, at_most, constant, fma, half_conversion, where

F = TypeVar("F", bound=Callable[..., Any])
Words: TypeAlias = tuple[Value, ...]
# The dtype of a view whose elements are not read: each is its own address, as one int64 word.
ADDRESS: DType = np.dtype("V1")
NARROW_FLOATS = FLOAT16, BFLOAT16, FLOAT32
# Called with a Precision, then each input in float32 or in the widest type of the result's kind.
Formula: TypeAlias = Callable[..., "Value | Complex"]
# By the name of the elementwise op. If it has attributes other than `dtype`, its entry is a
# function from those to its formula.
FORMULAS: dict[str, Callable[..., Any]] = {}
# The formulas that take float32 values for a narrow result, and so fill a vector's whole width.
_IN_FLOAT32: set[Callable[..., Any]] = set()
# Those that only compare or choose, and so take each input in its own dtype.
_UNWIDENED: set[Callable[..., Any]] = set()


def formula_of(op: str, *, in_float32: bool = False, widens: bool = True) -> Callable[[F], F]:
    """`in_float32` says that the formula keeps its bound when it is given float32 values too.

    Both options hold as well for any formula that wraps this one.
    """

    def enter(formula: F) -> F:
        FORMULAS[op] = formula
        if in_float32:
            _IN_FLOAT32.add(inspect.unwrap(formula))
        if not widens:
            _UNWIDENED.add(inspect.unwrap(formula))
        return formula

    return enter


def with_attributes(function: Formula) -> Callable[..., Formula]:
    """For a function whose first parameters are an op's attributes: its formula, given those."""

    @functools.cache
    @functools.wraps(function)
    def formula_for(*attributes: Any) -> Formula:
        return functools.update_wrapper(functools.partial(function, *attributes), function)

    return formula_for


def word_layout(dtype: DType) -> tuple[DType, int]:
    """The dtype of an element's words, and how many it has."""
    if dtype.kind == "c":
        return np.dtype(f"f{dtype.itemsize // 2}"), 2
    if dtype == BOOL:
        return np.dtype(np.uint8), 1
    if dtype == ADDRESS:
        return np.dtype(np.int64), 1
    if dtype.shape:  # a kernel's own record of float64 words
        return dtype.base, dtype.shape[0]
    return np.dtype(np.uint16) if dtype in (FLOAT16, BFLOAT16) else dtype, 1


def _widen_half(word: Value) -> Value:
    bits = word.astype(np.uint32)
    shifted = (bits & 0x7FFF) << 13
    scaled = (shifted.view(np.float32) * 2.0**112).view(np.uint32)
    magnitude = where(shifted.view(np.int32) < 0x7C00 << 13, scaled, shifted | 0x7F800000)
    return half_conversion(word, (magnitude | ((bits & 0x8000) << 16)).view(np.float32))


def _round_to_odd(x: Value) -> Value:
    """A float32 that rounds to 16 bits just as `x` does: 13 bits, the last set if any more were."""
    if x.dtype == FLOAT32:
        return x
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:  # float64 would round it to even first
        sticky = (x - (x & 0x7FF)) | (((x & 0x7FF) + 0x7FF) & 0x800)
        x = where(abs(x.astype(np.float64)) < 2.0**53, x, sticky)
    bits, dropped = x.astype(np.float64).view(np.uint64), (1 << 40) - 1
    odd = (bits | ((bits & dropped) + dropped)) & (2**64 - 1 - dropped)
    return odd.view(np.float64).astype(np.float32)


def _round_to_half(x: Value) -> Value:
    size = at_most(abs(x), 2.0**16)
    binade = at_least(size, 2.0**-14).view(np.uint32) & 0x7F800000
    # The last bit of `anchor` is worth one step of a float16, so adding it rounds to even.
    anchor = binade + (13 << 23)
    steps = (size + anchor.view(np.float32)).view(np.uint32) - anchor
    bits = where(x.equals(x), steps + ((binade - ((127 - 14) << 23)) >> 13), 0x7FFF)
    return half_conversion(x, (bits | ((x.view(np.uint32) >> 16) & 0x8000)).astype(np.uint16))


def _round_to_bfloat(x: Value) -> Value:
    bits = x.view(np.uint32)
    rounded = bits + 0x7FFF + ((bits >> 16) & 1)
    return (where(x.equals(x), rounded, bits | 0x400000) >> 16).astype(np.uint16)


def decode(dtype: DType, words: Words) -> Words:
    """The element's exact value: (real,) or (real, imaginary)."""
    if dtype == FLOAT16:
        return (_widen_half(words[0]),)
    if dtype == BFLOAT16:
        return ((words[0].astype(np.uint32) << 16).view(np.float32),)
    if dtype == BOOL:  # a caller's bytes may be other than 0 and 1
        return encode(BOOL, words)
    return words


def encode(dtype: DType, number: Words) -> Words:
    """The nearest element. A real dtype takes the real part, and bool is whether it is not 0."""
    if dtype == BOOL:
        return (where(is_zero(_number(number)), constant(0, np.uint8), 1),)
    if dtype in (FLOAT16, BFLOAT16):
        narrow = _round_to_half if dtype == FLOAT16 else _round_to_bfloat
        return (narrow(_round_to_odd(number[0])),)
    word, count = word_layout(dtype)
    return tuple(part.astype(word) for part in (*number, constant(0))[:count])


def convert(source: DType, target: DType, words: Words) -> Words:
    return words if source == target else encode(target, decode(source, words))


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: "Complex") -> "Complex":
        real = fma(self.real, other.real, -(self.imag * other.imag))
        return Complex(real, fma(self.real, other.imag, self.imag * other.real))

    def __neg__(self) -> "Complex":
        return Complex(-self.real, -self.imag)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    @property
    def words(self) -> Words:
        return self.real, self.imag


Number = TypeVar("Number", Value, Complex)


def _number(words: Words) -> Any:
    return Complex(*words) if len(words) > 1 else words[0]


def _words(number: Value | Complex) -> Words:
    return number.words if isinstance(number, Complex) else (number,)


def by_parts(function: Callable[..., Value], *numbers: Number) -> Number:
    """Applies a real function to the numbers' real parts and, if they have them, to the others."""
    found: Number = _number(tuple(map(function, *map(_words, numbers))))
    return found


def every_part(test: Callable[..., Value], *numbers: Number) -> Value:
    return functools.reduce(Value.__and__, map(test, *map(_words, numbers)))


def is_zero(number: Number) -> Value:
    return every_part(lambda part: part.equals(0), number)


def _widest(number: Words, out: DType) -> Value | Complex:
    if out.kind == "c":
        return Complex(*encode(np.dtype(np.complex128), number))
    return number[0].astype(f"{out.kind}8" if out.kind in "iu" else np.float64)


def elementwise(
    formula: Formula | None, inputs: tuple[DType, ...], out: DType
) -> Callable[..., tuple[Words]]:
    """`formula` as the function of a Map with one output. None is a plain cast."""
    # float32 has over twice a 16-bit float's digits, so rounding arithmetic twice changes nothing.
    fitting = {BOOL, *(NARROW_FLOATS if out == FLOAT32 else [out])}
    entered = formula and inspect.unwrap(formula)
    single = entered in _IN_FLOAT32 and out in NARROW_FLOATS and fitting.issuperset(inputs)
    read = _number if single or entered in _UNWIDENED else functools.partial(_widest, out=out)

    def apply(*elements: Words) -> tuple[Words]:
        if formula is None:
            return (convert(inputs[0], out, elements[0]),)
        numbers = map(read, map(decode, inputs, elements))
        return (encode(out, _words(formula(Precision.of(out), *numbers))),)

    return apply
