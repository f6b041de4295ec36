"""`serve` and `run_gradwire` without the second that a new process spends on imports.

Each process is a fork of fork_server.py, so all share one hash seed and what was read at import.
A test of those, or of a new process's threads or memory, uses servers.py.
"""

import atexit
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from support import servers

_VARIABLES = servers.environment()  # of the fork server


@functools.cache
def _fork_server():
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, Path(__file__).with_name("fork_server.py")]
        process = subprocess.Popen(command, stdin=theirs, env=_VARIABLES)

    @atexit.register
    def stop():
        ours.close()
        process.terminate()
        process.wait()

    return ours


class _ForkedProcess:
    """What the tests use of Popen. `command` runs a script, or a module with -m."""

    def __init__(self, command, *, env, stdout=sys.__stdout__, stderr):
        self.args, self.returncode = command, None
        message = json.dumps([command[1:], str(Path.cwd()), env], default=str).encode()
        reading, writing = os.pipe()
        socket.send_fds(_fork_server(), [message], [writing, stdout.fileno(), stderr.fileno()])
        os.close(writing)
        self._report = os.fdopen(reading, "rb", buffering=0)  # its id, and then its exit code
        self.pid = int(self._report.readline())

    def poll(self, seconds=0):
        if self.returncode is None and select.select([self._report], [], [], seconds)[0]:
            with self._report:
                self.returncode = int(self._report.readline())
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.wait()


def _start(command, *, env, **files):
    """A new process where a fork would miss a variable, or is not safe."""
    changed = (name for name, _ in env.items() ^ _VARIABLES.items())
    read_at_import = any(name.startswith(("PYTHON", "OTEL_")) for name in changed)
    start = subprocess.Popen if read_at_import or sys.platform != "linux" else _ForkedProcess
    return start(command, env=env, **files)


serve = functools.partial(servers.serve, start=_start)


def run_gradwire(*arguments, **variables):
    command = [sys.executable, "-m", "gradwire", *map(str, arguments)]
    with (
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
        _start(command, env=servers.environment(**variables), stdout=stdout, stderr=stderr) as run,
    ):
        try:
            code = run.wait(120)
        finally:
            run.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, code, stdout.read(), stderr.read())
