"""How a concatenation, a padding, a roll or an assignment to a slice is done.

Either each piece is *written* to its place, by a copy into which its computation may fuse. Or one
Map *reads* whichever piece covers each place. That fuses into what uses the result, which is then
never stored.
"""

from gradwire._core import Part

from ..formulas import indexing
from ..formulas.elements import ADDRESS
from ..ir.kernels import Map, Recipe, Reduce
from ..ir.views import CONSTANTS, View
from .instructions import Join, Lowered
from .job import Job
from .lowering.builder import Builder

_MOST_PIECES = 4
_TINY, _MOST_TINY_PIECES = 64, 16  # the elements of a result that is always read, and its pieces


def _write(builder: Builder, join: Join) -> None:
    (out,), rest = join.outputs, join.inputs[len(join.parts) :]
    for background in rest:
        builder.defensive_copy(background, out)
    for piece, part in zip(join.inputs, join.parts, strict=False):
        builder.map(None, [piece], out.part(part))


def _reading(piece: View, part: Part, shape: tuple[int, ...]) -> tuple[list[View], int, bool]:
    """The inputs that `indexing.join` takes for a piece, and how it is to take them."""
    bounded = {axis: places for axis, places in enumerate(part) if places is not None}
    strides = tuple(stride * (n > 1) for n, stride in zip(piece.shape, piece.strides, strict=True))
    skip = -sum(places.start * strides[axis] for axis, places in bounded.items())
    by_address, source = any(strides[axis] for axis in bounded), piece.strided(shape, strides, skip)
    inputs = [source.addresses if by_address else source]
    for axis, places in bounded.items():
        along = tuple(int(k == axis) for k in range(len(shape)))
        inputs += View.immediate(-places.start).strided(shape, along), View.immediate(len(places))
    return inputs, len(bounded), by_address


def _read(builder: Builder, join: Join) -> None:
    (out,), count = join.outputs, len(join.parts)
    pieces = sorted(zip(join.inputs, join.parts, strict=False), key=lambda each: -each[0].size)
    pieces += ((background, ()) for background in join.inputs[count:])
    found = [_reading(piece, part, out.shape) for piece, part in pieces]
    recipe = Recipe(indexing.join, (out.dtype, tuple(each[1:] for each in found)))
    inputs = tuple(view.broadcast(out.shape) for views, *_ in found for view in views)
    builder.add(Map(recipe, inputs, (out,)))


def _needs_memory(lowered: Lowered) -> set[int]:
    """The buffers that have to be stored, whatever fuses."""
    found = {view.buffer for view in lowered.results}
    for kernel, *_ in lowered.instructions:
        fuses = isinstance(kernel, Map | Reduce)
        found.update(view.buffer for view in kernel.inputs if not fuses or view.dtype is ADDRESS)
    return found


def _is_better_read(join: Join, stored: set[int]) -> bool:
    (out,), count = join.outputs, len(join.parts)
    if any(places.step != 1 for part in join.parts for places in part if places is not None):
        return False
    if out.size <= _TINY:
        return count <= _MOST_TINY_PIECES
    is_assignment = any(view.buffer != CONSTANTS for view in join.inputs[count:])
    return count <= _MOST_PIECES and out.buffer not in stored and not is_assignment


def expand_joins(lowered: Lowered, job: Job) -> Lowered:
    builder, stored = Builder.continuing(lowered), _needs_memory(lowered)
    for instruction in lowered.with_bodies(lambda body: expand_joins(body, job)).instructions:
        builder.op = instruction.op
        if not isinstance(join := instruction.kernel, Join):
            builder.instructions.append(instruction)
        elif job.budget and _is_better_read(join, stored):
            _read(builder, join)
        else:
            _write(builder, join)
    return lowered._replace(instructions=builder.instructions)
