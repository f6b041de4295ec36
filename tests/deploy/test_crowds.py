"""Idle connections do not fill the shipped HAProxy configuration."""

import resource
import socket
from contextlib import ExitStack, contextmanager

import httpx
import pytest

import gradwire
from support import gateways
from support.servers import needs

pytestmark = pytest.mark.slow
CROWD = 9500  # a server takes 10,000


@contextmanager
def crowd(url):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needs(hard >= 20_000, "a limit of 20,000 open files")
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 20_000), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        address = "127.0.0.1", httpx.URL(url).port
        for _ in range(CROWD):
            stack.enter_context(socket.create_connection(address, 10))
        yield


def test_haproxy_answers_beside_a_crowd():
    needs(gateways.HAPROXY, "HAProxy")
    with (
        gateways.haproxy() as gateway,
        crowd(gateway.url),
        gradwire.Client(gateway.url, api_key=gateways.KEY, timeout=10, retries=0) as remote,
    ):
        assert "limits" in remote.info()
