"""Unrolling: work on tiny arrays as one formula, with a step for each element.

Slices, joins and transposes then cost nothing, and values stay in registers. A loop's whole body is
unrolled if that is quicker, and otherwise each tiny factorisation by itself. The result is a Fused
kernel of one stage, whose rows are the members of a batch.
"""

import contextlib
import math

from ...ir.kernels import Call, Map
from ..fusion.worth import UNKNOWN_STEPS
from ..instructions import Instruction, Lowered, LoweredLoop
from ..job import Budget, Job
from ..lowering.builder import Builder
from .maps import FACTORISATIONS, as_maps
from .rows import CannotUnroll, Unrolled, size_of, unrolled

_LANES = 4  # of a vector, in estimates
# The library takes as long for a tiny matrix as a kernel for this many elements, and as long for a
# call as for this many matrices.
_MATRIX_WORK, _CALL_MATRICES = 64, 200
_COFACTORS_COST = 16  # in other factorisations, since they take many calls of the library
_FIRST_CODE, _MOST_RUNS = 250, 1 << 32  # the first is what the least work that fuses repays
# In instructions: the most code for a loop's body, which keeps compiling as quick as fusing is, and
# what a fused body spends besides its formulas. Each has a further part for each Map.
_BODY_CODE, _MAP_CODE = 600, 40
_BODY_WORK, _MAP_WORK = 64, 16


def _vectors(size: int) -> int:
    return -(-size // _LANES)


def _whole_body(builder: Builder, body: Lowered, most: int, constants: bytes) -> Unrolled | None:
    """The rows are the largest result's elements, or else its first axis, or there is one row."""
    maps: list[Map] = []
    for kernel, *_ in body.instructions:
        if (found := as_maps(builder, kernel)) is None or len(maps) > most:
            return None
        maps += found
    most = min(most, _BODY_CODE + _MAP_CODE * len(maps))
    largest = max(body.results, key=lambda view: view.size, default=None)
    if largest is None or len(maps) > most:
        return None
    fused = sum(2 * _vectors(k.outputs[0].size) * size_of(k).usual + _MAP_WORK for k in maps)
    for rows in dict.fromkeys(n for n in (largest.size, *largest.shape[:1], 1) if n not in (2, 3)):
        pitches = {
            view.buffer: 0 if rows == 1 or view.size % rows else view.nbytes // rows
            for view in body.results
        }
        with contextlib.suppress(CannotUnroll):
            whole = unrolled(maps, pitches, rows, constants, most)
            return whole if whole.work * _vectors(rows) <= fused + _BODY_WORK else None
    return None


def _factorisation(builder: Builder, call: Call, most: int, constants: bytes) -> Unrolled | None:
    """The rows are the matrices, or else the right-hand sides of the only one."""
    out = call.outputs[0]
    by_columns = out.shape[0] == 1 and len(call.inputs) > 1
    rows = out.shape[-1 if by_columns else 0]
    pitches = {
        view.buffer: (view.dtype.itemsize if by_columns else view.nbytes // rows) * (rows > 1)
        for view in call.outputs
    }
    with contextlib.suppress(CannotUnroll):
        if most and (maps := as_maps(builder, call)):
            return unrolled(maps, pitches, rows, constants, most)
    return None


def _repays(budget: Budget, matrices: int) -> float:
    """The most code that is worth compiling, to spare the library this many matrices."""
    share = matrices * _MATRIX_WORK / budget.least_work if budget.least_work else math.inf
    return _FIRST_CODE * math.cbrt(share) if share >= 1 else 0


def _unroll(lowered: Lowered, job: Job, budget: Budget, outermost: Lowered, runs: int) -> Lowered:
    """`runs` is how often these instructions do."""
    builder, constants = Builder.continuing(lowered), outermost.constants
    builder.checks = outermost.checks

    def most() -> int:
        job.progress()
        return min(budget.kernel_code, budget.plan_code)

    def add(found: Unrolled, op: str) -> None:
        budget.plan_code -= found.code
        builder.instructions += (Instruction(kernel, 0, op) for kernel in found.kernels)

    if lowered is not outermost and (found := _whole_body(builder, lowered, most(), constants)):
        add(found, ", ".join(dict.fromkeys(each.op for each in lowered.instructions)))
        return lowered._replace(instructions=builder.instructions)
    for instruction in lowered.instructions:
        match kernel := instruction.kernel:
            case LoweredLoop(body=body, length=length):
                inner_runs = min(runs * (length or UNKNOWN_STEPS), _MOST_RUNS)
                kernel = kernel._replace(body=_unroll(body, job, budget, outermost, inner_runs))
            case Call(name) if name in FACTORISATIONS:
                matrices = runs * (kernel.inputs[0].shape[0] + _CALL_MATRICES)
                worth = _repays(budget, matrices * (_COFACTORS_COST if name == "cofactors" else 1))
                if found := _factorisation(builder, kernel, int(min(most(), worth)), constants):
                    add(found, instruction.op)
                    continue
        builder.instructions.append(instruction._replace(kernel=kernel))
    return lowered._replace(instructions=builder.instructions)


def unroll(lowered: Lowered, job: Job) -> Lowered:
    return _unroll(lowered, job, job.budget, lowered, 1) if job.budget else lowered
