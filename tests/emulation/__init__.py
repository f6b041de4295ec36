"""A stand-in for the CuPy driver, which runs the real CUDA source on the host.

It is strict where a GPU would be unforgiving. Work on a stream is put off until something waits
for it, fresh memory holds rubbish and ends at an unreadable page, and a misaligned access traps.
"""

import contextlib
import ctypes
import functools
import hashlib
import itertools
import mmap
import os
import subprocess
import threading
import weakref
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.linalg

from emulation.entry_points import Library, array_at
from gradwire_service.backends import Buffer
from gradwire_service.backends.cuda.driver import Card, Function
from support.servers import KERNELS

HERE = Path(__file__).parent
FLAGS = (
    "-std=c++20 -O1 -march=native -pipe -shared -fPIC -nostdlib -w -fno-exceptions "
    "-fno-asynchronous-unwind-tables -ffp-contract=off -fno-math-errno -fno-strict-aliasing "
    "-fno-gnu-unique -fno-semantic-interposition -U_FORTIFY_SOURCE -fcf-protection=none "
    "-fsanitize=alignment -fsanitize-undefined-trap-on-error"
)
LIBC = ctypes.CDLL(None)
ONE_KERNEL_AT_A_TIME = threading.Lock()
# A missing barrier shows in only one order of the threads. By default the order keeps changing.
ORDER = ["alternating", "forward", "backward"].index(os.getenv("THREAD_ORDER", "alternating"))


def build(text, flags=FLAGS):
    path = KERNELS / "emulated" / f"{hashlib.sha256((flags + text).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        command = ["g++", *flags.split(), "-x", "c++", "-", "-o", draft]
        subprocess.run(command, input=text.encode(), check=True)
        draft.replace(path)
    return str(path)


@functools.cache
def scheduler():
    """Kernels are linked to nothing, and find its symbols and libm's when they are loaded."""
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    launch = ctypes.CDLL(build((HERE / "fibers.cpp").read_text()), ctypes.RTLD_GLOBAL).launch
    launch.restype = ctypes.c_bool
    return launch


class Stream:
    def __init__(self):
        self.pending, self.finished, self.ptr = deque(), 0, id(self)

    def run_until(self, count):
        while self.finished < count:
            self.finished += 1
            self.pending.popleft()()

    def record(self):
        count = self.finished + len(self.pending)
        return SimpleNamespace(synchronize=lambda: self.run_until(count))

    def synchronize(self):
        self.record().synchronize()


class Allocation:
    pass


class EmulatedDriver:
    name = "cuda:0 (emulated)"
    scipy_linalg = scipy.linalg
    card = Card(multiprocessors=2, resident_threads=2048, cache_bytes=32 << 20, float64_cost=2)

    def __init__(self, memory_limit=None):
        self.memory_limit = memory_limit or 1 << 32
        self.live = {}
        self.launches = itertools.count()
        self.current = threading.local()
        self.library, self.kernels = Library(self), {}
        self.entry_points = self.library.entry_points

    def create_stream(self):
        return Stream()

    def create_blas(self, stream):
        return stream.ptr

    def use(self, stream):
        self.current.stream = stream

    def allocate(self, size):
        if not size:
            return Buffer(None, 0)
        if size + sum(list(self.live.values())) > self.memory_limit:
            raise MemoryError
        pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        block = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
        block[:] = 0xA5
        end = block.ctypes.data + pages
        assert LIBC.mprotect(ctypes.c_void_p(end), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        owner, stream = Allocation(), self.current.stream
        self.live[end] = size

        def release():  # as in CUDA's pool, work already on the stream may still use the memory
            del self.live[end]
            stream.pending.append(lambda: block)

        weakref.finalize(owner, release)
        # The kernels need no more alignment than this, and it leaves less room for an overrun.
        return Buffer(owner, (end - size) // 16 * 16)

    def free(self, address):
        self.library.free(address, self.current.stream.ptr)

    def allocate_pinned(self, size):
        return np.empty(size, np.uint8)

    def copy(self, target, source, size):
        self.library.copy(target, source, size, self.current.stream.ptr)

    def load(self, source, name):
        source = source.replace("(::", "(__builtin_")  # the C library's functions
        text = "\n".join([(HERE / "shim.h").read_text(), source, f"EXPORT({name})"])
        with ONE_KERNEL_AT_A_TIME:
            scheduler()
        library = ctypes.CDLL(build(text))
        function = Function(id(library), name)
        self.kernels[function.handle] = library, weakref.ref(function)
        return function

    def launch(self, stream, handle, blocks, struct):
        library, loaded = self.kernels[handle]
        size = ctypes.c_long.in_dll(library, "argument_bytes").value
        assert size <= 4096
        arguments = ctypes.string_at(struct, size)

        def run():
            assert loaded(), "a kernel was dropped before its stream ran it"
            with ONE_KERNEL_AT_A_TIME:
                turn = next(self.launches) % 4
                finished = scheduler()(library.call, arguments, ctypes.c_long(blocks), turn, ORDER)
            assert finished, "threads parted at a barrier"

        stream.pending.append(run)

    def matmul(self, stream, a, b, c):
        multiply = np.errstate(all="ignore")(np.matmul)
        stream.pending.append(lambda: multiply(a.astype(c.dtype), b.astype(c.dtype), c))

    @contextlib.contextmanager
    def arrays(self, addresses, views):
        self.current.stream.synchronize()
        with np.errstate(all="ignore"):
            yield np, [array_at(addresses[view.buffer] + view.offset, *view[2:]) for view in views]
