"""How another thread stops a computation."""

import ctypes


class Cancelled(Exception):
    """The computation was told to stop. Its results hold nothing of use."""


class Cancellation:
    """A flag that any thread may set. Long work must look at it several times a second."""

    def __init__(self) -> None:
        self._flag = ctypes.c_bool()
        self.address = ctypes.addressof(self._flag)  # of one byte, for native code to read

    def cancel(self) -> None:
        self._flag.value = True

    def check(self) -> None:
        if self._flag.value:
            raise Cancelled


NEVER = Cancellation()  # for work that nobody will stop
