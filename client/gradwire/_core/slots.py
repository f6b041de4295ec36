"""The names of a node's inputs where it may have any number of them, as a loop does."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Self, TypeVar

T = TypeVar("T")


class Role(Enum):
    CARRY = "carry"  # that a loop hands from step to step; also any argument of a function
    SLICE = "slice"  # of which each step of a scan gets one row
    CAPTURED = "captured"  # that a body reads from outside
    OUT_GRAD = "out_grad"
    RESULT = "result"  # of a function, as its custom backward rule reads it
    RESIDUAL = "residual"  # that such a rule reads from outside
    PIECE = "piece"  # of a concatenation
    INDEX = "index"  # of a gather or a scatter

    def slots(self, values: Iterable[T]) -> dict[str, T]:
        """The values, by the names of this role's first slots."""
        return {Slot(self, position): value for position, value in enumerate(values)}

    def holds(self, name: str) -> bool:
        return isinstance(name, Slot) and name.role is self

    def among(self, named: Mapping[str, T]) -> dict[str, T]:
        """The entries that have this role."""
        return {name: value for name, value in named.items() if self.holds(name)}


class Slot(str):
    """A name that says what the input is for."""

    role: Role

    def __new__(cls, role: Role, position: int) -> Self:
        slot = super().__new__(cls, f"{role.value}{position}")
        slot.role = role
        return slot
