from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import gradwire
from support.servers import serve_on

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--backends", default="cpu,emulated", help="of cpu, emulated and cuda")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("every_backend"):
        backends = metafunc.config.getoption("backends").split(",")
        metafunc.parametrize("backend", backends, scope="module")


@pytest.fixture(scope="module")
def backend():
    return "cpu"


@pytest.fixture(scope="session")
def server_on():
    """Gives a backend's server, which is started once."""
    servers = {}
    with ExitStack() as stack:

        def get(backend):
            if backend not in servers:
                servers[backend] = stack.enter_context(serve_on(backend))
            return servers[backend]

        yield get
        for running in servers.values():
            assert "Traceback" not in running.log


@pytest.fixture(scope="module")
def server(server_on, backend):
    return server_on(backend)


@pytest.fixture(scope="module")
def remote(server):
    with gradwire.Client(server.url) as client:
        yield client


@pytest.fixture(scope="module")
def http(server):
    with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client:
        yield client


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A worker takes a whole file for one backend, so that two seldom compile the same kernel."""
    for item in items:
        backend = getattr(item, "callspec", None) and item.callspec.params.get("backend")
        item.add_marker(pytest.mark.xdist_group(f"{item.path.stem}-{backend or 'cpu'}"))
