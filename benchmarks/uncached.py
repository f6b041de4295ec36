"""A server whose figures do not depend on the kernels that earlier runs compiled."""

import tempfile
from contextlib import contextmanager

import gradwire


@contextmanager
def uncached_server(**settings):
    """A client of a new server on the CPU, whose kernel cache starts empty."""
    with (
        tempfile.TemporaryDirectory() as cache,
        gradwire.local(device="cpu", cache_dir=cache, **settings) as remote,
    ):
        yield remote
