"""The connections that the direct transports keep open between calls."""

import os
import select
import socket
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple, Self

from .http1 import ReplyParser

# A router may forget an idle connection without telling either end.
_IDLE_SECONDS = 30


class Link(NamedTuple):
    connection: socket.socket
    reply: ReplyParser

    @classmethod
    def over(cls, connected: socket.socket) -> Self:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return cls(connected, ReplyParser())


def _readable(connection: socket.socket) -> bool:
    if not hasattr(select, "poll"):  # Windows
        return bool(select.select([connection], [], [], 0)[0])
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))


class Pool:
    def __init__(self) -> None:
        self._idle: deque[tuple[Link, float]] = deque()  # with when each expires
        self._closed, self._pid = False, os.getpid()

    def take(self) -> Link | None:
        with suppress(IndexError):
            while True:
                link, expiry = self._idle.pop()
                # A readable one has been closed by the server.
                if time.monotonic() < expiry and not _readable(link.connection):
                    return link
                self._hang_up(link)
        return None

    def give_back(self, link: Link) -> None:
        if link.reply.reusable and not self._closed:
            link.reply.begin()
            self._idle.append((link, time.monotonic() + _IDLE_SECONDS))
        else:
            self._hang_up(link)

    def _hang_up(self, link: Link) -> None:
        """Closing alone would not reach the server while a forked child has the socket too."""
        with link.connection, suppress(OSError):
            if os.getpid() == self._pid:  # and a child must not hang up for its parent
                link.connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._closed = True
        while link := self.take():
            self._hang_up(link)
