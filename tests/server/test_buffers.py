"""The pool of buffers, when the system has little memory to give."""

import subprocess
import sys

from support.servers import needs

UNDER_A_LIMIT = """
import resource
import psutil
import pytest
from gradwire_service.buffers import BufferPool

MIB = 1 << 20
pool = BufferPool(1024 * MIB)
limit = psutil.Process().memory_info().vms + 200 * MIB
idle = [pool.take(100 * MIB) for _ in range(4)]
del idle
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
held = pool.take(50 * MIB)  # there is room only once several idle buffers have gone
assert pool.idle_bytes() == 0
with pytest.raises(MemoryError):
    pool.take(200 * MIB)
"""


def test_idle_buffers_are_given_up_before_a_memory_error():
    needs(sys.platform == "linux", "Linux, to limit the address space")
    subprocess.run([sys.executable, "-c", UNDER_A_LIMIT], check=True)
