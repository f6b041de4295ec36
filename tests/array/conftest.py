import pytest

import gradwire
from support.callers import watch_requests


@pytest.fixture(autouse=True)
def default_device(remote):
    with gradwire.default_device(remote):
        yield


@pytest.fixture
def runs(remote):
    """The size of each body that is sent to /v1/run from here on."""
    sizes = []

    def note(request):
        if request.url.path == "/v1/run":
            sizes.append(int(request.headers["content-length"]))

    with watch_requests(remote, note):
        yield sizes
