"""A plan in words."""

from collections.abc import Iterable, Iterator, Sequence

from ..ir.kernels import Call, Fused, Kernel, Loop, Step
from .plan import Plan
from .profiling import TimedPlan

_MOST_LINES = 1000


def _bytes(size: int) -> str:
    unit = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**unit:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[unit]}"


def _listed(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, texts)))


def _shapes(kernel: Kernel) -> str:
    """What it ranges over, without the axes of size 1."""
    views = kernel.inputs if isinstance(kernel, Call) else kernel.inputs[:1]
    if isinstance(kernel, Fused):
        views = tuple(stage.inputs[0] for stage in kernel.stages)
    return _listed(str(tuple(n for n in view.shape if n != 1)) for view in views)


def _lines(steps: Sequence[Step], seconds: Sequence[float] | None, indent: str) -> Iterator[str]:
    """`seconds` is None but in a profile, and is empty there for a loop's body."""
    for number, step in enumerate(steps, 1):
        kernel, start = step.kernel, f"{indent}{number}."
        took = f", takes {1e3 * seconds[number - 1]:.3f} ms" if seconds else ""
        if isinstance(kernel, Loop):
            times = f"{kernel.length} times" if kernel.length else "while its condition holds"
            yield f"{start} loop, {times}{took}:"
            yield from _lines(kernel.body.steps, seconds and (), indent + "   ")
            continue
        kind = type(kernel).__name__.lower()
        if isinstance(kernel, Fused) and kernel.rows > 1:
            kind += f" over {kernel.rows} rows"
        places, _, ops = zip(*(each.rpartition(" ") for each in step.op.split(", ")), strict=True)
        yield f"{start} {kind}, moves {_bytes(step.moved_bytes)}{took}: {_listed(ops)}"
        if seconds is not None:
            source = f" from {_listed(places)}" * any(places)
            yield f"{indent}   on {_shapes(kernel)}{source}"


def explain(plan: Plan) -> str:
    seconds = plan.seconds if isinstance(plan, TimedPlan) else None
    lines = list(_lines(plan.steps, seconds, ""))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more"]
    if seconds is not None:
        lines.append(f"The kernels take {1e3 * sum(seconds):.3f} ms.")
    peak = f"The peak of memory is {_bytes(plan.peak_bytes)}, besides the arguments."
    return "\n".join([*lines, peak])
