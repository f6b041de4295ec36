"""The builder of a Fused kernel: where its buffers are, and which numbers go into its table."""

from collections.abc import Iterator
from contextlib import contextmanager

from gradwire._core import BOOL, DType

from ....ir.views import View
from ...llvm.builder import Register
from ..expressions import broadcast, vector_type
from ..memory import Record, Region
from ..table import KernelBuilder
from .blocking import LOCAL

SHORT = 64  # the longest axis, or stride, whose size goes into the code


class FusedBuilder(KernelBuilder):
    # Addresses: of the block's local buffers, of a stage's tape, and of the next sum's totals.
    locals: Register
    tapes: Register
    totals: Register
    piece: Register
    row: Register  # the block's first
    block_rows: int
    repeated_rows: Register  # how many of its rows the block before had too

    def __init__(self) -> None:
        super().__init__()
        self.numbers: list[int] = []  # the end of the table
        self.tape_bytes = 0

    def read_buffers(self, count: int) -> None:
        places = (self.read_numbers(2) for _ in range(count))
        self.buffers = [self.address_of(buffer) + offset for buffer, offset in places]

    def number(self, number: int, most: int = SHORT) -> Register:
        """A large one is read from the table, so that other sizes can use the same code."""
        if abs(number) <= most:
            return self.register(number)
        self.numbers.append(number)
        return self.read_numbers(1)[0]

    def start_of(self, view: View) -> Register:
        if view.buffer == LOCAL:
            return self.locals + self.number(view.offset, 1 << 16)
        size = view.dtype.itemsize
        start = self.buffers[view.buffer] + self.number(view.offset, SHORT * size)
        return start + self.row * (self.number(view.strides[0]) * size)

    def new_tapes(self, *tapes: tuple[DType | Record, int]) -> list[Region]:
        """For each kind of element and number of steps, room for a vector at every step.

        They lie one after another, in the memory of all earlier tapes. Only the last should have a
        number of steps that depends on a size, since the others' go into the code.
        """
        regions, used = [], 0
        for kind, steps in tapes:
            step = self.lanes * (8 * len(kind) if isinstance(kind, tuple) else kind.itemsize)
            regions.append(Region(kind, self.tapes + used, step=step))
            used += steps * step
        self.tape_bytes = max(self.tape_bytes, used)
        return regions

    def zero(self, address: Register, size: Register) -> None:
        arguments = self.literal("i8", "0"), size, self.literal("i1", "false")
        self.call("void", "llvm.memset.p0.i64", self.pointer(address), *arguments, pure=False)

    @contextmanager
    def vectors(
        self, size: int, lanes: int, most: int = SHORT
    ) -> Iterator[tuple[Register, Register]]:
        """Gives where each vector starts, and where it would if the last were not moved back."""
        if size == lanes:
            yield self.register(0), self.register(0)
            return
        stop = self.number(size, most)
        with self.loop(stop, lanes) as index:
            yield (self.min(index, stop - lanes) if size % lanes else index), index

    def lanes_from(self, first: Register, step: int = 1) -> Register:
        """A mask of the lanes k with k * step >= first."""
        firsts = broadcast(self, self.cast("trunc", first, "i32"))
        numbers = ", ".join(f"i32 {lane * step}" for lane in range(self.lanes))
        return self.compute(vector_type(BOOL, self.lanes), f"icmp sle {{}}, <{numbers}>", firsts)
