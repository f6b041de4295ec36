"""Which idle buffers the pool keeps, and which it gives back."""

import subprocess
import sys

from gradwire_service import buffers
from support.servers import needs

MIB = 1 << 20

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


def test_a_program_of_many_sizes_soon_maps_no_new_pages(monkeypatch):
    mapped, map_pages = [], buffers._map_pages
    monkeypatch.setattr(buffers, "_map_pages", lambda size: mapped.append(size) or map_pages(size))
    pool = buffers.BufferPool(1024 * MIB)

    def blocks_mapped_by_a_run():
        mapped.clear()
        for size in 4, 6, 8, 12, 16, 24:
            pool.take(size * MIB)
        return len(mapped)

    assert blocks_mapped_by_a_run() == 6
    assert pool.idle_bytes() < 42 * MIB  # at first they make way for each other
    blocks_mapped_by_a_run()
    assert blocks_mapped_by_a_run() == 0
