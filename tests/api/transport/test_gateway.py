"""A path prefix, forwarded headers, and the SDK behind real nginx."""

import asyncio
import ssl

import httpx
import pytest
from pydantic import ValidationError

import gradwire
from gradwire_service.api.transport.gateway import ForwardedHeaders
from gradwire_service.settings import Settings
from support import gateways
from support.callers import DIGAMMA, MIB, assert_digamma, bearer, logged, request, values
from support.forked import serve

PUBLIC = "ml.example"


@pytest.mark.parametrize("text", ["/a/b.c", "a/b.c", "/a/b.c/", " /a/b.c\n"])
def test_ways_of_writing_a_prefix(text):
    assert Settings(root_path=text).root_path == "/a/b.c"


@pytest.mark.parametrize(
    "setting",
    [
        *({"root_path": text} for text in ("https://a/b", "//a", "/a/../b", "/a?b", "/a b")),
        *({"forwarded_allow_ips": text} for text in ("nginx", "10.0.0.0/33", "10.0.0.1:80")),
    ],
    ids=str,
)
def test_bad_settings_are_refused(setting):
    with pytest.raises(ValidationError, match=r"expected a path|IPv4 or IPv6 network"):
        Settings(**setting)


@pytest.mark.parametrize(
    ("listed", "peer", "forwarded", "client"),
    [
        ("10.0.0.0/8", "192.0.2.9", ["192.0.2.1"], "192.0.2.9"),
        ("10.0.0.0/8", "10.0.0.1", [], "10.0.0.1"),
        ("10.0.0.0/8", "::ffff:10.0.0.1", ["192.0.2.1"], "192.0.2.1"),
        ("10.0.0.0/8", "10.0.0.1", ["192.0.2.7, 192.0.2.1", "10.0.0.2"], "192.0.2.1"),
        ("10.0.0.0/8", "10.0.0.1", ["192.0.2.7, unknown"], "10.0.0.1"),
        ("10.0.0.1, ::1", "::1", ["192.0.2.1:4711"], "192.0.2.1"),
        ("10.0.0.1, ::1", "10.0.0.1", ["[2001:DB8::1]:4711"], "2001:db8::1"),
        ("*", "192.0.2.9", ["192.0.2.7, 192.0.2.1"], "192.0.2.7"),
    ],
)
def test_the_caller_is_the_last_address_that_is_not_a_gateway(listed, peer, forwarded, client):
    async def app(scope, receive, send):
        seen.append(scope["client"][0])

    seen, headers = [], [(b"x-forwarded-for", each.encode()) for each in forwarded]
    wrapped = ForwardedHeaders(app, Settings(forwarded_allow_ips=listed).gateways)
    asyncio.run(wrapped({"client": (peer, 1), "headers": headers}, None, None))
    assert seen == [client]


def test_by_default_redirects_name_no_host_and_forwarded_headers_do_not_count(http):
    for path, location in ("/", "/docs"), ("/docs/", "/docs"), ("/v1/ops//?a=b", "/v1/ops?a=b"):
        assert http.get(path).headers["location"] == location
    assert http.get(f"{http.base_url}//{PUBLIC}/").status_code == 404
    headers = {"origin": "http://localhost:1", "x-forwarded-host": "localhost:1"}
    assert http.get("/v1/info", headers=headers).status_code == 403


@pytest.mark.slow
class TestListedGateway:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        with serve("--root-path=/ml/ops", "--forwarded-allow-ips=127.0.0.2", "--no-auth") as server:
            yield server

    @pytest.mark.parametrize(
        ("peer", "status", "client"),
        [("127.0.0.2", 200, "192.0.2.1"), ("127.0.0.1", 403, "127.0.0.1")],
    )
    @pytest.mark.parametrize("host", [PUBLIC, "ML.example:443, inner"])
    def test_forwarded_headers_count_only_from_it(self, server, peer, host, status, client):
        headers = {
            "origin": f"https://{PUBLIC}",
            "x-forwarded-host": host,
            "x-forwarded-for": "192.0.2.1",
        }
        with httpx.Client(transport=httpx.HTTPTransport(local_address=peer)) as http:
            reply = http.post(server.url + DIGAMMA, json={"x": 1}, headers=headers)
        (record,) = logged(server, reply.headers["x-request-id"])
        assert (reply.status_code, record["client"]) == (status, client)

    @pytest.mark.parametrize("prefix", ["", "/ml/ops"])
    def test_the_prefix_may_be_stripped_or_passed_on(self, server, prefix):
        assert request(server, "POST", prefix + DIGAMMA, json={"x": 1}).status_code == 200
        document = request(server, "GET", f"{prefix}/openapi.json").json()
        assert document["servers"] == [{"url": "/ml/ops"}]
        for path in prefix, f"{prefix}/", f"{prefix}/docs/":
            assert request(server, "GET", path).headers["location"] == "/ml/ops/docs"
        assert request(server, "GET", "/ml/opsv1/info").status_code == 404


@pytest.mark.slow
def test_the_sdk_behind_nginx_with_a_prefix_and_tls():
    x = values(12 * MIB)
    with gateways.nginx() as (server, ca_file):
        options = {"api_key": gateways.KEY, "ca_file": ca_file, "retries": 0}

        async def call_async():
            async with gradwire.AsyncClient(server.url, **options) as remote:
                return await remote.digamma(x)

        assert_digamma(asyncio.run(call_async()), x)
        with gradwire.Client(server.url, **options) as remote:
            assert_digamma(remote.digamma(x), x)
            assert_digamma(gradwire.jit(remote.digamma)(x[:8]).numpy(), x[:8])
            assert (remote.put(x[:8]).numpy() == x[:8]).all()
        wrong = gradwire.Client(server.url, **options | {"api_key": "wrong"})
        with wrong, pytest.raises(gradwire.UnauthorizedError, match="not one of"):
            wrong.digamma(x)

        trust = ssl.create_default_context(cafile=ca_file)
        how = {"verify": trust, "headers": bearer(gateways.KEY), "follow_redirects": True}
        for path, end in ("/", "/docs"), ("/v1/info/", "/v1/info"):
            reply = request(server, "GET", path, **how)
            assert (reply.status_code, reply.url) == (200, server.url + end)
