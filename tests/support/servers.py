"""Real servers for the tests to call."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KERNELS = ROOT / ".kernels"
_QUICK_START = "--port=0", "--device=cpu", "--no-warm-up"


def environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GRADWIRE_", "OTEL_"))}
    return {**inherited, "GRADWIRE_CACHE_DIR": str(KERNELS), **variables}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return result


@dataclass
class Server:
    process: subprocess.Popen
    log_path: Path | None
    url: str = ""

    @property
    def log(self):
        return self.log_path.read_text()


@contextmanager
def serve(*flags, program=("-m", "gradwire", "serve"), start=subprocess.Popen, **variables):
    command = [sys.executable, *program, *_QUICK_START, *flags]
    with (
        tempfile.NamedTemporaryFile() as log,
        tempfile.TemporaryDirectory() as data,
        start(
            command, stderr=log, env=environment(**{"GRADWIRE_DATA_DIR": data, **variables})
        ) as process,
    ):
        server = Server(process, Path(log.name))

        def started():
            assert process.poll() is None, server.log
            return re.search(r"compiling|ready on", server.log)

        try:
            wait_for(started)
            server.url = re.search(r"listening on ([\w:/.\[\]]+)", server.log)[1]
            yield server
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


@contextmanager
def serve_to_pipe(*flags, blocking=True):
    """A server whose log goes to `process.stderr`, which nothing reads unless the test does."""
    command = [sys.executable, "-m", "gradwire", "serve", "--attached", *_QUICK_START, *flags]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    prepare = partial(os.set_blocking, 2, blocking)
    with subprocess.Popen(
        command, env=environment(), text=True, preexec_fn=prepare, **pipes
    ) as process:
        try:
            yield Server(process, None, process.stdout.readline().strip())
        finally:
            process.kill()


def needs(available, what):
    """Skip where a tool is missing, except in CI, which installs them all."""
    if not available:
        (pytest.fail if os.getenv("CI") else pytest.skip)(f"needs {what}")


def serve_emulated(*flags, **variables):
    needs(sys.platform == "linux" and shutil.which("g++"), "g++ on Linux, to emulate a GPU")
    tests = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    return serve(
        "--device=cuda", *flags, program=("-m", "emulation"), PYTHONPATH=tests, **variables
    )


@contextmanager
def serve_on(backend, *flags, **variables):
    """`backend` is cpu, emulated or cuda, with "+float32" for the five ops in that arithmetic."""
    backend, _, arithmetic = backend.partition("+")
    variables.setdefault("GRADWIRE_NARROW_ARITHMETIC", arithmetic or "float64")
    # Three threads, so that work is shared out unevenly, and in the same way on every machine.
    start = serve_emulated if backend == "emulated" else partial(serve, f"--device={backend}")
    with start("--threads=3", *flags, **variables) as server:
        wait_for(lambda: "ready on" in server.log or server.process.poll() is not None, 600)
        assert "ready on" in server.log, server.log
        yield server


def serve_fusing(backend, when):
    """`when` is "always", "never" or "tiled"."""
    if backend.startswith("emulated"):
        return serve_on(backend, FUSE=when)
    program = (str(ROOT / "tests" / "support" / "fusion.py"),)
    return serve_on(backend, program=program, FUSE=when)


def run_gradwire(*arguments, **variables):
    command = [sys.executable, "-m", "gradwire", *map(str, arguments)]
    options = {"capture_output": True, "text": True, "timeout": 120}
    return subprocess.run(command, env=environment(**variables), **options)
