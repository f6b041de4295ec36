"""What a pass is told, besides the graph or the instructions that it works on."""

from collections.abc import Callable, Collection
from dataclasses import dataclass


@dataclass
class Budget:
    """What fusion may spend on one plan, since compiling takes time in proportion to the code."""

    least_work: int = 1 << 16  # elements, for which one kernel gets its program fused
    small_work: int = 1 << 15  # a kernel with no more than this need not be cut into rows
    kernel_code: int = 4_000  # instructions
    plan_code: int = 24_000


@dataclass
class Job:
    kept: int = 0  # how many of the last results outlive the call
    donated: Collection[int] = ()  # the positions of the arguments that may be written over
    budget: Budget | None = None  # what is left of it. With none, nothing is fused.
    # Either function may raise, to stop.
    progress: Callable[[], None] = lambda: None
    before_fusing: Callable[[], None] = lambda: None
