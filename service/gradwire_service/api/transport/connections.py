"""Accepting connections, and closing old ones so that there is always room for a new one.

The event loop's own server is not used, because it hides a connection until its TLS handshake
ends, and turns every newcomer away once the process is out of files.
"""

import asyncio
import resource
import socket
import ssl
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, takewhile
from typing import Protocol

_MAX_CONNECTIONS = 10_000
# For the process's other files, and for connections that take a few turns of the loop to close.
_SPARE_FILES = 128
_ACCEPTS_PER_TURN = 8
# This many idle connections may be too new to have been read.
_NEWCOMERS = 48
# A transfer that moved more recently is not cut. Under overload none would ever finish.
_STALLED_SECONDS = 0.15
_PAUSE_SECONDS = 0.05


class Connection(Protocol):
    transport: asyncio.Transport  # None until the TLS handshake, if any, has ended

    @property
    def waits_for_caller(self) -> bool:
        """Whether the caller has yet to send the rest of a body, or to read some of a reply."""


def raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(hard, _MAX_CONNECTIONS + _SPARE_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _max_connections() -> int:
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(_MAX_CONNECTIONS, max(files - _SPARE_FILES, files // 2))


class Connections:
    """The connections of one listening socket. Each reports here when its state changes."""

    def __init__(
        self, listener: socket.socket, tls: ssl.SSLContext | None, create: Callable[[], Connection]
    ) -> None:
        self._listener, self._tls, self._create = listener, tls, create
        self._loop = asyncio.get_running_loop()
        # When each last moved, and those that have no call. Both start with the oldest.
        self._open: OrderedDict[Connection, float] = OrderedDict()
        self._idle: OrderedDict[Connection, None] = OrderedDict()
        self._connecting: dict[Connection, tuple[socket.socket, asyncio.Task[None]]] = {}
        self._pause: asyncio.TimerHandle | None = None
        listener.setblocking(False)
        self._loop.add_reader(listener, self._accept)

    def stop_accepting(self) -> None:
        self._loop.remove_reader(self._listener)
        self._listener.close()
        if self._pause:
            self._pause.cancel()
        for connection in [each for each in self._open if each.transport is None]:
            self._cut(connection)

    def mark_active(self, connection: Connection) -> None:
        if connection in self._open:
            self._open[connection] = time.monotonic()
            self._open.move_to_end(connection)

    def mark_busy(self, connection: Connection) -> None:
        self._idle.pop(connection, None)

    def mark_idle(self, connection: Connection) -> None:
        if connection in self._open:
            self.mark_active(connection)
            self._idle[connection] = None
            self._idle.move_to_end(connection)

    def forget(self, connection: Connection) -> None:
        self._open.pop(connection, None)
        self._idle.pop(connection, None)

    def _accept(self) -> None:
        limit = _max_connections()
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                sock, _address = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:  # out of files or of memory
                self._make_room()
                self._pause_accepting()
                return
            connection = self._create()
            self._open[connection], self._idle[connection] = time.monotonic(), None
            task = self._loop.create_task(self._connect(connection, sock))
            self._connecting[connection] = sock, task
            while len(self._open) > limit:
                if not self._make_room():
                    self._pause_accepting()
                    return

    async def _connect(self, connection: Connection, sock: socket.socket) -> None:
        with suppress(OSError):  # the handshake failed
            await self._loop.connect_accepted_socket(lambda: connection, sock, ssl=self._tls)  # type: ignore[type-var]
        del self._connecting[connection]
        if connection.transport is None:
            self.forget(connection)

    def _make_room(self) -> bool:
        """Cut the oldest idle connection. If few are idle, a stalled transfer may go instead."""
        idle = self._idle if len(self._idle) > _NEWCOMERS else ()
        unused = (each for each in idle if not each.waits_for_caller)
        recently = time.monotonic() - _STALLED_SECONDS
        still = takewhile(lambda each: self._open[each] < recently, self._open)
        stalled = (each for each in still if each in self._idle or each.waits_for_caller)
        if connection := next(chain(unused, stalled), None):
            self._cut(connection)
        return connection is not None

    def _cut(self, connection: Connection) -> None:
        if connection.transport is None:
            sock, _task = self._connecting[connection]
            with suppress(OSError):  # the caller has left already
                sock.shutdown(socket.SHUT_RDWR)
        else:
            connection.transport.abort()
        self.forget(connection)

    def _pause_accepting(self) -> None:
        """New connections wait in the listener's backlog meanwhile."""
        self._loop.remove_reader(self._listener)
        self._pause = self._loop.call_later(_PAUSE_SECONDS, self._resume_accepting)

    def _resume_accepting(self) -> None:
        if len(self._open) > _max_connections() and not self._make_room():
            self._pause_accepting()
        else:
            self._loop.add_reader(self._listener, self._accept)
