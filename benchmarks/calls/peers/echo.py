"""A bare echo: it receives a whole message into a reused buffer, and sends the same bytes back."""

import socket
import struct
import sys

import numpy as np

# The message's size, and that of the pieces in which both ends send it.
_HEAD = struct.Struct("QQ")


def _send(connection, message, piece):
    for start in range(0, len(message), piece):
        connection.sendall(message[start : start + piece])


def _receive(connection, buffer):
    if connection.recv_into(buffer, len(buffer), socket.MSG_WAITALL) < len(buffer):
        raise EOFError
    return buffer


class _Buffer:
    """NumPy asks for huge pages, as gradwire's pool does."""

    _array = np.empty(0, np.uint8)

    def of(self, size):
        if size > len(self._array):
            self._array = np.empty(size, np.uint8)
        return self._array.data[:size]


class Client:
    def __init__(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection, self._buffer = connection, _Buffer()

    def echo(self, x, piece):
        self._connection.sendall(_HEAD.pack(x.nbytes, piece))
        _send(self._connection, x.data.cast("B"), piece)
        return np.frombuffer(_receive(self._connection, self._buffer.of(x.nbytes)), x.dtype)


def serve(port):
    buffer = _Buffer()
    with socket.create_server(("127.0.0.1", port)) as listener:
        while True:
            connection, _ = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with connection:
                while head := connection.recv(_HEAD.size, socket.MSG_WAITALL):
                    size, piece = _HEAD.unpack(head)
                    _send(connection, _receive(connection, buffer.of(size)), piece)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
