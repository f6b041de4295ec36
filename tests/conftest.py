from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import gradwire
from support.callers import watch_requests
from support.servers import serve_on

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# Slow files that import what only the dev extra has, so the quick suite must not even collect them.
NEED_DEV_EXTRA = {
    "test_against_jax.py",
    "test_bridges.py",
    "test_docs_page.py",
    "test_libraries.py",
    "test_onnx_exports.py",
    "test_onnx_files.py",
    "test_onnx_operators.py",
    "test_stock_client.py",
    "test_transforms_against_jax.py",
}


def pytest_addoption(parser):
    parser.addoption("--suite", default="all", choices=["quick", "slow", "all"])
    parser.addoption("--backends", default="cpu,emulated", help="of cpu, emulated and cuda")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("every_backend"):
        backends = metafunc.config.getoption("backends").split(",")
        if metafunc.definition.get_closest_marker("both_arithmetics"):
            backends += [f"{each}+float32" for each in backends]
        metafunc.parametrize("backend", backends, indirect=True, scope="module")


@pytest.fixture(scope="session", autouse=True)
def own_data_folder(tmp_path_factory):
    """No server that a test starts, in whatever way, uses the real user's folder."""
    folder = tmp_path_factory.mktemp("data")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder))
        patch.setenv("GRADWIRE_DATA_DIR", str(folder / "gradwire"))
        yield


@pytest.fixture(scope="module")
def backend(request):
    """One fixture for marked tests and plain ones, so that `server` changes whenever it does."""
    return getattr(request, "param", "cpu")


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
def runs(remote):
    """The size of each body that is sent to /v1/run from here on."""
    sizes = []

    def note(request):
        if request.url.path == "/v1/run":
            sizes.append(int(request.headers["content-length"]))

    with watch_requests(remote, note):
        yield sizes


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("suite") == "quick" and collection_path.name in NEED_DEV_EXTRA) or None


def backend_of(item):
    return item.callspec.params.get("backend", "cpu") if hasattr(item, "callspec") else "cpu"


def repeats_another(item):
    """float32 arithmetic changes only the five ops, and those only in the narrow floats."""
    if not backend_of(item).endswith("+float32"):
        return False
    dtype, row = map(item.callspec.params.get, ("dtype", "row"))
    return dtype not in (None, "float16", "bfloat16", "float32") or bool(row and not row.exact_grad)


def suite_of(item):
    emulated = backend_of(item) == "emulated" and not item.get_closest_marker("gpu_sample")
    marked = item.get_closest_marker("slow") or item.path.name in NEED_DEV_EXTRA
    slow = emulated or marked or backend_of(item).endswith("+float32")
    return "slow" if slow else "quick"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    items[:] = [each for each in items if not repeats_another(each)]
    if (suite := config.getoption("suite")) != "all":
        config.hook.pytest_deselected(items=[each for each in items if suite_of(each) != suite])
        items[:] = [each for each in items if suite_of(each) == suite]
    # A worker takes a whole file for one backend, so that two seldom compile the same kernel.
    for item in items:
        item.add_marker(pytest.mark.xdist_group(f"{item.path.stem}-{backend_of(item)}"))
