"""A stand-in for the CuPy driver, which runs the real CUDA source on the host.

It is strict where a GPU would be unforgiving. Work on a stream is put off until something waits
for it, fresh memory holds rubbish and ends at an unreadable page, and a misaligned access traps.
"""

import ctypes
import hashlib
import itertools
import mmap
import os
import re
import subprocess
import threading
import weakref
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from gradwire_service.backends.library import host_view
from support.servers import KERNELS

SHIM = Path(__file__).with_name("shim.h")
FLAGS = (
    "-std=c++17 -O1 -march=native -shared -fPIC -w -ffp-contract=off -fno-strict-aliasing "
    "-fno-gnu-unique -U_FORTIFY_SOURCE -fcf-protection=none "
    "-fsanitize=alignment -fsanitize-undefined-trap-on-error"
)
LIBC = ctypes.CDLL(None)
ONE_KERNEL_AT_A_TIME = threading.Lock()


def kernel_names(source):
    return sorted(set(re.findall(r"__launch_bounds__\(.*\)\n(\w+)\(", source)))


def build(source):
    text = "\n".join([SHIM.read_text(), source, *(f"EXPORT({k})" for k in kernel_names(source))])
    path = KERNELS / "emulated" / f"{hashlib.sha256((FLAGS + text).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        command = ["g++", *FLAGS.split(), "-x", "c++", "-", "-o", draft]
        subprocess.run(command, input=text.encode(), check=True)
        draft.replace(path)
    return ctypes.CDLL(str(path))


class Stream:
    def __init__(self):
        self.pending, self.finished = deque(), 0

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
    multiprocessors = 2

    def __init__(self, memory_limit=None):
        self.memory_limit = memory_limit or 1 << 32
        self.live = {}
        self.launches = itertools.count()
        self.current = threading.local()

    def create_stream(self):
        return Stream()

    def use(self, stream):
        self.current.stream = stream

    def allocate(self, size):
        if not size:
            return None, 0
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
        return owner, (end - size) // 16 * 16

    def allocate_pinned(self, size):
        return np.empty(size, np.uint8)

    def copy(self, target, source, size):
        self.current.stream.pending.append(lambda: ctypes.memmove(target, source, size))

    def load(self, source):
        library = build(source)

        def run(name, blocks, words):
            assert 0 < blocks < 2**31
            with ONE_KERNEL_AT_A_TIME:
                sizes = ctypes.c_long(blocks), words, ctypes.c_long(len(words))
                status = library[f"launch_{name}"](*sizes, next(self.launches) % 4)
            assert status == 0, ["", "wrong argument size", "threads parted at a barrier"][status]

        def launch(name, blocks, arguments):
            words = arguments.tobytes()
            self.current.stream.pending.append(lambda: run(name, blocks, words))

        return launch

    def matmul(self, x, y, out):
        left, right, product = map(host_view, (x, y, out))
        quietly = np.errstate(all="ignore")(np.matmul)
        self.current.stream.pending.append(lambda: quietly(left, right, product))
