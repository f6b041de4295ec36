"""The connections that the direct transports keep open between calls."""

import os
import socket
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple, Self

from .async_streams import Stream
from .http1 import ReplyParser
from .sockets import is_readable, keep_alive

# A router may forget an idle connection without telling either end.
_IDLE_SECONDS = 30


class Connection(NamedTuple):
    sock: socket.socket
    parser: ReplyParser
    stream: Stream  # for the async transport

    @classmethod
    def over(cls, connected: socket.socket) -> Self:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        keep_alive(connected)
        return cls(connected, ReplyParser(), Stream(connected))


class ConnectionPool:
    def __init__(self) -> None:
        self._idle: deque[tuple[Connection, float]] = deque()  # each with its time of expiry
        self._closed, self._pid = False, os.getpid()

    def take(self) -> Connection | None:
        with suppress(IndexError):
            while True:
                connection, expiry = self._idle.pop()
                # An idle socket is readable only if the server has closed it.
                if time.monotonic() < expiry and not is_readable(connection.sock):
                    return connection
                self._disconnect(connection)
        return None

    def release(self, connection: Connection) -> None:
        if connection.parser.reusable and not self._closed:
            connection.parser.begin()
            self._idle.append((connection, time.monotonic() + _IDLE_SECONDS))
        else:
            self._disconnect(connection)

    def _disconnect(self, connection: Connection) -> None:
        """Shut the socket down, since closing it sends nothing while a forked child has it open."""
        with connection.sock, suppress(OSError):
            if os.getpid() == self._pid:  # a child must not shut down its parent's socket
                connection.sock.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._closed = True
        while connection := self.take():
            self._disconnect(connection)
