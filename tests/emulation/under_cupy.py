"""`gradwire serve` with the real cupy_driver.py, CuPy and NVRTC, over stand-ins for the rest.

The stand-ins are CUDA's runtime, its driver and cuBLAS, and their work goes to the emulated GPU.
CuPy's own kernels cannot run there, so NumPy computes the routines, on the memory of CuPy's arrays.
Each of those calls must fit CuPy's function of the same name.

In the environment, POOLS=0 takes away the card's memory pools. FULL=module makes it too full to
load a kernel for `cos`, and FULL=cuBLAS for a second handle. It is always too full for an
allocation of exactly 8008 bytes.
"""

import contextlib
import ctypes
import inspect
import os
import sys
import tempfile
import threading
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.linalg
from cuda import bindings
from cupy_backends.cuda.api import runtime

from emulation import EmulatedDriver, Stream
from emulation.entry_points import Library, array_at
from emulation.linking import replace_in_cython, shared_library
from gradwire_service.backends.cuda import nvrtc
from gradwire_service.server import main

POOLS = int(os.getenv("POOLS", "1"))
NO_MEMORY, NOT_SUPPORTED = 2, 801
ERROR_NAMES = {NO_MEMORY: b"CUDA_ERROR_OUT_OF_MEMORY", 999: b"CUDA_ERROR_UNKNOWN"}
# Freeing without a pool waits for every stream, so threads take turns with all of them.
ONE_CALL_AT_A_TIME = threading.RLock()


def in_turn(function):
    def call(*arguments):
        with ONE_CALL_AT_A_TIME:
            return function(*arguments)

    return call


def write(address, value):
    c_void_p.from_address(address).value = value


class StandIn(Library):
    """What the driver and the runtime share: streams, events, memory and modules, by handle."""

    def __init__(self):
        super().__init__(EmulatedDriver(memory_limit=64 << 20))
        self.streams, self.events, self.modules, self.blas_streams = {}, {}, {}, {}
        self.pinned, self.no_stream, self.compiled = [], Stream(), threading.local()
        self.chosen = threading.local()

    def export(self, function, *parameters, **options):
        return super().export(in_turn(function), *parameters, **options)

    def stream(self, number):
        self.driver.use(self.streams[number])
        return self.streams[number]

    def create_stream(self, flags, *priority):
        assert flags == runtime.streamNonBlocking
        stream = Stream()
        self.streams[stream.ptr] = stream
        return stream.ptr

    def create_event(self, flags):
        event = SimpleNamespace()
        self.events[id(event)] = event
        return id(event)

    def record(self, event, stream):
        self.events[event].synchronize = self.stream(stream).record().synchronize

    def attribute(self, number, device):
        card = self.driver.card
        return {
            runtime.cudaDevAttrMultiProcessorCount: card.multiprocessors,
            runtime.cudaDevAttrMaxThreadsPerMultiProcessor: card.resident_threads,
            runtime.cudaDevAttrL2CacheSize: card.cache_bytes,
            runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio: card.float64_cost,
            runtime.cudaDevAttrMemoryPoolsSupported: POOLS,
        }.get(number, 0)

    def pool(self, device=0):
        if not POOLS:
            raise runtime.CUDARuntimeError(NOT_SUPPORTED)
        return 1

    def allocate(self, result, size, stream):
        self.pool()
        super().allocate(result, size, stream)

    def free(self, address, stream):
        self.pool()
        assert getattr(self.chosen, "device", None) == 0, "this thread would open another card"
        super().free(address, stream)

    def allocate_plain(self, result, size):
        assert size
        self.driver.use(self.no_stream)
        memory, address = self.driver.allocate(size)
        self.allocations[address] = memory
        write(result, address)

    def free_plain(self, address):
        assert threading.current_thread() is not threading.main_thread(), "the event loop waits"
        del self.allocations[address]
        for stream in (*self.streams.values(), self.no_stream):
            stream.synchronize()

    def in_runtime(self, allocate):
        def malloc(size, *stream):
            if size == 8008:
                raise runtime.CUDARuntimeError(NO_MEMORY)
            result = c_uint64()
            allocate(ctypes.addressof(result), size, *stream)
            return result.value

        return malloc

    def allocate_pinned(self, size, flags):
        self.pinned.append(self.driver.allocate_pinned(size))
        return self.pinned[-1].ctypes.data

    def memcpy(self, target, source, size, kind, stream):
        assert kind == runtime.memcpyDefault
        self.copy(target, source, size, stream)

    def noting_sources(self, cached_cubin):
        """The emulation needs the source of the cubin that this thread loads next."""

        def compile(source, *arguments):
            cubin = cached_cubin(source, *arguments)
            self.compiled.last = SimpleNamespace(source=source, cubin=cubin)
            return cubin

        return compile

    def load_module(self, result, image):
        module = self.compiled.last
        assert ctypes.string_at(image, len(module.cubin)) == module.cubin
        if os.getenv("FULL") == "module" and b"_cos_" in module.cubin:
            raise MemoryError
        self.modules[id(module)] = module
        write(result, id(module))

    def get_function(self, result, handle, name):
        module = self.modules[handle]
        assert b".text.%s\0" % name in module.cubin
        module.function = self.driver.load(module.source, name.decode())
        write(result, module.function.handle)

    def gemm(self, dtype, handle, *arguments, **options):
        super().gemm(dtype, self.blas_streams[handle], *arguments, **options)

    def create_blas(self, result):
        if os.getenv("FULL") == "cuBLAS" and self.blas_streams:
            raise MemoryError
        write(result, handle := len(self.blas_streams) + 1)
        self.blas_streams[handle] = None


def name_error(status, result):
    c_char_p.from_address(result).value = ERROR_NAMES[status]


def runtime_functions(gpu):
    properties = {"name": b"stand-in", "major": 9, "minor": 0}
    functions = {
        "_ensure_context": lambda: None,
        "getDeviceCount": lambda: 1,
        "getDevice": lambda: 0,
        "setDevice": lambda device: setattr(gpu.chosen, "device", device),
        "getDeviceProperties": lambda device: properties,
        "deviceGetAttribute": gpu.attribute,
        "memGetInfo": lambda: (gpu.driver.memory_limit,) * 2,
        "deviceGetMemPool": gpu.pool,
        "memPoolSetAttribute": lambda pool, attribute, value: None,
        "mallocAsync": gpu.in_runtime(gpu.allocate),
        "freeAsync": gpu.free,
        "malloc": gpu.in_runtime(gpu.allocate_plain),
        "free": gpu.free_plain,
        "hostAlloc": gpu.allocate_pinned,
        "memcpyAsync": gpu.memcpy,
        "streamCreateWithFlags": gpu.create_stream,
        "streamCreateWithPriority": gpu.create_stream,
        "streamSynchronize": lambda stream: gpu.stream(stream).synchronize(),
        "streamDestroy": lambda stream: None,
        "eventCreateWithFlags": gpu.create_event,
        "eventRecord": gpu.record,
        "eventSynchronize": lambda event: gpu.events[event].synchronize(),
        "eventDestroy": gpu.events.pop,
    }
    return {name: in_turn(function) for name, function in functions.items()}


def driver_functions(gpu):
    def look_up(name, result, version, flags, status):
        """How cuda.bindings finds each function, by its name without a version."""
        write(result, functions.get(name.decode()) or functions.get(f"{name.decode()}_v2"))

    functions = {
        "cuGetProcAddress_v2": gpu.export(look_up, c_char_p, c_void_p, c_int, c_uint64, c_void_p),
        "cuLaunchKernel": gpu.entry_points.launch,
        "cuMemAllocAsync": gpu.entry_points.allocate,
        "cuMemFreeAsync": gpu.entry_points.free,
        "cuMemAlloc_v2": gpu.export(gpu.allocate_plain, c_void_p, c_size_t),
        "cuMemFree_v2": gpu.export(gpu.free_plain, c_uint64),
        "cuMemcpyAsync": gpu.entry_points.copy,
        "cuMemsetD8Async": gpu.entry_points.fill,
        "cuStreamSynchronize": gpu.entry_points.synchronize,
        "cuModuleLoadData": gpu.export(gpu.load_module, c_void_p, c_void_p),
        "cuModuleGetFunction": gpu.export(gpu.get_function, c_void_p, c_void_p, c_char_p),
        "cuModuleUnload": gpu.export(gpu.modules.pop, c_void_p),
        "cuGetErrorName": gpu.export(name_error, c_int, c_void_p),
        "cuGetErrorString": gpu.export(name_error, c_int, c_void_p),
    }
    return functions


def cublas_functions(gpu):
    return {
        "cublasCreate_v2": gpu.export(gpu.create_blas, c_void_p, out_of_memory=3),
        "cublasSetStream_v2": gpu.export(gpu.blas_streams.__setitem__, c_void_p, c_void_p),
        "cublasSgemmStridedBatched_64": gpu.entry_points.gemm[np.dtype("f4")],
        "cublasDgemmStridedBatched_64": gpu.entry_points.gemm[np.dtype("f8")],
        "cublasGemmStridedBatchedEx_64": gpu.entry_points.gemm[np.dtype("f2")],
    }


def install(gpu, folder):
    """cuBLAS and cuSOLVER lie where their wheels would, ahead of any real ones."""
    major = int(bindings.__version__.partition(".")[0])
    shared_library(folder / "libcuda.so.1", driver_functions(gpu))
    for wheel, name, functions in (
        ("cublas", f"libcublasLt.so.{major}", {}),
        ("cublas", f"libcublas.so.{major}", cublas_functions(gpu)),
        ("cusolver", f"libcusolver.so.{major - 1}", {}),
    ):
        place = wheel if major == 12 else f"cu{major}"
        shared_library(folder / "nvidia" / place / "lib" / name, functions)
    sys.path.insert(0, str(folder))
    replace_in_cython(runtime, runtime_functions(gpu))
    nvrtc.cached_cubin = gpu.noting_sources(nvrtc.cached_cubin)


class CheckedAgainst:
    """A module of NumPy, but only with the names and the signatures that CuPy's has too."""

    def __init__(self, numpy, cupy):
        self._modules = numpy, cupy

    def __getattr__(self, name):
        ours, theirs = (getattr(module, name) for module in self._modules)
        if inspect.ismodule(theirs):
            return CheckedAgainst(ours, theirs)
        if not inspect.isfunction(theirs):
            return ours

        def checked(*arguments, **options):
            inspect.signature(theirs).bind(*arguments, **options)
            return ours(*arguments, **options)

        return checked


def compute_routines_in_numpy():
    import cupy  # only now, since its modules copy the runtime's functions as they are imported

    from gradwire_service.backends.cuda import cupy_driver

    def in_numpy(x):
        strides = [stride // x.itemsize for stride in x.strides]
        return array_at(x.data.ptr, x.dtype, x.shape, strides)

    class WithNumPy(cupy_driver.CupyDriver):
        scipy_linalg = scipy.linalg  # CuPy's needs all of cuBLAS to be imported

        @contextlib.contextmanager
        def arrays(self, addresses, views):
            with super().arrays(addresses, views) as (xp, arrays), np.errstate(all="ignore"):
                cupy.cuda.get_current_stream().synchronize()
                yield CheckedAgainst(np, xp), list(map(in_numpy, arrays))

    cupy_driver.CupyDriver = WithNumPy


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        install(StandIn(), Path(folder))
        compute_routines_in_numpy()
        status = main(sys.argv[1:])
    sys.exit(status)
