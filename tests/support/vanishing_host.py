"""Takes loopback down under calls, as a script for a network namespace of its own.

It fails unless each call ends with the error that is retried, long before its timeout.
"""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from unittest import mock

import pytest
from scripted_gateway import SMALL, STALL, async_caller, gateway, sized, sync_caller
from servers import wait_for

import gradwire

down = threading.Event()


def call_twice(caller, url, waits):
    """The second call is being answered as the host vanishes or, if it `waits`, is sent after."""
    with caller(url, timeout=30) as call:
        if waits:
            call()
            down.wait()
        with pytest.raises(gradwire.ConnectionFailedError, match="broke"):
            call()


with (
    mock.patch("gradwire._http.sockets._SILENT_SECONDS", 3),
    gateway([STALL]) as computing,
    gateway([sized(SMALL)]) as idle,
    ThreadPoolExecutor(6) as pool,
):
    os.environ.update(http_proxy=computing.url, no_proxy="")
    ways = (computing.url, False), ("http://127.0.0.2:9", False), (idle.url, True)
    calls = [
        pool.submit(call_twice, caller, *way)
        for caller, way in product((sync_caller, async_caller), ways)
    ]
    wait_for(lambda: (len(computing.requests), len(idle.requests)) == (4, 2))
    down.wait(4)  # a host that is only slow answers the probes
    assert not any(each.done() for each in calls)
    subprocess.run(["ip", "link", "set", "lo", "down"], check=True)
    down.set()
    for each in calls:
        each.result()
