"""The servers that speed.py compares. Each context starts one, and gives the ways to call it."""

import asyncio
import ctypes
import socket
import sys
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tesseract_core import Tesseract

import gradwire
from benchmarks.calls.peers import echo
from benchmarks.calls.processes import (
    ENVIRONMENTS,
    HOST,
    PEERS,
    free_ports,
    listening,
    running,
    triton_running,
)
from support.servers import serve, wait_for

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def reuse_freed_memory():
    """Make glibc keep freed blocks in this process, and give variables that do so for a peer."""
    for option, value in (M_TRIM_THRESHOLD, -1), (M_MMAP_MAX, 0), (M_ARENA_MAX, 1):
        ctypes.CDLL(None).mallopt(option, value)
    np.ones(1 << 29, np.uint8)  # NumPy asks for huge pages, and the heap keeps them
    tunables = f"trim_threshold={1 << 32}", "mmap_max=0", "arena_max=1", "hugetlb=1"
    return {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{each}" for each in tunables)}


@contextmanager
def sdk():
    with serve() as server, gradwire.Client(server.url, retries=0) as remote:
        yield [remote.digamma]


@contextmanager
def async_sdk():
    with serve() as server, asyncio.Runner() as runner:
        remote, run = (
            gradwire.AsyncClient(server.url, retries=0),
            runner.get_loop().run_until_complete,
        )
        yield [lambda x: run(remote.digamma(x))]
        run(remote.aclose())


def _infer(protocol, client, x):
    tensor = protocol.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
    return client.infer("digamma", [tensor]).as_numpy("out")


@contextmanager
def _triton(script, **variables):
    with triton_running(script, 2, **variables) as ports, ExitStack() as stack:
        ways = []
        for protocol, port in zip((tritonclient.http, tritonclient.grpc), ports, strict=True):
            client = stack.enter_context(protocol.InferenceServerClient(f"{HOST}:{port}"))
            wait_for(partial(client.is_model_ready, "digamma"))
            ways.append(partial(_infer, protocol, client))
        yield ways


pytriton = partial(_triton, "pytriton_server.py")
triton_backend = partial(_triton, "triton_server.py")


@contextmanager
def tesseract_serving(script, **variables):
    (port,) = free_ports(1)
    command = [ENVIRONMENTS / "tesseract/bin/tesseract-runtime", "serve", f"--port={port}"]
    with running(
        [*command, f"--host={HOST}"],
        partial(listening, port),
        TESSERACT_API_PATH=str(PEERS / script),
        TESSERACT_OUTPUT_FORMAT="json+base64",
        **variables,
    ):
        yield Tesseract.from_url(f"http://{HOST}:{port}")


@contextmanager
def tesseract(**variables):
    with tesseract_serving("tesseract_api.py", **variables) as client:
        yield [lambda x: client.apply({"x": x})["out"]]


@contextmanager
def _script(name, *arguments):
    (port,) = free_ports(1)
    with running([sys.executable, PEERS / name, port, *arguments], partial(listening, port)):
        yield port


@contextmanager
def socket_echo():
    with _script("echo.py") as port, socket.create_connection((HOST, port)) as connection:
        client = echo.Client(connection)
        yield [partial(client.echo, piece=piece) for piece in (1 << 18, 1 << 20, 1 << 30)]


@contextmanager
def empty_route(stack):
    """Gives its URL. The stack is "fastapi" or "gradwire"."""
    with _script("empty_route.py", stack) as port:
        yield f"http://{HOST}:{port}/"
