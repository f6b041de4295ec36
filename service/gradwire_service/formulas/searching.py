"""A binary search of a sorted vector, as the function of a Map. NaN is larger than any number."""

from collections.abc import Callable

from gradwire._core import INT64, DType

from .elements import Words, decode, word_layout
from .symbolic import Value, constant, load, where


def _is_less(x: Value, y: Value) -> Value:
    return ~(y <= x) & x.equals(x) if x.dtype.kind == "f" else x < y


def bisection(dtype: DType, side: str, steps: int) -> Callable[..., tuple[Words]]:
    """From a value, and the vector's address and length, which is at most 2^steps."""
    word, shift = word_layout(dtype)[0], dtype.itemsize.bit_length() - 1

    def apply(element: Words, start: Words, length: Words) -> tuple[Words]:
        (value,), (address,), (left,) = decode(dtype, element), start, length

        def goes_after(address: Value) -> Value:
            (met,) = decode(dtype, (load(word, address, constant(True, bool)),))
            return _is_less(met, value) if side == "left" else ~_is_less(value, met)

        for _ in range(steps):
            half = left >> 1
            trial = address + (half << shift)
            address, left = where(goes_after(trial), trial, address), left - half
        return ((((address - start[0]) >> shift) + goes_after(address).astype(INT64),),)

    return apply
