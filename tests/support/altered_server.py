"""`gradwire serve` with a part swapped. ALTER in the environment names the function to apply."""

import gc
import os
import resource
import socket
import sys
import time
import weakref
from pathlib import Path

from gradwire._core import OPS
from gradwire_service import server
from gradwire_service.api.telemetry.metrics import Metrics
from gradwire_service.api.transport import http_server
from gradwire_service.backends.cpu import CpuBackend
from gradwire_service.backends.llvm import jit
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.reading import steps


def watch_buffers():
    """Adds a gauge of the buffers in use. With no collector, one caught in a cycle stays in it."""
    lent = weakref.WeakValueDictionary()
    take, create = BufferPool.take, Metrics.__init__

    def watched_take(self, size):
        array = take(self, size)
        lent[id(array)] = array
        return array

    def with_gauge(self, gauges, *others):
        create(self, {**gauges, "lent_buffers": ("Buffers in use.", lambda: len(lent))}, *others)

    BufferPool.take, Metrics.__init__ = watched_take, with_gauge
    gc.set_threshold(0)


def _around_launches(run):
    """Each launch becomes run(the kernel, a function that launches it)."""
    prepare = CpuBackend.prepare

    def wrapped(self, kernel):
        launch = prepare(self, kernel)
        return lambda addresses: run(kernel, lambda: launch(addresses))

    CpuBackend.prepare = wrapped


def hold_kernels():
    """A kernel makes the file that HOLD names, and waits until it has been deleted."""
    hold = Path(os.environ["HOLD"])

    def held(kernel, launch):
        hold.touch()
        while hold.exists():
            time.sleep(0.01)
        launch()

    _around_launches(held)


def prolong_kernels():
    """A kernel with a large result starts again each time that it ends."""

    def endless(kernel, launch):
        launch()
        while kernel.outputs[0].size > 100_000:
            launch()

    _around_launches(endless)


def hold_steps():
    """Parsing an `erf` makes the file that HOLD names. While it is there, each `exp` is slow."""
    bind, hold = steps.bind, Path(os.environ["HOLD"])

    def held(op, *arguments):
        if op.name == "erf":
            hold.touch()
        if op.name == "exp" and hold.exists():
            time.sleep(0.02)
        return bind(op, *arguments)

    steps.bind = held


def hold_compiler():
    """While the file that HOLD names is there, LLVM writes to it and waits."""
    compile, hold = jit._Host.compile, Path(os.environ["HOLD"])

    def held(*arguments):
        if hold.exists():
            hold.write_text("compiling")
        while hold.exists():
            time.sleep(0.01)
        return compile(*arguments)

    jit._Host.compile = held


def slow_rules():
    """The backward rule of `exp` takes 20 ms."""
    rule = OPS["exp"].rules["x"]

    def slow(*arguments):
        time.sleep(0.02)
        return rule(*arguments)

    OPS["exp"].rules["x"] = slow


def break_kernels():
    def broken(*arguments):
        raise ZeroDivisionError("a secret of the server's")

    _around_launches(broken)


def skip_kernels():
    """Nothing is compiled or computed, so a result is whatever its memory held."""
    CpuBackend.prepare = lambda self, kernel: lambda addresses: None


def limit_files():
    """FILE_LIMITS has the soft limit and the hard one."""
    soft, hard = map(int, os.environ["FILE_LIMITS"].split())
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def shrink_send_buffers():
    """Replies that are not read back up after 128 KiB, and not after several megabytes."""
    listen = server._listen

    def shrunk(settings):
        listener, url = listen(settings)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        return listener, url

    server._listen = shrunk


def shorten_keep_alive():
    http_server._KEEP_ALIVE_SECONDS = 1


if __name__ == "__main__":
    for alteration in os.environ["ALTER"].split(","):
        globals()[alteration]()
    sys.exit(server.main(sys.argv[1:]))
