"""What this process may use of the machine, or of its container."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _groups(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, whose limits apply too.

    In version 2 the controller has no name.
    """
    own = Path()
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
    return (_CGROUP / controller / group for group in (own, *own.parents))


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group that sets a limit. "max" and -1 set none."""
    for group in _groups(controller):
        words = [word for name in names for word in _read(group / name).split()]
        if words and all(map(str.isdecimal, words)):
            yield [int(word) for word in words]


def memory_bytes() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = *_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")
    return min([physical, *(limit for (limit,) in limits)])


def cores() -> int:
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    quotas = *_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([count, *(math.ceil(quota / period) for quota, period in quotas)])
