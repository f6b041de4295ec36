"""The structs of kernels/prelude.cuh, as their members.

A kernel takes one struct of 64-bit members: the addresses of its views, those of its scratch
arrays, the layout, and the stage if it has one. Only the addresses change from call to call.
"""

from collections.abc import Sequence

from ...ir.views import Axis, View
from .driver import LOAD_BYTES


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def log2_up(number: int) -> int:
    return (number - 1).bit_length()


def divisor_struct(value: int) -> tuple[int, int, int]:
    """The reciprocal is rounded up to 64 bits, so quotients are exact for dividends below 2^63."""
    shift = log2_up(value)
    return value, divide_up(1 << (63 + shift), value) - (1 << 64), shift


def rank_class(rank: int) -> int:
    """The MAX_RANK of the code that serves this rank."""
    return max(1 << log2_up(rank), 4)


def axes_struct(axes: Sequence[Axis], max_rank: int) -> list[int]:
    rows = [word for size, strides in axes for word in (*divisor_struct(size), *strides)]
    return [len(axes), *rows] + [0] * (len(rows) // len(axes) * (max_rank - len(axes)))


def is_aligned(view: View, pack: int) -> bool:
    """Whether a pack of that many elements can start at the view's first."""
    return view.offset % min(pack * view.dtype.itemsize, LOAD_BYTES) == 0
