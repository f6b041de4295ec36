"""A plan in words."""

from collections.abc import Iterator, Sequence

from ..ir.kernels import Fused, Loop, Step
from .plan import Plan

_MOST_LINES = 1000


def _bytes(size: int) -> str:
    unit = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**unit:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[unit]}"


def _lines(steps: Sequence[Step], indent: str) -> Iterator[str]:
    for number, step in enumerate(steps, 1):
        kernel, start = step.kernel, f"{indent}{number}."
        if isinstance(kernel, Loop):
            times = f"{kernel.length} times" if kernel.length else "while its condition holds"
            yield f"{start} loop, {times}:"
            yield from _lines(kernel.body.steps, indent + "   ")
            continue
        kind = type(kernel).__name__.lower()
        if isinstance(kernel, Fused) and kernel.rows > 1:
            kind += f" over {kernel.rows} rows"
        yield f"{start} {kind}, moves {_bytes(step.moved_bytes)}: {step.op}"


def explain(plan: Plan) -> str:
    lines = list(_lines(plan.steps, ""))
    more = [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
    peak = f"The peak of memory is {_bytes(plan.peak_bytes)}, besides the arguments."
    return "\n".join([*lines[:_MOST_LINES], *more, peak])
