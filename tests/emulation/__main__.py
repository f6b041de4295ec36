"""`gradwire serve` on the emulated GPU. FAULT in the environment makes that GPU misbehave."""

import functools
import os
import sys

from emulation import EmulatedDriver
from gradwire_service.backends import cuda
from gradwire_service.server import main


class Miscompiling(EmulatedDriver):
    def load(self, source):
        return super().load(source.replace("half = seat.team / 2", "half = seat.team / 4"))


class Crowded(EmulatedDriver):
    """Runs out of memory, as if another process had taken it, when asked for exactly 8008 bytes."""

    def allocate(self, size):
        if size == 8008:
            raise MemoryError
        return super().allocate(size)


class Failing(EmulatedDriver):
    """Suffers a sticky error when asked for exactly 8008 bytes."""

    sound = True

    def allocate(self, size):
        self.sound &= size != 8008
        if not self.sound:
            raise RuntimeError("cudaErrorIllegalAddress")
        return super().allocate(size)

    def is_sound(self):
        return self.sound


faults = {"miscompile": Miscompiling, "memory": Crowded, "sticky": Failing}
driver = faults.get(os.getenv("FAULT"), EmulatedDriver)
cuda.open_driver = lambda index, memory_limit, cache: driver(memory_limit)
# Small staging buffers, so that tensors of the tests' sizes go through them in several turns.
cuda.CudaBackend = functools.partial(cuda.CudaBackend, staging_bytes=100_000)
sys.exit(main(sys.argv[1:]))
