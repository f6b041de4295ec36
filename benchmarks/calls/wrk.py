"""Load from wrk."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple


class Load(NamedTuple):
    calls_per_second: float
    p99_ms: float


def post(url, body, headers, connections, seconds):
    """Fails unless every call succeeded."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(body)
        script = Path(__file__).with_suffix(".lua")
        flags = "-t1", f"-c{connections}", f"-d{seconds}s", f"-s{script}", "--timeout=30s"
        flags += tuple(f"-H{name}: {value}" for name, value in headers.items())
        output = subprocess.check_output(["wrk", *flags, url, "--", file.name])
    calls, microseconds, p99, failures = map(float, output.splitlines()[-1].split())
    assert not failures, output.decode()
    return Load(calls / microseconds * 1e6, p99 / 1e3)
