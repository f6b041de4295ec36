import httpx
import numpy as np
import pytest
from hypothesis import settings

import gradwire
from servers import serve

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server():
    # Three threads, so that work is shared out unevenly, and in the same way on every machine.
    with serve("--threads=3") as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture(scope="session")
def remote(server):
    with gradwire.Client(server.url) as client:
        yield client


@pytest.fixture(scope="session")
def http(server):
    with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client:
        yield client


@pytest.fixture
def rng():
    return np.random.default_rng(0)
