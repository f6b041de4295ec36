"""Which instructions must run before which. Each is known by its index."""

from collections import defaultdict

from ...formulas.elements import ADDRESS
from ...ir.kernels import Map
from ..instructions import Lowered


def users_of(lowered: Lowered) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
    """For each buffer, the instructions that read it, and those that write it."""
    readers, writers = defaultdict(list), defaultdict(list)
    for index, (kernel, *_) in enumerate(lowered.instructions):
        for buffer in {view.buffer for view in kernel.inputs}:
            readers[buffer].append(index)
        for buffer in {view.buffer for view in kernel.outputs}:
            writers[buffer].append(index)
    return readers, writers


class Dependencies:
    def __init__(self, lowered: Lowered) -> None:
        self._kernels = [instruction.kernel for instruction in lowered.instructions]
        self._sizes = lowered.sizes
        self.readers, self.writers = users_of(lowered)
        views = (view for kernel in self._kernels for view in kernel.inputs)
        self.addressed = {view.buffer for view in views if view.dtype is ADDRESS}
        # By instruction:
        self.sources: list[dict[int, set[int]]] = []  # what last wrote each buffer that it reads
        self.overwritten: list[set[int]] = []  # what last wrote, and then read, those it writes
        self.ancestors: list[int] = []  # all that must run before it, and itself, as bits
        self.overtaken: set[int] = set()  # those that read what a later one writes over
        self._link(lowered)

    def fills(self, index: int) -> bool:
        """Whether its output is all of a buffer."""
        out = self._kernels[index].outputs[0]
        return out.dtype is not ADDRESS and out.nbytes == self._sizes[out.buffer]

    def parents(self, index: int) -> set[int]:
        return self.overwritten[index].union(*self.sources[index].values())

    def _is_written_once(self, buffer: int) -> bool:
        """Whether each element is, as in a concatenation. Its writers may then go in any order."""
        kernels = [self._kernels[index] for index in self.writers[buffer]]
        if not all(isinstance(k, Map) and k.outputs[0].dtype is not ADDRESS for k in kernels):
            return False
        return sum(kernel.outputs[0].nbytes for kernel in kernels) == self._sizes[buffer]

    def _link(self, lowered: Lowered) -> None:
        in_pieces = set(filter(self._is_written_once, self.writers)) - set(lowered.arguments)
        written: dict[int, set[int]] = defaultdict(set)
        read: dict[int, set[int]] = defaultdict(set)  # since it was last written
        for index, kernel in enumerate(self._kernels):
            self.sources.append({view.buffer: written[view.buffer] for view in kernel.inputs})
            self.overwritten.append(set())
            for view in kernel.inputs:
                read[view.buffer].add(index)
            for buffer in {view.buffer for view in kernel.outputs}:
                if buffer in in_pieces:
                    written[buffer].add(index)
                    continue
                readers = read.pop(buffer, set()) - {index}
                self.overtaken |= readers
                self.overwritten[index] |= written[buffer] | readers
                written[buffer] = {index}
            self.ancestors.append(1 << index)
            for parent in self.parents(index):
                self.ancestors[index] |= self.ancestors[parent]
