"""What this process may use of the machine, or of its container."""

import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def _cgroup_numbers(*names: str) -> list[int]:
    """The numbers in those of the files that exist. One that says "max" sets no limit."""
    words = [
        w
        for name in names
        if (_CGROUP / name).exists()
        for w in (_CGROUP / name).read_text().split()
    ]
    return [int(word) for word in words] if all(map(str.isdecimal, words)) else []


def memory_bytes() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *_cgroup_numbers("memory.max", "memory/memory.limit_in_bytes")])


def cores() -> int:
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    quota = _cgroup_numbers("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(count, math.ceil(quota[0] / quota[1])) if quota else count
