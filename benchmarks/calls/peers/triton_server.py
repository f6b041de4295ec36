"""The Triton inside PyTriton's wheel, on triton_models/. Takes its HTTP and gRPC ports."""

import os
import shutil
import sys
from pathlib import Path

from pytriton.utils.distribution import get_libs_path, get_root_module_path, get_stub_path


def main():
    http_port, grpc_port = sys.argv[1:]
    here, wheel = Path(__file__).parent, get_root_module_path() / "tritonserver"
    models = shutil.copytree(here / "triton_models", Path.cwd() / "models")
    shutil.copy(here / "fastest.py", models / "digamma/1")
    backends = shutil.copytree(wheel / "backends", Path.cwd() / "backends")
    shutil.copy(get_stub_path("{}.{}".format(*sys.version_info)), backends / "python")
    flags = {
        "model-repository": models,
        "backend-directory": backends,
        "http-address": "127.0.0.1",
        "http-port": http_port,
        "grpc-address": "127.0.0.1",
        "grpc-port": grpc_port,
        "allow-metrics": "false",
    }
    os.environ["LD_LIBRARY_PATH"] += f":{get_libs_path()}"
    server = wheel / "bin/tritonserver"
    os.execv(server, [server, *(f"--{name}={value}" for name, value in flags.items())])


if __name__ == "__main__":
    main()
