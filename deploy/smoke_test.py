"""Run a built image much as the compose files do. check_image.sh calls this."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

PORT = 8123  # not the default, so that the health check must follow the setting
KEY = secrets.token_hex(32)

COMPILE_WITH_NVRTC = """
import cupy
from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

source = b'''#include <cuda_fp16.h>
extern "C" __global__ void twice(__half* x) { x[threadIdx.x] += x[threadIdx.x]; }'''
options = [b"--gpu-architecture=sm_90", f"-I{find_nvidia_header_directory('cudart')}".encode()]
_, program = nvrtc.nvrtcCreateProgram(source, b"twice.cu", 0, [], [])
(status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, status
_, size = nvrtc.nvrtcGetCUBINSize(program)
print(f"CuPy {cupy.__version__}, NVRTC {nvrtc.nvrtcVersion()[1:]}, a cubin of {size} bytes")
"""


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def expect(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


class Container:
    """The image with a read-only root, an empty /tmp and new volumes.

    `buildah run` needs to write to the root, so this enters it with chroot, taking the user,
    the variables and the commands from the image.
    """

    def __init__(self, image: str, work: Path) -> None:
        description = json.loads(output("buildah", "inspect", "--type", "image", image))
        self.config = description["Docker"]["config"]
        self.variables = dict(each.split("=", 1) for each in self.config["Env"])
        self.root = Path(output("buildah", "mount", output("buildah", "from", image)))
        output("mount", "--bind", "--read-only", self.root, self.root)
        # Docker starts a named volume as a copy of the image's folder, with its owner.
        for number, volume in enumerate(self.config["Volumes"]):
            folder, copy = self.root / volume.lstrip("/"), work / f"volume-{number}"
            output("cp", "--archive", folder, copy)
            output("mount", "--bind", copy, folder)
        self.cache = self.root / self.variables["GRADWIRE_CACHE_DIR"].lstrip("/")
        output("mount", "--types", "proc", "proc", self.root / "proc")
        for name in ("tmp", "dev"):
            output("mount", "--types", "tmpfs", "-o", "noexec", "tmpfs", self.root / name)
        for device in ("dev/null", "dev/urandom"):
            (self.root / device).touch()
            output("mount", "--bind", f"/{device}", self.root / device)
        (self.root / "dev/shm").mkdir()
        (self.root / "dev/shm").chmod(0o1777)

    def start(self, command: list[str]) -> subprocess.Popen[bytes]:
        enter = ["chroot", f"--userspec={self.config['User'] or 0}", "--groups=", self.root]
        return subprocess.Popen([*enter, *command], env=self.variables, stdin=subprocess.DEVNULL)

    def healthy(self) -> bool:
        return self.start(self.config["Healthcheck"]["Test"][1:]).wait() == 0

    @contextmanager
    def serving(self) -> Iterator[Path]:
        """Start the image's own command and wait for health. Yields its folder in /proc."""
        server = self.start(self.config["Entrypoint"] + self.config["Cmd"])
        try:
            deadline = time.monotonic() + 120
            while not self.healthy():
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit("FAILED: the server did not become healthy")
                time.sleep(2)
            yield Path("/proc", str(server.pid))
            server.terminate()
            expect(server.wait(60) in (0, -signal.SIGTERM), "it stops on SIGTERM")
        finally:
            server.kill()


def call(method: str, path: str, fields: object = None) -> Any:
    connection = HTTPConnection("127.0.0.1", PORT, timeout=120)
    body = None if fields is None else json.dumps(fields)
    connection.request(method, path, body, {"Authorization": f"Bearer {KEY}"})
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    if response.status >= 300:
        sys.exit(f"FAILED: {method} {path} gave {text}")
    return json.loads(text)


def check_call() -> None:
    reply = call("POST", "/v1/ops/cumprod/grad", {"x": [0, 2, 3], "out_grad": [1, 1, 1]})
    expect(reply["x_grad"]["data"] == [9, 0, 0], f"the gradient of cumprod is [9, 0, 0]: {reply}")


def check_confinement(process: Path) -> None:
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    users = set(status["Uid"].split())
    expect("0" not in users, f"the server is not root: its user is {', '.join(users)}")
    expect(bool(os.statvfs(process / "root").f_flag & os.ST_RDONLY), "its root is read-only")


def main(target: str, work: Path) -> None:
    output("ip", "link", "set", "lo", "up")
    container = Container(f"localhost/gradwire:{target}", work)
    expect(container.variables["GRADWIRE_DEVICE"] == target, f"the image's device is {target}")
    if target == "cuda":
        status = container.start(["python3", "-c", COMPILE_WITH_NVRTC]).wait()
        expect(status == 0, "CuPy imports and NVRTC compiles")
    container.variables |= {
        "GRADWIRE_API_KEYS": KEY,
        "GRADWIRE_DEVICE": "cpu",  # no GPU is passed in
        "GRADWIRE_PORT": str(PORT),
        "GRADWIRE_WARM_UP": "false",
    }
    with container.serving() as process:
        check_call()
        check_confinement(process)
        call("PUT", "/v1/data/prices", {"data": [1, 2]})
        kept = call("POST", "/v1/tensors", {"data": [3, 4]})["id"]
    with container.serving():
        expect(call("GET", "/v1/data/prices")["data"] == [1, 2], "saved data outlasts a restart")
        expect(call("GET", f"/v1/tensors/{kept}")["data"] == [3, 4], "so does a kept tensor")
    expect(any(container.cache.rglob("*.nbc")), "compiled kernels are in the volume")
    expect(not container.healthy(), "the health check fails once the server has stopped")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
