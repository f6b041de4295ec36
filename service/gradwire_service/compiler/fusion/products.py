"""Products that are better fused than left to the backend's routine: narrow or tiny ones."""

from collections.abc import Container

from gradwire._core import TensorSpec

from ...formulas import FORMULAS, reductions
from ...ir.kernels import Call, Recipe, Reduce
from ...ir.products import split_masked_product
from ..instructions import Instruction, Lowered
from ..job import Job
from ..lowering.builder import Builder

MOST_INSTRUCTIONS = 20_000  # that are fused, since the search itself would take too long for more
_NARROW, _TINY, _WIDE = 4, 1 << 15, 256


def _is_better_fused(kernel: Call, arguments: Container[int]) -> bool:
    """A wide factor that is in memory anyway, such as a weight, is read faster by that routine."""
    if kernel.name not in ("matmul", "masked_matmul"):
        return False
    if any(x.buffer in arguments and min(x.shape[-2:]) >= _WIDE for x in kernel.inputs[:2]):
        return False
    out, inner = kernel.outputs[0], kernel.inputs[0].shape[-1]
    return min(*out.shape[-2:], inner) <= _NARROW or out.size * inner <= _TINY


def _expand(builder: Builder, instruction: Instruction, arguments: Container[int]) -> None:
    """Add the instruction, or for such a product, a Map of its terms and a Reduce of those."""
    kernel = instruction.kernel
    if not (isinstance(kernel, Call) and _is_better_fused(kernel, arguments)):
        builder.instructions.append(instruction)
        return
    builder.op = instruction.op
    if kernel.name == "masked_matmul":
        cleaning, kernel = split_masked_product(kernel)
        builder.add(cleaning)
    (x, y), (out,) = kernel.inputs, kernel.outputs
    (*batch, rows, columns), inner = out.shape, x.shape[-1]
    left = x.strided((*x.shape, 1), (*x.strides, 0))
    right = y.strided((*y.shape[:-2], 1, inner, columns), (*y.strides[:-2], 0, *y.strides[-2:]))
    terms = builder.new(TensorSpec(out.dtype, (*batch, rows, inner, columns)))
    builder.map(FORMULAS["multiply"], [left, right], terms)
    total = Recipe(reductions.total_of_products(out.dtype, inner), (out.dtype,) * 2)
    builder.add(Reduce(total, (terms,), (out,), (len(batch) + 1,)))


def expand_products(lowered: Lowered, job: Job) -> Lowered:
    if not job.budget or len(lowered.instructions) > MOST_INSTRUCTIONS:
        return lowered
    builder = Builder.continuing(lowered)
    for instruction in lowered.with_bodies(lambda body: expand_products(body, job)).instructions:
        _expand(builder, instruction, lowered.arguments)
    return lowered._replace(instructions=builder.instructions)
