"""The defaults that depend on the machine, or on its container."""

import psutil
import pytest

from gradwire_service import machine
from gradwire_service.settings import Settings
from support.callers import (
    MIB,
)


@pytest.mark.parametrize(
    ("membership", "files", "memory", "cores"),
    [
        (None, {}, None, None),
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, None, None),
        ("0::/", {"memory.max": MIB, "cpu.max": "150000 100000"}, MIB, 2),
        ("0::/", {"memory.max": 2**62, "cpu.max": "99900000 100000"}, None, None),
        ("0::/a/b", {"a/b/memory.max": MIB, "a/b/cpu.max": "20000 100000"}, MIB, 1),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": MIB, "memory.max": 2**30}, MIB, None),
        ("4:memory:/docker/a", {"memory/memory.limit_in_bytes": MIB}, MIB, None),
        ("4:memory:/a\n1:cpu:/", {"memory/a/memory.limit_in_bytes": MIB}, MIB, None),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, None, None),
        (
            "1:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": 30, "cpu/a/cpu.cfs_period_us": 10},
            None,
            3,
        ),
    ],
)
def test_the_defaults_follow_the_cgroup(tmp_path, monkeypatch, membership, files, memory, cores):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16), raising=False)
    settings = Settings()
    assert settings.memory_budget_bytes == (memory or psutil.virtual_memory().total) // 2
    assert settings.threads == (cores or 16)
