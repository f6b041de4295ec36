"""A client's background thread, and the wait for it as the process exits."""

import atexit
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

_PAUSE_SECONDS = 0.05
_RENEWALS_PER_IDLE_TIME, _MAX_RENEWAL_SECONDS = 4, 300  # so that several in a row may fail
_EXIT_SECONDS = 3  # a server that takes longer expires the tensors

_running: set["Upkeep"] = set()  # after a fork, the parent's too


class Upkeep:
    """Calls `tidy` after each item in `wake`, and `renew` before kept tensors would expire.

    Unless it is stopped first, it ends with `free_all`, once `client` is collected or the process
    exits. What any of the three raises is dropped, since no caller is waiting for it.
    """

    def __init__(
        self,
        client: object,
        wake: SimpleQueue[object],
        tidy: Callable[[], None],
        renew: Callable[[], None],
        free_all: Callable[[], None],
    ) -> None:
        self._client, self._wake = weakref.ref(client, wake.put), wake
        self._duties: tuple[Callable[[], None], ...] = tidy, renew, free_all
        self._interval = self._renewal_time = math.inf  # until the server has kept something
        self._is_stopped = self._is_exiting = False
        self.pid, self.ended = os.getpid(), threading.Event()

    def start(self) -> None:
        _running.add(self)
        threading.Thread(target=self._run, name="gradwire", daemon=True).start()

    def renew_within(self, idle_seconds: float) -> None:
        """Take note of how long the server keeps a tensor that is not used."""
        interval = min(idle_seconds / _RENEWALS_PER_IDLE_TIME, _MAX_RENEWAL_SECONDS)
        if self._interval == math.inf:
            _hook_into_multiprocessing()
        if interval != self._interval:
            self._interval = interval
            self._renewal_time = min(self._renewal_time, time.monotonic() + interval)
            self._wake.put(None)

    def is_renewal_due(self) -> bool:
        return time.monotonic() >= self._renewal_time

    def stop(self) -> None:
        self._is_stopped = True
        self._wake.put(None)

    def exit(self) -> None:
        self._is_exiting = True
        self._wake.put(None)

    def _wait(self) -> None:
        seconds = max(self._renewal_time - time.monotonic(), 0)
        with suppress(Empty):
            self._wake.get(timeout=None if seconds == math.inf else seconds)
            while True:
                self._wake.get_nowait()

    def _run(self) -> None:
        # Once the thread ends, nothing here keeps the sender and its connections alive.
        (tidy, renew, free_all), self._duties = self._duties, ()
        while True:
            self._wait()
            if self._is_stopped or self._is_exiting or self._client() is None:
                break
            if self.is_renewal_due():
                self._renewal_time = time.monotonic() + self._interval
                with suppress(Exception):
                    renew()
            with suppress(Exception):
                tidy()
            self.ended.wait(_PAUSE_SECONDS)  # waking for every result would slow a busy caller
        if not self._is_stopped:
            with suppress(Exception):
                free_all()
        _running.discard(self)
        self.ended.set()


# Registered on import, so that the program's own hooks run first and can still read their arrays.
@atexit.register
def _at_exit() -> None:
    own = [each for each in _running.copy() if each.pid == os.getpid()]
    for each in own:
        each.exit()
    deadline = time.monotonic() + _EXIT_SECONDS
    for each in own:
        each.ended.wait(max(deadline - time.monotonic(), 0))


def _at_exit_of_child() -> None:
    """This comes before the child waits for its threads, which may still need their tensors."""
    if all(each.daemon or each is threading.current_thread() for each in threading.enumerate()):
        _at_exit()


def _hook_into_multiprocessing() -> None:
    """Its children end with os._exit, which skips atexit."""
    if (module := sys.modules.get("multiprocessing")) and module.parent_process():
        module.util.Finalize(None, _at_exit_of_child, exitpriority=-100)  # after its own hooks
