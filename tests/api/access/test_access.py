"""API keys, and the origins of browser pages."""

import httpx
import pytest

import gradwire
from gradwire_service.settings import Settings, is_loopback
from support.callers import (
    DIGAMMA,
    MIB,
    Caller,
    assert_digamma,
    bearer,
    connect,
    head,
    request,
    values,
)
from support.forked import run_gradwire, serve
from support.servers import ROOT, wait_for

KEYS = FIRST, SECOND = "first-key-31f7", "second-key-9c2e"
LISTED, OTHER = "https://app.example", "https://other.example"
CALL = {"x": {"dtype": "float32", "data": [1]}}
# The guard does not take this for loopback, though that is where it leads.
SEEMINGLY_PUBLIC = "--host=127.1"


@pytest.fixture(scope="module")
def keyed():
    flags = "--allowed-origins=https://App.example/, http://b.example", "--log-level=debug"
    flags += (f"--ops={ROOT / 'tests/runtime/own_ops/served.py'}",)
    with serve(SEEMINGLY_PUBLIC, *flags, GRADWIRE_API_KEYS=f" {FIRST}, {SECOND},") as server:
        server.url = server.url.replace("127.1", "127.0.0.1")
        yield server
        assert "Traceback" not in server.log


@pytest.mark.parametrize("header", [f"Bearer {FIRST}", f"Bearer {SECOND}", f"bearer  {FIRST}"])
def test_each_key_is_accepted(keyed, header):
    reply = request(keyed, "POST", DIGAMMA, json=CALL, headers={"authorization": header})
    assert reply.json()["out"]["data"] == pytest.approx([-0.5772157])


@pytest.mark.parametrize(
    "text",
    [
        "a:1\nb#2",
        "a:1,\nb#2,\n",
        "\ufeffa:1\r\n\r\n  b#2 \r",
        "# the team's keys, newest last\na:1  # old\nb#2",
    ],
)
def test_the_variable_may_hold_the_lines_of_a_file(text):
    assert Settings(api_keys=text).accepted_keys == ["a:1", "b#2"]


def test_a_single_line_has_no_comments():
    assert Settings(api_keys="#a, b #c\n").accepted_keys == ["#a", "b #c"]


@pytest.mark.parametrize(
    "header",
    [
        "",
        "Bearer",
        FIRST,
        f"Basic {FIRST}",
        f"Bearer {FIRST[:-1]}",
        f"Bearer {FIRST}0",
        f"Bearer {FIRST.upper()}",
        f"Bearer {FIRST},{SECOND}",
        b"Bearer \xff\xfe",
    ],
)
def test_anything_else_gets_401(keyed, header):
    reply = request(keyed, "POST", DIGAMMA, json=CALL, headers={"authorization": header})
    assert (reply.status_code, reply.json()["code"]) == (401, "unauthorized")
    assert reply.headers["www-authenticate"] == "Bearer"
    assert FIRST[:-1] not in reply.text


def test_only_the_probes_and_the_docs_are_open(keyed):
    probes = "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"
    for path in (*probes, "/docs"):
        assert request(keyed, "GET", path).status_code == 200
    documented = request(keyed, "GET", "/openapi.json", headers=bearer(FIRST)).json()["paths"]
    closed = [(method, path) for path, methods in documented.items() for method in methods]
    closed += [("GET", path) for path in ("/metrics", "/nothing", "/healthz/", "/docsx", "/v2")]
    closed += [(method, "/openapi.json") for method in ("GET", "HEAD", "POST")]
    with httpx.Client(base_url=keyed.url, trust_env=False) as http:
        for method, path in closed:
            if path not in probes:
                assert http.request(method, path).status_code == 401, path
        assert http.get("/docs/%2e%2e/v1/info").status_code == 404


def test_a_caller_with_no_key_learns_nothing_of_the_operators_ops(keyed):
    own, absent = "dirichlet_nll", "dirichlet_xyz"
    assert own in request(keyed, "GET", "/openapi.json", headers=bearer(FIRST)).text
    pages = "/", "/docs", "/docs/", "/openapi.json", "/openapi.json/", "/docs/openapi.json"
    lists = "/v1/ops", "/metrics", "/readyz", "/v2/repository/index"
    with httpx.Client(base_url=keyed.url, trust_env=False, follow_redirects=True) as http:
        for path in (*pages, *lists):
            assert own not in http.get(path).text, path
        for path in "/v1/ops/{}", "/v1/ops/{}/forward/", "/v2/models/{}/ready", "/docs/{}":
            first, second = (http.get(path.format(name)).text for name in (own, absent))
            assert first.replace(own, absent) == second


def test_the_key_is_checked_before_the_body_is_read(keyed):
    with Caller(keyed, bytes(MIB)) as caller:
        assert caller.problem()["code"] == "unauthorized"
    with connect(keyed) as connection:
        connection.sendall(head(DIGAMMA, 2**50, "Expect: 100-continue"))
        assert connection.recv(4096).startswith(b"HTTP/1.1 401")


def test_the_sdk_sends_its_key_and_reads_a_refusal_mid_upload(keyed, monkeypatch):
    x = values(16 * MIB)
    monkeypatch.setenv("GRADWIRE_API_KEY", SECOND)
    with gradwire.Client(keyed.url) as remote:
        assert_digamma(remote.digamma(x), x)
    with gradwire.Client(keyed.url, api_key="wrong") as remote:
        for _ in range(2):  # the connection outlives the first refusal
            with pytest.raises(gradwire.UnauthorizedError, match="not one of"):
                remote.digamma(x)


def test_keys_are_never_shown(keyed):
    wrong = "wrong-key-77aa"
    replies = [
        request(keyed, "GET", f"{path}?api_key={key}", headers=bearer(key))
        for key in (*KEYS, wrong)
        for path in ("/v1/info", "/metrics", "/nothing")
    ]
    wait_for(lambda: replies[-1].headers["x-request-id"] in keyed.log)
    shown = keyed.log + "".join(f"{reply.headers.raw}{reply.text}" for reply in replies)
    assert not [key for key in (*KEYS, wrong) if key in shown]


@pytest.mark.parametrize("keys", ["", " , "])
def test_listening_beyond_loopback_needs_a_key(keys):
    refused = run_gradwire("serve", SEEMINGLY_PUBLIC, "--port=0", GRADWIRE_API_KEYS=keys)
    assert refused.returncode == 1
    assert "GRADWIRE_API_KEYS" in refused.stderr
    assert "--no-auth" in refused.stderr


def test_no_auth_and_any_origin_can_be_asked_for():
    with serve(SEEMINGLY_PUBLIC, "--no-auth", "--allowed-origins=*") as server:
        server.url = server.url.replace("127.1", "127.0.0.1")
        headers = {"origin": OTHER, "x-forwarded-for": "192.0.2.1", "host": "ml.example"}
        reply = request(server, "GET", "/v1/info", headers=headers)
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, "*")


@pytest.mark.parametrize(
    "header",
    [
        "Forwarded: for=192.0.2.1",
        "X-Forwarded-For: 192.0.2.1",
        "x-forwarded-for: 127.0.0.1",
        "X-Forwarded-For: ",
        "X-Forwarded-Host: ml.example",
        "X-Forwarded-Proto: https",
        "X-Original-Forwarded-For: 192.0.2.1",
        "Via: 1.1 gateway",
        "X-Real-IP: 192.0.2.1",
        "True-Client-IP: 192.0.2.1",
        "CF-Connecting-IP: 192.0.2.1",
        "X-Envoy-External-Address: 192.0.2.1",
        "Host: ml.example",
        "Host: localhost.example:8000",
        "Host: 192.0.2.1:8000",
        "Host: [2001:db8::1]:8000",
    ],
)
def test_a_server_with_no_keys_refuses_what_came_from_elsewhere(http, keyed, header):
    headers = dict([header.split(": ")]) | bearer(FIRST)
    reply = http.post(DIGAMMA, json=CALL, headers=headers)
    assert (reply.status_code, reply.json()["code"]) == (401, "unauthorized")
    assert "--no-auth" in reply.text
    for path in "/openapi.json", "/v1/tensors", "/metrics", "/v2/models/diag":
        assert http.get(path, headers=headers).status_code == 401
    assert http.get("/readyz", headers=headers).status_code == 200
    assert http.get(f"{keyed.url}/v1/info", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "host", ["LocalHost.:80", "app.localhost", "127.0.0.2", "[::1]:80", "0.0.0.0:80", "my-laptop"]
)
def test_a_server_with_no_keys_answers_its_own_machine(http, host):
    headers = {"host": host, "x-request-id": "a", "x-client-name": "b"}
    assert http.get("/v1/info", headers=headers).status_code == 200


def test_what_counts_as_loopback():
    assert all(map(is_loopback, ["127.0.0.1", "127.8.0.1", "::1", "localhost"]))
    assert not any(map(is_loopback, ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"]))


def preflight(server, origin):
    asked = {"method": "POST", "headers": "authorization,content-type"}
    headers = {f"access-control-request-{name}": value for name, value in asked.items()}
    return request(server, "OPTIONS", DIGAMMA, headers={"origin": origin, **headers})


def test_a_listed_origin_may_call_and_read_replies_and_errors(keyed):
    allowed = preflight(keyed, LISTED)
    assert allowed.is_success
    assert allowed.headers["access-control-allow-origin"] == LISTED
    assert "authorization" in allowed.headers["access-control-allow-headers"]
    for key, status in ((FIRST, 200), ("wrong", 401)):
        reply = request(keyed, "POST", DIGAMMA, json=CALL, headers={"origin": LISTED} | bearer(key))
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (status, LISTED)
        assert "X-Request-Id" in reply.headers["access-control-expose-headers"]


@pytest.mark.parametrize(
    "origin", [OTHER, "null", "http://app.example", f"{LISTED}.example", "http://127.0.0.1:1"]
)
def test_other_origins_get_403_even_with_a_key(server, keyed, origin):
    for each in (server, keyed):
        call = request(each, "POST", DIGAMMA, json=CALL, headers={"origin": origin} | bearer(FIRST))
        for reply in (call, preflight(each, origin)):
            assert (reply.status_code, reply.json()["code"]) == (403, "forbidden_origin")
            assert "access-control-allow-origin" not in reply.headers


def test_the_servers_own_pages_may_call_but_not_a_name_pointed_at_a_keyless_one(server, keyed):
    def status(each, host):
        headers = {"host": host, "origin": f"http://{host}"} | bearer(FIRST)
        return request(each, "POST", DIGAMMA, json=CALL, headers=headers).status_code

    for host in ("127.0.0.1:8000", "localhost", "[::1]:8000"):
        assert status(server, host) == 200
    assert status(server, "other.example:8000") == 403
    assert status(keyed, "other.example:8000") == 200
