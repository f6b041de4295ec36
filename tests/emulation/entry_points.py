"""The functions of CUDA's driver and of cuBLAS that a script calls, with their C signatures."""

import ctypes
import traceback
from ctypes import c_int, c_int64, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from functools import partial

import numpy as np

from gradwire._core import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from gradwire_service.backends.cuda.driver import OUT_OF_MEMORY, THREADS, EntryPoints

UNKNOWN_ERROR, CUBLAS_STATUS_ALLOC_FAILED = 999, 3
MATRIX = c_uint64, c_int64, c_int64  # its address, leading dimension and stride in the batch
TYPED_MATRIX = c_uint64, c_int, c_int64, c_int64  # with a cudaDataType after the address
DATA_TYPES = {0: FLOAT32, 2: FLOAT16, 14: BFLOAT16}
CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT = 68, -1


def gemm(matrix):
    """The parameters of a strided batched product, as far as the size of the batch."""
    return c_void_p, c_int, c_int, *[c_int64] * 3, c_void_p, *matrix * 2, c_void_p, *matrix, c_int64


def array_at(address, dtype, shape, strides):
    memory = (ctypes.c_char * dtype.itemsize).from_address(address)
    first = np.frombuffer(memory, f"V{dtype.itemsize}")  # as_strided does not know bfloat16
    steps = [n * dtype.itemsize for n in strides]
    return np.lib.stride_tricks.as_strided(first, shape, steps).view(dtype)


def column_major(dtype, batch, rows, columns, transposed, address, leading, stride):
    assert transposed in (0, 1)
    assert leading >= (columns if transposed else rows), "cuBLAS refuses this leading dimension"
    strides = (leading, 1) if transposed else (1, leading)
    return array_at(address, dtype, (batch, rows, columns), (stride, *strides))


class Library:
    """Its callbacks work for as long as it lives. A cuBLAS handle is its stream's number."""

    def __init__(self, driver):
        self.driver, self.allocations, self.callbacks = driver, {}, []
        blas = partial(self.export, out_of_memory=CUBLAS_STATUS_ALLOC_FAILED)
        gemm_ex = blas(self.gemm_ex, *gemm(TYPED_MATRIX), c_int, c_int)
        self.entry_points = EntryPoints(
            self.export(self.launch, c_void_p, *[c_uint] * 7, *[c_void_p] * 3),
            self.export(self.allocate, c_void_p, c_size_t, c_void_p),
            self.export(self.free, c_uint64, c_void_p),
            self.export(self.copy, c_uint64, c_uint64, c_size_t, c_void_p),
            self.export(self.fill, c_uint64, c_ubyte, c_size_t, c_void_p),
            self.export(lambda stream: self.stream(stream).synchronize(), c_void_p),
            {
                FLOAT32: blas(partial(self.gemm, FLOAT32), *gemm(MATRIX)),
                FLOAT64: blas(partial(self.gemm, FLOAT64), *gemm(MATRIX)),
                FLOAT16: gemm_ex,
                BFLOAT16: gemm_ex,
            },
        )

    def export(self, function, *parameters, out_of_memory=OUT_OF_MEMORY):
        def with_status(*arguments):
            try:
                function(*arguments)
            except MemoryError:
                return out_of_memory
            except Exception:
                traceback.print_exc()
                return UNKNOWN_ERROR
            return 0

        self.callbacks.append(ctypes.CFUNCTYPE(c_int, *parameters)(with_status))
        return ctypes.cast(self.callbacks[-1], c_void_p).value

    def stream(self, number):
        assert number == self.driver.current.stream.ptr
        return self.driver.current.stream

    def launch(self, handle, blocks, *rest):
        *sizes, shared_bytes, stream, parameters, extra = rest
        assert 0 < blocks < 2**31
        assert (sizes, shared_bytes, extra) == ([1, 1, THREADS, 1, 1], 0, None)
        self.driver.launch(self.stream(stream), handle, blocks, c_void_p.from_address(parameters))

    def allocate(self, result, size, stream):
        assert size
        assert self.stream(stream)
        memory, address = self.driver.allocate(size)
        self.allocations[address] = memory
        c_uint64.from_address(result).value = address

    def free(self, address, stream):
        assert self.stream(stream)
        del self.allocations[address]

    def copy(self, target, source, size, stream):
        self.stream(stream).pending.append(lambda: ctypes.memmove(target, source, size))

    def fill(self, address, byte, size, stream):
        self.stream(stream).pending.append(lambda: ctypes.memset(address, byte, size))

    def gemm(self, dtype, handle, transposes_a, transposes_b, m, n, k, alpha, *rest, factors=None):
        a, b, beta, c, batch = rest[:3], rest[3:6], rest[6], rest[7:10], rest[10]
        assert [array_at(each, dtype, (), ()) for each in (alpha, beta)] == [1, 0]
        self.driver.matmul(
            self.stream(handle),
            column_major(factors or dtype, batch, m, k, transposes_a, *a),
            column_major(factors or dtype, batch, k, n, transposes_b, *b),
            column_major(dtype, batch, m, n, False, *c),
        )

    def gemm_ex(self, *arguments):
        *arguments, compute, algorithm = arguments
        c, b, a = (DATA_TYPES[arguments.pop(place)] for place in (17, 12, 8))
        assert (compute, algorithm) == (CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT)
        assert a == b, "cuBLAS has no product of two dtypes"
        assert c == FLOAT32, "cuBLAS may add a split sum's parts in the result's dtype"
        self.gemm(c, *arguments, factors=a)
