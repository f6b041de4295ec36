"""How another thread stops a computation, or pauses it."""

import ctypes
import threading
import time

_CANCELLED, _PAUSED = range(2)
_gates: dict[int, threading.Event] = {}  # that paused work waits at, by the address of its flags


class Cancelled(Exception):
    """The computation was told to stop. Its results hold nothing of use."""


def _wait(address: int) -> int:
    """Returns once the work is not paused, and says whether it is cancelled."""
    while gate := _gates.get(address):
        gate.wait()
    return ctypes.c_uint8.from_address(address + _CANCELLED).value


_WAIT = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(_wait)


class _Flags(ctypes.Structure):
    """Native code reads the two bytes of `set` as one. If either is set, it calls `wait`."""

    _fields_ = ("set", ctypes.c_uint8 * 2), ("wait", type(_WAIT)), ("board", ctypes.c_int64)


WAIT_OFFSET: int = _Flags.wait.offset
BOARD_OFFSET: int = _Flags.board.offset


class Cancellation:
    """Long work must call `check` several times a second. One other thread may call the rest."""

    pool = 0  # which of a backend's sets of helper threads the work is to use

    def __init__(self) -> None:
        self._flags = _Flags(wait=_WAIT)
        self._set, self.address = self._flags.set, ctypes.addressof(self._flags)
        self._paused_since: float | None = None
        self._paused_before = 0.0

    @property
    def paused_seconds(self) -> float:
        since = self._paused_since
        return self._paused_before + (0 if since is None else time.monotonic() - since)

    def use_board(self, address: int) -> None:
        """Tell native code where it finds the helper threads of `pool`."""
        self._flags.board = address

    def cancel(self) -> None:
        self._set[_CANCELLED] = True
        self.resume()

    def pause(self) -> None:
        if self._paused_since is None and not self._set[_CANCELLED]:
            _gates[self.address], self._paused_since = threading.Event(), time.monotonic()
            self._set[_PAUSED] = True

    def resume(self) -> None:
        if self._paused_since is not None:
            self._set[_PAUSED] = False
            self._paused_before, self._paused_since = self.paused_seconds, None
            _gates.pop(self.address).set()

    def check(self) -> None:
        """Waits while the work is paused, and raises if it is cancelled."""
        if self._set[_PAUSED]:
            _wait(self.address)
        if self._set[_CANCELLED]:
            raise Cancelled


NEVER = Cancellation()  # for work that nobody will stop
