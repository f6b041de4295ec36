"""The clients behind gateways and proxies: headers, certificates, refusals and NO_PROXY."""

import os
import ssl
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import msgpack
import numpy as np
import pytest
import trustme

import gradwire
from gradwire._http.async_transport import AsyncDirectTransport
from gradwire._http.proxies import proxy_for
from gradwire._http.transport import DirectTransport
from support.callers import MIB
from support.scripted_gateway import (
    HANG_UP,
    SMALL,
    STALL,
    async_caller,
    gateway,
    head,
    sized,
    sync_caller,
)

PAGE = b"<html>\r\n<head><title>Stopped here</title></head>\r\n<body>nginx</body></html>"


@pytest.fixture(params=[sync_caller, async_caller])
def caller(request):
    return request.param


def refusal(status, *headers):
    return sized(PAGE, *headers, status=status, media_type="text/html")


def test_extra_headers_go_with_every_request(caller):
    headers = {"X-Team": "pricing\n", "Host": "gpu.internal"}
    with gateway([sized(SMALL)]) as seen, caller(seen.url, api_key="k", headers=headers) as call:
        assert call() == call() == 0
    names = "x-team", "host", "authorization"
    sent = [[each.get_all(name) for name in names] for _, each in seen.requests]
    assert sent == [[["pricing"], ["gpu.internal"], ["Bearer k"]]] * 2


def test_an_authorization_header_replaces_the_key_of_the_environment(monkeypatch):
    monkeypatch.setenv("GRADWIRE_API_KEY", "k")
    headers = {"Authorization": "Basic YTpi"}
    with gateway([sized(SMALL)]) as seen, sync_caller(seen.url, headers=headers) as call:
        call()
    assert seen.requests[0][1].get_all("authorization") == ["Basic YTpi"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"headers": {"X-Token": "secret\r\nX-Other: 1"}}, "X-Token must be a string of printable"),
        ({"headers": {"X-Token": 5}}, "X-Token must be a string"),
        ({"headers": {"X Token:": "secret"}}, "not the name of a header"),
        ({"headers": {"Content-Length": "0"}}, "sets Content-Length itself"),
        ({"headers": "X-Token: secret"}, "must be a dict"),
        ({"headers": {"Authorization": "secret"}, "api_key": "secret"}, "only one of the two"),
        ({"cert": "me.pem"}, "needs an https URL"),
        ({"cert": ("no.pem", "no.key", "secret"), "url": "https://localhost"}, "no.pem and no.key"),
        ({"cert": "me.pem", "transport": httpx.BaseTransport()}, "give the certificate to it"),
    ],
)
def test_bad_headers_and_certificates_are_refused_at_once(options, message):
    with pytest.raises(gradwire.InvalidArgumentError, match=message) as caught:
        gradwire.Client(**options)
    assert caught.value.field in options
    assert "secret" not in str(caught.value)


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A gateway's TLS context, which asks for a certificate, and the files for its callers."""
    folder, authority = tmp_path_factory.mktemp("pki"), trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "127.0.0.2").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    known = authority.issue_cert("caller")
    files = {
        "authority": authority.cert_pem,
        "both": known.private_key_and_cert_chain_pem,
        "certificate": known.cert_chain_pems[0],
        "key": known.private_key_pem,
        "stranger": trustme.CA().issue_cert("caller").private_key_and_cert_chain_pem,
    }
    for name, pem in files.items():
        pem.write_to_path(folder / name)
    return SimpleNamespace(context=context, **{name: folder / name for name in files})


def test_a_client_certificate_is_presented(caller, pki):
    with gateway([sized(SMALL)], tls=pki.context) as seen:
        for cert in pki.both, (str(pki.certificate), pki.key):
            with caller(seen.url, ca_file=pki.authority, cert=cert) as call:
                assert call() == 0


def test_a_missing_or_unknown_certificate_is_an_access_error(caller, pki):
    with gateway([sized(SMALL)], tls=pki.context) as seen:
        for cert in None, pki.stranger:
            with (
                caller(seen.url, ca_file=pki.authority, cert=cert) as call,
                pytest.raises(gradwire.AccessError, match="needs a client certificate"),
            ):
                call()


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (401, gradwire.UnauthorizedError),
        (403, gradwire.AccessError),
        (407, gradwire.AccessError),
        (408, gradwire.RequestTimeoutError),
        (413, gradwire.TooLargeError),
        (431, gradwire.TooLargeError),
        (502, gradwire.UnavailableError),
        (404, gradwire.ServerError),
    ],
)
def test_a_gateways_own_refusal_is_the_error_for_its_status(caller, status, kind):
    with (
        gateway([refusal(status)]) as seen,
        caller(seen.url) as call,
        pytest.raises(kind, match=f"answered {status} .*'Stopped here nginx'") as caught,
    ):
        call()
    assert (type(caught.value), caught.value.status) == (kind, status)


@pytest.mark.parametrize("body", [b"", b"7", b'{"title": "No"}', b'{"code": 16}', b'{"code": "x"}'])
def test_a_gateways_own_problem_document_goes_by_its_status(body):
    reply = sized(body, status=401, media_type="application/problem+json")
    with (
        gateway([reply]) as seen,
        sync_caller(seen.url) as call,
        pytest.raises(gradwire.UnauthorizedError),
    ):
        call()


def test_a_gateways_408_is_retried():
    with gateway([refusal(408)], [sized(SMALL)]) as seen, gradwire.Client(seen.url) as remote:
        assert remote.digamma(1) == 0


@pytest.mark.parametrize("status", [301, 302, 308])
def test_a_redirect_names_its_target_and_is_not_followed(caller, status):
    with (
        gateway([refusal(status, "Location: /new/v1")]) as seen,
        caller(seen.url) as call,
        pytest.raises(gradwire.InvalidArgumentError, match="to '/new/v1'") as caught,
    ):
        call()
    assert (caught.value.field, caught.value.status, len(seen.requests)) == ("url", status, 1)


@pytest.fixture
def set_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda **variables: [monkeypatch.setenv(*item) for item in variables.items()]


@pytest.mark.parametrize(
    ("url", "no_proxy", "proxied"),
    [
        ("http://gpu.internal:8000", "", True),
        ("http://gpu.internal:8000", "fd00::/8,10.0.0.0/8,other", True),
        ("http://gpu.internal:8000", "other, .internal", False),
        ("http://gpu.internal:8000", "gpu.internal:8000", False),
        ("http://gpu.internal:8000", "gpu.internal:9000", True),
        ("http://gpu.internal:8000", "http://gpu.internal", False),
        ("http://gpu.internal:8000", "other,*", False),
        ("http://10.1.2.3", "fd00::/8,10.0.0.0/8", False),
        ("http://10.1.2.3", "10.2.0.0/16", True),
        ("http://[fd00::5]:8000", "10.0.0.0/8, fd00::/8", False),
        ("http://[fd00::5]:8000", "fd00::5", False),
        ("http://[fe00::5]:8000", "fd00::/8", True),
        ("http://localhost:8000", "", False),
        ("https://gpu.internal", "", False),
    ],
)
def test_no_proxy_takes_names_ports_and_ranges(set_proxies, url, no_proxy, proxied):
    set_proxies(HTTP_PROXY="127.0.0.1:3128", NO_PROXY=no_proxy)
    assert proxy_for(httpx.URL(url)) == ("http://127.0.0.1:3128" if proxied else None)


@pytest.mark.parametrize("variables", [{"NO_PROXY": "a,fd00::/8"}, {"HTTPS_PROXY": "127.0.0.1:9"}])
def test_a_url_that_no_proxy_serves_has_the_direct_transport(set_proxies, variables):
    set_proxies(**variables)
    with gradwire.Client("http://127.0.0.2:9") as remote:
        assert isinstance(remote._sender.transport, DirectTransport)
    remote = gradwire.AsyncClient("http://127.0.0.2:9")
    assert isinstance(remote._sender.transport, AsyncDirectTransport)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_a_proxy_from_the_environment_is_used(caller, set_proxies, variable):
    with gateway([sized(SMALL)]) as seen:
        set_proxies(**{variable: seen.url}, NO_PROXY="fd00::/8")
        with caller("http://127.0.0.2:9") as call:
            assert call() == 0
    assert seen.requests[0][0] == "http://127.0.0.2:9/v1/ops/digamma/forward"


ROUTES = "direct", "https", "proxy", "tunnel", "given"
UPLOAD = np.zeros(32 * MIB, np.uint8)


@pytest.fixture
def calling(caller, pki, set_proxies):
    """Gives a gateway and a call to it, by one of the ways that a client can connect."""

    @contextmanager
    def start(route, *replies, reads_body=False, timeout=20):
        tls = {"https": {"tls": pki.context}, "tunnel": {"tunnel_tls": pki.context}}.get(route, {})
        options = {"ca_file": pki.authority, "cert": pki.both} if tls else {}
        if route == "given":
            kind = httpx.HTTPTransport if caller is sync_caller else httpx.AsyncHTTPTransport
            options["transport"] = kind(verify=False)
        with gateway(*replies, reads_body=reads_body, **tls) as seen:
            url = {"proxy": "http://127.0.0.2:9", "tunnel": "https://127.0.0.2:9"}.get(route)
            set_proxies(**({"ALL_PROXY": seen.url} if url else {}))
            with caller(url or seen.url, timeout=timeout, **options) as call:
                yield seen, call

    return start


@pytest.mark.parametrize("route", ROUTES)
def test_a_refusal_is_read_though_the_gateway_stops_reading_the_upload(calling, route):
    kinds = {
        413: gradwire.TooLargeError,
        401: gradwire.UnauthorizedError,
        503: gradwire.UnavailableError,
    }
    replies = [[b"HTTP/1.1 100 Continue\r\n\r\n", refusal(status), STALL] for status in kinds]
    with calling(route, *replies, [sized(SMALL), STALL]) as (_, call):
        for kind in kinds.values():
            with pytest.raises(kind, match="Stopped here"):
                call(UPLOAD)
        assert call() == 0


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_a_refusal_that_never_ends_is_not_waited_for(calling, route):
    with (
        calling(route, [head(status=413) + PAGE, STALL], timeout=None) as (_, call),
        pytest.raises(gradwire.TooLargeError),
    ):
        call(UPLOAD)


# Under httpx, asyncio drops what it has not read once a write fails, so it may take a retry.
@pytest.mark.parametrize(
    ("caller", "route"),
    [*((sync_caller, each) for each in ROUTES), (async_caller, "direct"), (async_caller, "https")],
)
@pytest.mark.parametrize("reply", [refusal(413), refusal(413)[:-9], head(status=413) + PAGE])
def test_a_413_is_read_though_the_gateway_hangs_up_on_the_upload(calling, route, reply):
    with calling(route, [reply, HANG_UP]) as (_, call), pytest.raises(gradwire.TooLargeError):
        call(UPLOAD)


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_large_calls_share_one_connection(calling, route):
    out = np.arange(MIB, dtype=np.float32)
    reply = msgpack.packb({"out": {"dtype": "float32", "shape": [MIB], "data": out.tobytes()}})
    with calling(route, [sized(reply)], reads_body=True) as (seen, call):
        for _ in range(2):
            np.testing.assert_array_equal(call(UPLOAD[: 8 * MIB]), out)
    assert len(seen.ports) == 1


@pytest.mark.slow
@pytest.mark.parametrize("route", ["direct", "given"])
def test_an_upload_that_is_neither_read_nor_refused_times_out(calling, route):
    with calling(route, [STALL], timeout=0.2) as (_, call), pytest.raises(gradwire.TimedOutError):
        call(UPLOAD)
