"""Starting the peers' servers, which get no network but loopback."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support import gateways
from support.servers import ROOT, wait_for

PEERS, ENVIRONMENTS = ROOT / "benchmarks/calls/peers", ROOT / "build/peers"
HOST = "127.0.0.1"


def in_isolation(main):
    """The result of `main`, which runs in a copy of this process that has only loopback."""
    if os.getenv("ISOLATED"):
        return main()
    if not (shutil.which("wrk") and gateways.can_isolate()):
        return "this needs wrk, unshare, ip and user namespaces"
    # PyTriton leaves its shared memory behind.
    own_memory = "sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"
    command = gateways.isolated(*own_memory, sys.executable, *sys.orig_argv[1:])
    return subprocess.call(command, env=os.environ | {"ISOLATED": "1"})


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def listening(port):
    with suppress(ConnectionRefusedError), socket.create_connection((HOST, port)):
        return True
    return False


@contextmanager
def running(command, is_ready, **variables):
    """In a folder of its own, since Triton and Tesseract both write to theirs."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], f"a peer must have only loopback, not {interfaces}"
    variables = os.environ | {"PYTHONPATH": str(PEERS), **variables}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        options = {"cwd": folder, "env": variables, "stdout": log, "stderr": log}
        process = subprocess.Popen(list(map(str, command)), **options)

        def started():
            assert process.poll() is None, Path(log.name).read_text()
            return is_ready()

        try:
            wait_for(started)
            yield
        finally:
            process.terminate()
            process.wait()


@contextmanager
def triton_running(script, port_count, **variables):
    """Gives the ports."""
    home, ports = ENVIRONMENTS / "triton", free_ports(port_count)
    variables |= {
        # The backend embeds whichever Python it finds first.
        "PATH": f"{home / 'bin'}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    command = [home / "bin/python", PEERS / script, *ports]
    with running(command, lambda: all(map(listening, ports)), **variables):
        yield ports
