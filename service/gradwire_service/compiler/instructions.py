"""A graph once it is lowered: kernels in order, on buffers that have no memory yet."""

from collections.abc import Callable
from typing import NamedTuple

from gradwire._core import Part

from ..ir.faults import Check
from ..ir.kernels import Call, Fused, Map, Reduce, Scan
from ..ir.views import View


class Join(NamedTuple):
    """Each input goes to its part of the output. A further input fills what the parts leave.

    It is no kernel yet: joins.py decides which Maps do its work.
    """

    inputs: tuple[View, ...]
    outputs: tuple[View]
    parts: tuple[Part, ...]


class LoweredLoop(NamedTuple):
    """A `Loop` without the memory that it needs between steps.

    Its outputs are the final carries, then the first row of each stacked result, and then the
    arguments that the body writes.
    """

    body: "Lowered"
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    carries: int
    moves: tuple[int, ...]
    length: int | None


class Instruction(NamedTuple):
    kernel: Map | Reduce | Scan | Call | Fused | Join | LoweredLoop
    scratch: float  # the most working memory, as a fraction of the bytes read and written
    op: str  # the caller's, that it is a part of
    # Whether it is a copy that only keeps later instructions from writing over its input.
    defensive: bool = False


class Lowered(NamedTuple):
    instructions: list[Instruction]
    sizes: list[int]  # of each buffer, in bytes
    constants: bytes
    checks: list[Check]
    arguments: dict[int, int]  # for the buffer of each parameter that is read, its position
    results: list[View]  # each is the whole of a buffer

    def with_bodies(self, change: Callable[["Lowered"], "Lowered"]) -> "Lowered":
        """With what `change` makes of each loop's body."""
        instructions = [
            each._replace(kernel=each.kernel._replace(body=change(each.kernel.body)))
            if isinstance(each.kernel, LoweredLoop)
            else each
            for each in self.instructions
        ]
        return self._replace(instructions=instructions)
