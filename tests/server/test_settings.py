"""Settings that the server's surroundings take part in."""

import os
import re
import secrets
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import gradwire
from gradwire_service import machine
from gradwire_service.command_line import read_settings
from gradwire_service.settings import Settings
from support.callers import request
from support.forked import run_gradwire
from support.servers import ROOT, environment, needs, serve

# What Kubernetes and Docker's links set beside GRADWIRE_PORT, for a service named gradwire.
LINK = {
    "GRADWIRE_SERVICE_HOST": "10.0.0.1",
    "GRADWIRE_SERVICE_PORT": "80",
    "GRADWIRE_SERVICE_PORT_HTTP": "80",
    "GRADWIRE_PORT_80_TCP": "tcp://10.0.0.1:80",
    "GRADWIRE_PORT_80_TCP_PROTO": "tcp",
    "GRADWIRE_PORT_80_TCP_PORT": "80",
    "GRADWIRE_PORT_80_TCP_ADDR": "10.0.0.1",
    "GRADWIRE_NAME": "/app/gradwire",
    "GRADWIRE_ENV_GRADWIRE_HOST": "0.0.0.0",
}
ADDRESSES = ["tcp://10.0.0.1:80", "tcp://[fd00::1]:80", "udp://10.0.0.1:80", "sctp://10.0.0.1:80"]

# Prints where the health check would go, and connects to nothing.
HEALTH_CHECK = """
from healthcheck import connect
print(connect().host, connect().port)
"""


@pytest.mark.parametrize(("text", "port"), [*((each, 8000) for each in ADDRESSES), ("81", 81)])
def test_a_services_address_in_the_port_variable_is_ignored(monkeypatch, text, port):
    variables = environment(**LINK, GRADWIRE_PORT=text)
    monkeypatch.setattr(os, "environ", variables)
    assert (Settings().host, Settings().port) == ("127.0.0.1", port)
    command = [sys.executable, "-B", "-c", HEALTH_CHECK]
    printed = subprocess.check_output(command, cwd=ROOT / "deploy", env=variables, text=True)
    assert printed == f"127.0.0.1 {port}\n"


def test_other_text_is_still_no_port():
    assert "GRADWIRE_PORT" in run_gradwire("serve", GRADWIRE_PORT="eighty").stderr
    assert "--port" in run_gradwire("serve", "--port=tcp://127.0.0.1:80").stderr


@pytest.mark.parametrize("callers", [1, 3])
def test_with_one_thread_matmul_uses_no_other(callers):
    needs(sys.platform == "linux" and machine.cores() > 1, "two cores on Linux")
    x = np.ones((1500, 1500))
    with (
        serve("--threads=1") as server,
        gradwire.Client(server.url) as remote,
        ThreadPoolExecutor(callers) as threads,
    ):
        process = psutil.Process(server.process.pid)

        def seconds():
            """Of each thread but the event loop's."""
            return {each.id: each.user_time for each in process.threads() if each.id != process.pid}

        before = seconds()
        for product in threads.map(remote.matmul, [x] * callers, [x] * callers):
            assert (product == 1500).all()
        spent = [now - before.get(thread, 0) for thread, now in seconds().items()]
    # Each call has a thread, and no other takes a share of the work.
    assert sum(each > sum(spent) / callers / 4 for each in spent) <= callers


@pytest.mark.slow
def test_the_unspecified_ipv6_address_takes_ipv4_too():
    needs(socket.has_dualstack_ipv6(), "IPv6")
    with serve("--host=::", GRADWIRE_API_KEYS=secrets.token_hex()) as server:
        port = server.url.rpartition(":")[2]
        listening = psutil.Process(server.process.pid).net_connections("tcp6")
        assert [each.laddr.ip for each in listening if each.status == "LISTEN"] == ["::"]
        server.url = f"http://127.0.0.1:{port}"
        assert request(server, "GET", "/healthz").status_code == 200


def test_the_help_has_every_setting_in_plain_words():
    text = " ".join(run_gradwire("serve", "--help").stdout.split())
    for name in Settings.model_fields:
        assert f"--{name.replace('_', '-')}" in text
    assert not re.search(r"SecretStr|lambda|ByteSize|Path|Annotated|factory|null|None", text)
    assert "--max-body-bytes SIZE The largest request body. Default: 1GiB" in text


def test_a_flag_wins_over_its_variable_unless_it_is_empty(monkeypatch):
    variables = environment(GRADWIRE_API_KEYS="a", GRADWIRE_PORT="81", GRADWIRE_WARM_UP="true")
    monkeypatch.setattr(os, "environ", variables)
    settings = read_settings(["--api-keys=", "--host", "", "--port", "82", "--no-warm-up"])
    assert (settings.accepted_keys, settings.host) == (["a"], "127.0.0.1")
    assert (settings.port, settings.warm_up) == (82, False)
