"""The host's side of the fault record that ir/faults.py describes."""

import ctypes

FAULT_BYTES = 16


class BadIndex(Exception):
    """A kernel has refused an index, so the call's results hold nothing of use."""

    def __init__(self, check: int, index: int) -> None:
        self.check, self.index = check, index


class FaultRecord:
    def __init__(self, memory: object, address: int) -> None:
        """`memory` owns FAULT_BYTES at `address`, which both the host and the kernels can reach."""
        self._memory, self.address = memory, address
        self._words = (ctypes.c_int64 * 2).from_address(address)
        self._words[0] = 0
        self._errors: list[BaseException] = []

    def set(self, error: BaseException) -> None:
        """For Python that a kernel has called. The first fault stands."""
        if not self.is_set:
            self._words[0], self._errors = -1, [error]

    @property
    def is_set(self) -> bool:
        return bool(self._words[0])

    def raise_if_set(self) -> None:
        """This clears the record too. No kernel may still be running."""
        if check := self._words[0]:
            self._words[0] = 0
            raise self._errors.pop() if self._errors else BadIndex(check, self._words[1])
