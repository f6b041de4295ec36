"""A server with a certificate."""

import asyncio
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

import gradwire
from support.callers import (
    DIAG,
    MIB,
    assert_digamma,
    bearer,
    connect,
    head,
    pack,
    request,
    values,
)
from support.forked import run_gradwire, serve
from support.servers import wait_for

KEY = "a-key"


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    flags = f"--ssl-certfile={folder / 'cert.pem'}", f"--ssl-keyfile={folder / 'key.pem'}"
    with serve(*flags, GRADWIRE_API_KEYS=KEY) as server:
        yield server, folder / "ca.pem"
        assert "Traceback" not in server.log


def test_tls_carries_large_calls_in_both_clients(tls, monkeypatch):
    server, ca_file = tls
    inputs = [values(12 * MIB, seed) for seed in range(3)]

    async def call_async():
        async with gradwire.AsyncClient(server.url, api_key=KEY, retries=0) as remote:
            return await asyncio.gather(*map(remote.digamma, inputs))

    assert server.url.startswith("https://")
    with (
        gradwire.Client(server.url, api_key=KEY, ca_file=ca_file, retries=0) as remote,
        ThreadPoolExecutor(2) as threads,
    ):
        results = list(threads.map(remote.digamma, inputs))
    monkeypatch.setenv("GRADWIRE_CA_FILE", str(ca_file))
    for result, x in zip(results + asyncio.run(call_async()), inputs * 2, strict=True):
        assert_digamma(result, x)


@pytest.mark.parametrize(
    ("trusting", "host", "error", "words"),
    [
        (True, "127.0.0.1", gradwire.UnauthorizedError, "API key"),
        (False, "127.0.0.1", gradwire.AccessError, "ca_file"),
        (True, "localhost", gradwire.AccessError, "mismatch"),
    ],
)
def test_refusals_over_tls_in_both_clients(tls, trusting, host, error, words):
    server, ca_file = tls
    url, x = server.url.replace("127.0.0.1", host), values(12 * MIB)
    options = {"ca_file": ca_file if trusting else None, "retries": 0}

    async def call_async():
        async with gradwire.AsyncClient(url, **options) as remote:
            await remote.digamma(x)

    with gradwire.Client(url, **options) as remote, pytest.raises(error, match=words):
        remote.digamma(x)
    with pytest.raises(error, match=words):
        asyncio.run(call_async())


def test_over_tls_an_unread_reply_stays_reserved_until_its_caller_leaves(tls):
    server, ca_file = tls
    trust, body = ssl.create_default_context(cafile=ca_file), pack(values(14_000))

    def reserved():
        text = request(server, "GET", "/metrics", headers=bearer(KEY), verify=trust).text
        return float(text.partition("\ngradwire_memory_reserved_bytes ")[2].split()[0])

    with trust.wrap_socket(connect(server), server_hostname="127.0.0.1") as connection:
        connection.sendall(head(DIAG, len(body), f"Authorization: Bearer {KEY}") + body)
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        assert min(reserved() for _ in range(5)) > 46 * MIB
    wait_for(lambda: reserved() == 0, 10)


def test_wrong_tls_files_are_explained(tls):
    _, ca_file = tls
    for flag, words in (("certfile", "not a PEM pair"), ("keyfile", "needs --ssl-certfile")):
        refused = run_gradwire("serve", "--port=0", "--device=cpu", f"--ssl-{flag}={ca_file}")
        assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)
        assert words in refused.stderr
