"""What every transport needs of a socket: TCP keep-alive, and a wait in both directions."""

import select
import socket

# A peer whose host acknowledges nothing for this long is gone. Linux also applies the limit to an
# upload that is not being read, so it is longer than a server queues a call by default.
_SILENT_SECONDS = 45


def keep_alive(sock: socket.socket) -> None:
    """Have the system break the connection if its peer vanishes without closing it."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    interval = _SILENT_SECONDS // 3
    options = {
        "TCP_KEEPIDLE": interval,
        "TCP_KEEPALIVE": interval,  # macOS's name for TCP_KEEPIDLE
        "TCP_KEEPINTVL": interval,
        "TCP_KEEPCNT": 2,
        "TCP_USER_TIMEOUT": 1000 * _SILENT_SECONDS,  # no probe goes while data is unacknowledged
    }
    for name, value in options.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _wait(sock: socket.socket, seconds: float | None, or_writable: bool) -> tuple[bool, bool]:
    """Whether the socket is readable or broken, and whether it is writable."""
    if not hasattr(select, "poll"):  # Windows
        readable, writable, _ = select.select([sock], [sock] if or_writable else [], [], seconds)
        return bool(readable), bool(writable)
    poller = select.poll()
    poller.register(sock, select.POLLIN | (select.POLLOUT if or_writable else 0))
    events = sum(each for _, each in poller.poll(None if seconds is None else 1000 * seconds))
    return bool(events & ~select.POLLOUT), bool(events & select.POLLOUT)


def is_readable(sock: socket.socket) -> bool:
    return _wait(sock, 0, or_writable=False)[0]


def wait_to_send(sock: socket.socket, seconds: float | None) -> bool:
    """Wait for room to send, or for something to read. True if there is something to read."""
    readable, writable = _wait(sock, seconds, or_writable=True)
    if not (readable or writable):
        raise TimeoutError("timed out")
    return readable
