"""Whether fusing would gain a program more time than it takes to compile."""

from collections import Counter

from ...ir.kernels import Map
from ...ir.views import RESERVED
from ..instructions import Lowered, LoweredLoop
from ..job import Job
from . import rows

UNKNOWN_STEPS = 1000  # that a while_loop is taken to have
_LAUNCH_WORK = 256  # elements that take as long as starting a kernel
_PARTS, _TOGETHER = 8, 3
_CHEAP = 16  # instructions


def _work(lowered: Lowered) -> list[int]:
    """The most elements that each of its kernels works on, counting every step of a loop."""
    found = []
    for kernel, *_ in lowered.instructions:
        if isinstance(kernel, LoweredLoop):
            heaviest = max(_work(kernel.body), default=0)
            found.append((kernel.length or UNKNOWN_STEPS) * (heaviest + _LAUNCH_WORK))
        else:
            found.append(max((view.size for view in kernel.inputs), default=0))
    return found


def _is_heavy(lowered: Lowered, least: int) -> bool:
    """Whether one kernel has that much work, or many that wait for memory have a part of it."""
    work, kernels = _work(lowered), (instruction.kernel for instruction in lowered.instructions)
    parts = (
        size
        for size, kernel in zip(work, kernels, strict=True)
        if _PARTS * size >= least and isinstance(kernel, Map) and rows.size(kernel).usual <= _CHEAP
    )
    return max(work, default=0) >= least or sum(parts) >= _TOGETHER * least


def _shares_values(lowered: Lowered) -> bool:
    """Whether it has a loop, or a kernel that reads what another reads or writes."""
    kernels = [instruction.kernel for instruction in lowered.instructions]
    users = Counter(
        buffer for each in kernels for buffer in {v.buffer for v in (*each.inputs, *each.outputs)}
    )
    read = {view.buffer for each in kernels for view in each.inputs}.difference(RESERVED)
    return any(users[buffer] > 1 for buffer in read) or LoweredLoop in map(type, kernels)


def decide_on_fusion(lowered: Lowered, job: Job) -> Lowered:
    """Takes the job's budget away if fusing is not worth it."""
    if job.budget and _shares_values(lowered) and _is_heavy(lowered, job.budget.least_work):
        job.before_fusing()
    else:
        job.budget = None
    return lowered
