"""How long a kept tensor lasts, and what its user is told once it has gone."""

import asyncio
import gc
import os
import re
import socket
import subprocess
import sys
import traceback
from contextlib import suppress

import httpx
import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from support.callers import metric, watch_requests
from support.forked import serve
from support.servers import environment, wait_for

VALUES = np.arange(1000.0)  # too large to come back with a reply


@pytest.fixture(scope="module")
def hasty():
    with serve("--tensor-idle-seconds=2", GRADWIRE_API_KEYS="one,two") as server:
        yield server


def ask(server, method, path="", key="one", **options):
    url, headers = f"{server.url}/v1/tensors{path}", {"authorization": f"Bearer {key}"}
    return httpx.request(method, url, headers=headers, verify=False, trust_env=False, **options)


def put(server, key="one"):
    """The id of a tensor that nothing renews."""
    return ask(server, "POST", key=key, json=[1]).json()["id"]


def listed(server):
    return {each["id"] for each in ask(server, "GET").json()["tensors"]}


def outlast_an_unused_tensor(server, meanwhile=lambda: None):
    id = put(server)
    wait_for(lambda: meanwhile() or id not in listed(server))


def test_results_last_while_their_process_runs(hasty):
    with (
        gradwire.Client(hasty.url, api_key="one") as busy,
        gradwire.Client(hasty.url, api_key="one") as idle,
    ):
        result = gradwire.compute(xp.asarray(VALUES, device=busy) * 2)
        arrays = [idle.put([k]) for k in range(120)]  # more than one renewal takes
        shifted = gradwire.jit(lambda x: x + result)
        shifted(VALUES)
        blocked = gradwire.AsyncClient(hasty.url, api_key="one")

        async def block_the_loop():
            async with blocked:
                x = await gradwire.compute(xp.asarray(VALUES, device=blocked) * 3)
                outlast_an_unused_tensor(hasty, lambda: busy.put([0]).shape == ())
                return await x

        np.testing.assert_array_equal(asyncio.run(block_the_loop()), 3 * VALUES)
        np.testing.assert_array_equal(np.asarray(shifted(VALUES)), 3 * VALUES)
        assert [each.numpy()[0] for each in arrays] == list(range(120))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")  # httpx's connections of the finished loop
@pytest.mark.parametrize("route", ["direct", "proxy", "given"])
def test_an_async_clients_results_outlast_its_loop(hasty, route, monkeypatch):
    url, transport = hasty.url, httpx.AsyncHTTPTransport() if route == "given" else None
    if route == "proxy":
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTP_PROXY", hasty.url)  # it takes absolute URLs, as a proxy does
        url = "http://127.0.0.2:9"
    remote = gradwire.AsyncClient(url, api_key="one", transport=transport)

    async def make():
        x = await remote.put([7])
        await asyncio.to_thread(outlast_an_unused_tensor, hasty)
        return x

    x = asyncio.run(make())
    outlast_an_unused_tensor(hasty)
    assert ask(hasty, "GET", f"/{x.id}").json()["data"] == [7]
    with suppress(RuntimeError):
        asyncio.run(remote.aclose())
    gc.collect()


@pytest.mark.slow
def test_a_renewal_goes_to_the_replica_of_its_session(hasty):
    seen = []
    with gradwire.Client(hasty.url, api_key="one") as remote, watch_requests(remote, seen.append):
        x = remote.put([1])
        wait_for(lambda: len(seen) > 1)
    assert seen[1].url.path == f"/v1/tensors/{x.id}/renew"
    assert seen[1].headers["x-session-id"] == remote.session


@pytest.mark.slow
def test_over_http_a_use_or_the_owners_renewal_puts_off_the_expiry(hasty):
    used, renewed, idle = (put(hasty) for _ in range(3))

    def meanwhile():
        assert ask(hasty, "GET", f"/{used}").status_code == 200
        assert ask(hasty, "POST", f"/{idle}/renew", key="two").status_code == 204
        reply = ask(hasty, "POST", f"/unknown,{renewed}/renew")
        assert reply.headers["x-tensor-idle-seconds"] == "2"

    outlast_an_unused_tensor(hasty, meanwhile)
    assert listed(hasty) & {used, renewed, idle} == {used, renewed}
    assert "it expired, after 2 s" in ask(hasty, "GET", f"/{idle}").json()["detail"]


MAKERS = {
    "sync": "x = gradwire.Client().put([1])",
    "async": "x = asyncio.run(gradwire.AsyncClient().put([1]))",
    "error": "x = gradwire.Client().put([1]); print(x.id); raise KeyboardInterrupt",
    "read at exit": (
        "atexit.register(lambda: print(x.numpy().size * x.id)); x = gradwire.Client().put([1])"
    ),
    "child": """
remote = gradwire.Client()
def work():
    global y
    y = remote.put([2])
    print(y.id, flush=True)
x = remote.put([1])
child = multiprocessing.get_context("fork").Process(target=work)
child.start(), child.join()
assert x.numpy() == 1
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("maker", MAKERS)
def test_tensors_are_freed_when_their_process_exits(server, maker):
    script = f"import asyncio, atexit, multiprocessing, gradwire\n{MAKERS[maker]}\nprint(x.id)"
    variables = environment(GRADWIRE_URL=server.url)
    ran = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", script],
        env=variables,
        capture_output=True,
        text=True,
    )
    assert maker == "error" or not ran.stderr
    ids = set(ran.stdout.split())
    assert ids
    assert not ids & listed(server)


@pytest.mark.slow
def test_a_killed_processs_tensors_expire(hasty):
    script = "import gradwire; x = gradwire.Client().put([1]); print(x.id, flush=True); input()"
    variables = environment(GRADWIRE_URL=hasty.url, GRADWIRE_API_KEY="one")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=variables, text=True, **pipes) as run:
        id = run.stdout.readline().strip()
        outlast_an_unused_tensor(hasty)
        assert id in listed(hasty)
        run.kill()
    wait_for(lambda: id not in listed(hasty))


def test_a_client_that_is_dropped_with_its_arrays_frees_them(server):
    with httpx.HTTPTransport(verify=False) as transport:
        id = gradwire.Client(server.url, transport=transport).put([1]).id
        gc.collect()
        wait_for(lambda: id not in listed(server), 20)


def test_the_error_names_the_one_cause_in_a_short_traceback(remote, http):
    x = remote.put(VALUES)
    http.delete(f"/v1/tensors/{x.id}")
    for use in (x.numpy, lambda: float(x.sum()), lambda: gradwire.jit(xp.sum)(x)):
        with pytest.raises(gradwire.UnknownTensorError, match="was deleted") as caught:
            use()
        assert not re.search("expired|restart|replica|API key", str(caught.value))
        assert len("".join(traceback.format_exception(caught.value)).splitlines()) < 25


def test_a_caller_learns_nothing_of_anothers_tensors(hasty):
    kept, deleted = put(hasty), put(hasty)
    ask(hasty, "DELETE", f"/{deleted}")
    details = {
        ask(hasty, "GET", f"/{id}", key="two").json()["detail"].replace(id, "")
        for id in (kept, deleted, "A" * len(kept))
    }
    assert len(details) == 1


@pytest.mark.slow
def test_a_restart_is_told_from_a_deletion_long_ago():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with serve(f"--port={port}") as server:
        lost = put(server)
    with serve(f"--port={port}") as server:
        old = put(server)
        ask(server, "DELETE", f"/{old}")
        names = [f"x{k}" for k in range(100)]
        program = {"inputs": dict.fromkeys(names, 1), "keep": names}
        with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http:
            for _ in range(90):
                kept = http.post("/v1/run", json=program).json()["outputs"].values()
                http.delete(f"/v1/tensors/{','.join(each['id'] for each in kept)}")
        assert metric(server, "kept_tensors") == 0
        details = [ask(server, "GET", f"/{id}").json()["detail"] for id in (lost, old)]
    assert details[0].endswith("was killed and has restarted, or it is on another replica")
    assert details[1].endswith("deleted or expired long ago")
