"""The memory that a kernel leaves behind, once it has been loaded and dropped.

python -m benchmarks.limits.kernel_churn [KERNELS]

Reads the heap's size from glibc, so it needs Linux. Exits with 1 if a target is missed.
"""

import ctypes
import gc
import itertools
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from benchmarks.page import publish, table
from gradwire_service.backends.cuda import nvrtc
from gradwire_service.backends.cuda.driver import EntryPoints, Function
from gradwire_service.backends.cuda.recorder import Recorder, Table
from gradwire_service.backends.llvm import jit
from gradwire_service.backends.llvm.builder import Builder

KERNELS = int(sys.argv[1]) if sys.argv[1:] else 640
SETTLING = 64  # kernels that come first, so that what is allocated once is not counted
MOST_BYTES = 256
# llvmlite never frees a 1.5 KB table that it makes for each run of LLVM's passes.
MOST_BYTES_COMPILING = 1800


class HeapCounts(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("allocated", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def heap_bytes():
    """Resident memory would hide a leak for as long as it fits in pages that are already there."""
    count = ctypes.CDLL(None).mallinfo2
    count.restype = HeapCounts
    counts = count()
    return counts.mapped + counts.allocated


def storing(number):
    builder = Builder(1)
    builder.store(builder.register(number), builder.arguments[0])
    return builder


def from_disk(_):
    jit.load.__wrapped__(storing, 0)  # past the memo, which would keep it


def compiled_by_llvm(number):
    jit.load_uncached(storing(number))


def compiled_by_nvrtc(number):
    source = f'extern "C" __global__ void store(long* x) {{ *x = {number}; }}'
    nvrtc.compile_cubin(source, "store", 90)


def script(number):
    recorder = Recorder(SimpleNamespace(entry_points=EntryPoints(*[0] * 6, {})))
    recorder.launch(Function(number, "store"), 1, [number])
    recorder.finish(Table(recorder.slots(number))).frame()


def bytes_left(load_and_drop):
    numbers = itertools.count(1)

    def heap_after(kernels):
        for number in itertools.islice(numbers, kernels):
            load_and_drop(number)
            if number % 16 == 0:
                gc.collect()
        return heap_bytes()

    before = heap_after(SETTLING)
    return (heap_after(KERNELS) - before) / KERNELS


CASES = [
    ("CPU, from the disk cache", from_disk, MOST_BYTES),
    ("CPU, newly compiled", compiled_by_llvm, MOST_BYTES_COMPILING),
    ("CUDA, compiled by NVRTC", compiled_by_nvrtc, MOST_BYTES),
    ("CUDA, a script that launches it", script, MOST_BYTES),
]


def main():
    with tempfile.TemporaryDirectory() as cache:
        jit.folder = Path(cache)
        left = [(name, bytes_left(load_and_drop), most) for name, load_and_drop, most in CASES]
    rows = [(name, round(size)) for name, size, _ in left]
    publish("kernel_churn", table(["Kernel", "Bytes left by each"], rows))
    return 0 if all(size <= most for _, size, most in left) else 1


if __name__ == "__main__":
    sys.exit(main())
