"""A product of 16-bit factors, as simpler kernels."""

from .kernels import Call, Map, copy_recipe
from .views import View


def _widening(x: View, room: View) -> Map:
    if not room.is_contiguous:
        x, room = x.swapped, room.swapped
    return Map(copy_recipe(x.dtype, room.dtype), (x,), (room,))


def in_float32_rooms(kernel: Call) -> tuple[Map, Map, Call]:
    """For a BLAS that has no such product: the casts, and the product of their results."""
    (x, y, *used), (*outputs, left, right) = kernel.inputs, kernel.outputs
    product = Call(_plain_name(kernel), (left, right, *used), tuple(outputs), "", kernel.options)
    return _widening(x, left), _widening(y, right), product


def as_stored(kernel: Call) -> Call:
    """For one that has: the plain product of the 16-bit factors, whose result is still float32."""
    out, *spare, _, _ = kernel.outputs
    outputs = out, *(room._replace(dtype=kernel.inputs[0].dtype) for room in spare)
    return kernel._replace(name=_plain_name(kernel), outputs=outputs)


def _plain_name(kernel: Call) -> str:
    return "masked_matmul" if len(kernel.inputs) == 3 else "matmul"
