"""Products of 16-bit floats take their factors as they are stored, which tensor cores can read.

A graph widens such factors to float32. Here the widening becomes a part of the product.
"""

from collections import Counter
from functools import cache

from gradwire._core import BFLOAT16, FLOAT16, FLOAT32

from ..ir.kernels import Call, Map, copy_recipe
from ..ir.views import View
from .instructions import Instruction, Lowered
from .job import Job
from .lowering.builder import Builder

_MOST_COPIES = 4  # that may lie between a factor and its 16-bit values


def _sources(lowered: Lowered) -> dict[int, View]:
    """For each float32 buffer that is only ever a copy or a cast: the view, which then stays."""
    found: dict[int, View] = {}
    later: set[int] = set()  # the buffers that are written from here on
    writers = Counter(x.buffer for each in lowered.instructions for x in each.kernel.outputs)
    for kernel, *_ in reversed(lowered.instructions):
        later.update(x.buffer for x in kernel.outputs)
        if isinstance(kernel, Map) and len(kernel.inputs) == 1:
            x, out = kernel.inputs[0], kernel.outputs[0]
            is_whole = out.is_contiguous and out.nbytes == lowered.sizes[out.buffer]
            is_copy = is_whole and kernel.recipe == copy_recipe(x.dtype, FLOAT32)
            is_own = writers[out.buffer] == 1 and out.buffer not in lowered.arguments
            if is_copy and is_own and x.buffer not in later:
                found[out.buffer] = x
    return found


def _chain(view: View, sources: dict[int, View]) -> tuple[View, ...]:
    """The view, what its buffer is a copy of, and so on."""
    chain = [view]
    while view.dtype == FLOAT32 and view.buffer in sources and len(chain) <= _MOST_COPIES:
        chain.append(view := sources[view.buffer])
    return tuple(chain)


def _like(builder: Builder, x: View, view: View) -> View:
    """What `view` would show if its buffer were x."""
    if view.size == x.size and view.is_contiguous:
        return builder.reshape(x, view.shape)
    if view.size == x.size and len(view.shape) > 1 and view.swapped.is_contiguous:
        return builder.reshape(x, view.swapped.shape).swapped
    return builder.contiguous(x).strided(view.shape, view.strides, view.offset // FLOAT32.itemsize)


def _for_blas(builder: Builder, x: View) -> View:
    return x if x.swapped.is_contiguous else builder.contiguous(x)


def _room(builder: Builder, factor: View) -> View:
    """In the order that the factor has, so that BLAS adds the terms as it would have."""
    is_by_rows = factor.is_contiguous or factor.strides[-1] == 1
    return builder.new(factor) if is_by_rows else builder.new(factor.swapped).swapped


def _without_unread(lowered: Lowered, buffers: set[int]) -> Lowered:
    """Drops the instructions that write one of those buffers, if nothing reads it."""
    kept: list[Instruction] = []
    unread = buffers - {x.buffer for x in lowered.results}
    for each in reversed(lowered.instructions):
        if unread.isdisjoint(x.buffer for x in each.kernel.outputs):
            kept.append(each)
            unread.difference_update(x.buffer for x in each.kernel.inputs)
    return lowered._replace(instructions=kept[::-1])


def narrow_products(lowered: Lowered, job: Job) -> Lowered:
    lowered = lowered.with_bodies(lambda body: narrow_products(body, job))
    sources, builder = _sources(lowered), Builder.continuing(lowered)
    bypassed: set[int] = set()

    @cache
    def narrow(view: View, *origins: View) -> View:
        if not origins:
            return view
        bypassed.add(view.buffer)
        return _like(builder, narrow(*origins), view)

    for instruction in lowered.instructions:
        kernel, builder.op = instruction.kernel, instruction.op
        if isinstance(kernel, Call) and kernel.name in ("matmul", "masked_matmul"):
            x, y = (_chain(factor, sources) for factor in kernel.inputs[:2])
            if x[-1].dtype == y[-1].dtype and x[-1].dtype in (FLOAT16, BFLOAT16):
                factors = (_for_blas(builder, narrow(*chain)) for chain in (x, y))
                rooms = (_room(builder, chain[0]) for chain in (x, y))
                inputs, outputs = (*factors, *kernel.inputs[2:]), (*kernel.outputs, *rooms)
                kernel = kernel._replace(name="narrow_matmul", inputs=inputs, outputs=outputs)
        builder.instructions.append(instruction._replace(kernel=kernel))
    return _without_unread(lowered._replace(instructions=builder.instructions), bypassed)
