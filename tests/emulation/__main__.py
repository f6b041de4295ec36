"""`gradwire serve` on the emulated GPU. FAULT in the environment makes that GPU misbehave."""

import contextlib
import functools
import os
import sys
from types import SimpleNamespace

import numpy as np

from emulation import EmulatedDriver, Stream
from gradwire_service.backends import cuda
from gradwire_service.server import main
from support import fusion


class Miscompiling(EmulatedDriver):
    def load(self, source, name):
        return super().load(source.replace("me.lane ^ (reach", "me.lane | (reach"), name)


class Crowded(EmulatedDriver):
    """Runs out of memory, as if another process had taken it, when asked for exactly 8008 bytes."""

    def allocate(self, size):
        if size == 8008:
            raise MemoryError
        return super().allocate(size)


class Failing(EmulatedDriver):
    """Suffers a sticky error when asked for exactly 8008 bytes."""

    def allocate(self, size):
        if size == 8008:
            self.allocate = Stream.synchronize = self.fail
            self.fail()
        return super().allocate(size)

    def fail(self, *_):
        raise RuntimeError("cudaErrorIllegalAddress")


def misindexing(kernel):
    class Misindexing(EmulatedDriver):
        """One kind of kernel takes every index for 0."""

        def load(self, source, name):
            wrong = source.replace("(checked(", "(0 * checked(")
            return super().load(wrong if name.startswith(kernel) else source, name)

    return Misindexing


class Mistaken(EmulatedDriver):
    def matmul(self, stream, a, b, c):
        super().matmul(stream, a[:, ::-1], b, c)


class Misfactoring(EmulatedDriver):
    @contextlib.contextmanager
    def arrays(self, addresses, views):
        with super().arrays(addresses, views) as (_, arrays):
            linalg = SimpleNamespace(cholesky=np.tril)
            yield SimpleNamespace(**{**vars(np), "linalg": linalg}), arrays


faults = {
    "logsumexp": Miscompiling,
    "take": misindexing("map_gather_float32"),
    "scatter_add": misindexing("map_scatter"),
    "matmul": Mistaken,
    "cholesky": Misfactoring,
    "memory": Crowded,
    "sticky": Failing,
}
driver = faults.get(os.getenv("FAULT"), EmulatedDriver)
cuda.open_driver = lambda index, memory_limit, cache: driver(memory_limit)
# Small staging buffers, so that tensors of the tests' sizes go through them in several turns.
cuda.CudaBackend = functools.partial(cuda.CudaBackend, staging_bytes=100_000)
fusion.apply_from_environment()
sys.exit(main(sys.argv[1:]))
