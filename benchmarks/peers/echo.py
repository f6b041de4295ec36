"""A bare echo: a length, then that many bytes into a reused buffer, then the same bytes back."""

import socket
import sys

import numpy as np

_LENGTH_BYTES = 8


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
        return self._array[:size]


class Client:
    def __init__(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection, self._buffer = connection, _Buffer()

    def echo(self, x):
        self._connection.sendall(x.nbytes.to_bytes(_LENGTH_BYTES))
        self._connection.sendall(x)
        return _receive(self._connection, self._buffer.of(x.nbytes)).view(x.dtype)


def serve(port):
    buffer = _Buffer()
    with socket.create_server(("127.0.0.1", port)) as listener:
        while True:
            connection, _ = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with connection:
                while length := connection.recv(_LENGTH_BYTES, socket.MSG_WAITALL):
                    connection.sendall(_receive(connection, buffer.of(int.from_bytes(length))))


if __name__ == "__main__":
    serve(int(sys.argv[1]))
