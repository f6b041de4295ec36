"""The shipped gateways mark what they forward, so that a server with no keys can refuse it."""

import asyncio

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import gradwire
from gradwire_service.cluster import proxy
from support import gateways
from support.forked import serve
from support.servers import needs


def assert_refused(url, **options):
    refusal = pytest.raises(gradwire.UnauthorizedError, match=r"forwarded.*no-auth")
    with gradwire.Client(url, **options) as remote, refusal:
        remote.info()


@pytest.mark.slow
def test_haproxy_reaches_a_keyless_server_only_with_no_auth():
    needs(gateways.HAPROXY, "HAProxy")
    with serve() as server, gateways.haproxy_before(server.url.removeprefix("http://")) as ran:
        assert_refused(f"http://{ran[0]}")
    with (
        serve("--no-auth") as server,
        gateways.haproxy_before(server.url.removeprefix("http://")) as (address, _),
        gradwire.Client(f"http://{address}") as remote,
    ):
        assert "limits" in remote.info()


@pytest.mark.slow
def test_nginx_does_not_open_a_keyless_server():
    with gateways.nginx(keys="") as (server, ca_file):
        assert_refused(server.url, ca_file=ca_file)


@pytest.mark.parametrize("earlier", [[], ["192.0.2.9"]])
def test_rays_proxy_adds_the_callers_address_last(earlier):
    async def echo(request):
        return JSONResponse(request.headers.getlist("x-forwarded-for"))

    async def call():
        app = Starlette(routes=[Route("/", echo)], middleware=proxy.middleware())
        transport = httpx.ASGITransport(app, client=("192.0.2.1", 1234))
        async with httpx.AsyncClient(transport=transport) as http:
            headers = [("x-forwarded-for", each) for each in earlier]
            return (await http.get("http://proxy/", headers=headers)).json()

    assert asyncio.run(call()) == [*earlier, "192.0.2.1"]
