import pytest

import gradwire


@pytest.fixture(autouse=True)
def default_device(remote):
    with gradwire.default_device(remote):
        yield
