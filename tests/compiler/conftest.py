import pytest

import gradwire
from support.servers import serve_fusing


@pytest.fixture(scope="module")
def unfused():
    with serve_fusing("cpu", "never") as server, gradwire.Client(server.url) as client:
        yield client


@pytest.fixture(scope="module")
def fused(backend):
    with serve_fusing(backend, "always") as server, gradwire.Client(server.url) as client:
        yield client
