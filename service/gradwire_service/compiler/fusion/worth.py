"""Whether fusing would gain a program more time than it takes to compile."""

from collections import Counter

from ...ir.views import RESERVED
from ..instructions import Lowered, LoweredLoop
from ..job import Job

UNKNOWN_STEPS = 1000  # that a while_loop is taken to have
_LAUNCH_WORK = 256  # elements that take as long as starting a kernel


def _heaviest(lowered: Lowered) -> int:
    """The most elements that one of its kernels works on, counting every step of a loop."""
    most = 0
    for kernel, *_ in lowered.instructions:
        if isinstance(kernel, LoweredLoop):
            steps = kernel.length or UNKNOWN_STEPS
            most = max(most, steps * (_heaviest(kernel.body) + _LAUNCH_WORK))
        else:
            most = max(most, *(view.size for view in kernel.inputs))
    return most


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
    if job.budget and _shares_values(lowered) and _heaviest(lowered) >= job.budget.least_work:
        job.before_fusing()
    else:
        job.budget = None
    return lowered
