"""How a kernel refuses an index or a matrix, without anything having to wait for the kernel.

It writes the number of its check and the index into the call's *fault record*, unless another
check already has, and goes on with the position 0. The host looks at the record now and then, and
once the last kernel has ended.
"""

from typing import NamedTuple

from gradwire._core import InvalidArgumentError


class Check(NamedTuple):
    """What to say when an index or a matrix is refused. A plan numbers its checks from 1."""

    message: str  # with {index} and {size} to fill in
    size: int
    is_signed: bool
    label: str  # what the error calls the program's step
    field: str = "indices"  # what it blames if there is no label

    def error(self, index: int) -> InvalidArgumentError:
        index = index if self.is_signed else index % 2**64
        detail = self.message.format(index=index, size=self.size)
        if self.label:
            return InvalidArgumentError(f"{self.label}: {detail}", self.label)
        return InvalidArgumentError(detail, self.field)
