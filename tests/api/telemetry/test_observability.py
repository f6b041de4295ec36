"""Metrics, logs, and the page that describes them."""

import asyncio
import json
import re
from datetime import datetime
from http.client import parse_headers

import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import TypeAdapter

import gradwire
from gradwire._core import OPS
from gradwire_service.settings import Settings
from support.callers import (
    DIGAMMA,
    MIB,
    MSGPACK,
    Caller,
    connect,
    logged,
    metric,
    pack,
    records,
    request,
    samples,
    serve_altered,
    values,
)
from support.forked import serve
from support.servers import ROOT, serve_to_pipe, wait_for


@pytest.fixture(scope="module")
def watched():
    with serve() as server:
        yield server


def table(heading):
    """The rows of the tables under a heading of the operations page, by their first cell."""
    page = (ROOT / "docs/operations.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return {name: rest.split(" | ") for name, rest in re.findall(r"\n\| `(\w+)` \| (.*)", section)}


def test_calls_errors_latency_and_bytes_are_counted(watched):
    def read():
        return [
            metric(watched, "calls_total", op="digamma"),
            metric(watched, "call_seconds_count", op="digamma"),
            metric(watched, "errors_total", op="digamma", code="invalid_argument"),
            metric(watched, "calls_total", op="diag"),
            metric(watched, "received_bytes_total"),
        ]

    bodies = pack(values(MIB)), pack(values(8)), pack(values(8), axis=0)
    before, sent = read(), metric(watched, "sent_bytes_total")
    replies = [request(watched, "POST", DIGAMMA, content=body, headers=MSGPACK) for body in bodies]
    sent = metric(watched, "sent_bytes_total") - sent
    grown = [now - then for now, then in zip(read(), before, strict=True)]
    assert grown == [3, 3, 1, 0, sum(map(len, bodies))]
    assert 0 < sent - sum(len(reply.content) for reply in replies) < 50_000  # one scrape
    assert metric(watched, "call_seconds_sum", op="digamma") > 0
    assert metric(watched, "memory_idle_bytes") >= MIB
    assert metric(watched, "calls_in_flight") == 1


def test_the_bytes_of_a_cut_upload_are_counted(watched):
    before = metric(watched, "received_bytes_total")
    with Caller(watched, bytes(8 * MIB)) as caller:
        caller.send(5 * MIB)
    wait_for(lambda: metric(watched, "errors_total", code="disconnected"), 10)
    assert metric(watched, "received_bytes_total") == before + 5 * MIB


def test_a_caller_cannot_make_new_series(watched):
    def series(word):
        request(watched, "POST", f"/v1/ops/{word}/forward", json={})
        request(watched, "POST", DIGAMMA, json={word: 1})
        request(watched, "GET", f"/{word}")
        request(watched, "PATCH", f"/v1/ops/{word}")
        request(watched, "GET", "/v1/info", headers={"origin": f"http://{word}"})
        return {(each.name, *each.labels.items()) for each in samples(watched)}

    assert series("one") == series("another")
    assert {each.labels.get("op", "none") for each in samples(watched)} <= {"none", *OPS}


def test_probes_are_neither_counted_nor_logged(watched):
    before = metric(watched, "calls_total", op="none")
    probes = "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"
    ids = [request(watched, "GET", path).headers["x-request-id"] for path in probes]
    assert metric(watched, "calls_total", op="none") == before + 1  # the scrape before
    assert not [each for each in ids if each in watched.log]


def test_a_request_is_one_json_line_under_the_id_in_its_reply(watched):
    body = pack(values(MIB))
    reply = request(watched, "POST", DIGAMMA, content=body, headers=MSGPACK)
    (record,) = logged(watched, reply.headers["x-request-id"])
    assert record.keys() == table("Logs").keys() - {"exception", "caller", "client", "trace_id"}
    assert datetime.fromisoformat(record["time"]).tzinfo
    assert record["ms"] > 0
    expected = {"level": "info", "method": "POST", "path": DIGAMMA, "status": 200, "code": None}
    assert record.items() >= expected.items()
    assert (record["received"], record["sent"]) == (len(body), len(reply.content))


def test_requests_that_end_together_each_get_a_line_and_a_count(watched):
    async def burst():
        async with gradwire.AsyncClient(watched.url) as remote:
            await asyncio.gather(*map(remote.erfinv, [0.5] * 60))

    asyncio.run(burst())
    assert metric(watched, "calls_total", op="erfinv") == 60
    logged(watched, request(watched, "GET", "/v1/info").headers["x-request-id"])
    lines = [each for each in records(watched) if "erfinv" in each.get("path", "")]
    assert len({each["request_id"] for each in lines}) == len(lines) == 60


def test_above_info_requests_are_not_logged():
    with serve_to_pipe("--log-level=warning") as server:
        request(server, "GET", "/v1/info")
        server.process.terminate()
        assert not server.process.stderr.read()


def fill_the_log(server):
    """Makes requests until some lines have been dropped, and says how many it made."""
    made = 0
    with connect(server) as connection, connection.makefile("rb") as replies:
        while made < 20_000:
            # Each of these characters takes six in the log.
            connection.sendall(b"GET /%b HTTP/1.1\r\nHost: x\r\n\r\n" % (b"%01" * 200) * 100)
            for _ in range(100):
                assert replies.readline().startswith(b"HTTP/1.1 404")
                replies.read(int(parse_headers(replies)["content-length"]))
            made += 101
            if metric(server, "dropped_log_lines_total"):
                return made
    pytest.fail("no line was dropped")


@pytest.mark.parametrize("blocking", [True, False])
def test_lines_that_nobody_reads_are_dropped_and_counted(blocking):
    with serve_to_pipe(blocking=blocking) as server:
        made = fill_the_log(server)
        assert request(server, "GET", "/healthz").status_code == 200
        counted = metric(server, "dropped_log_lines_total")
        server.process.terminate()
        lines = [json.loads(line) for line in server.process.stderr]
        assert server.process.wait(30) == 0
    dropped = sum(each.get("dropped", 0) for each in lines)
    assert dropped >= counted > 0
    assert dropped + sum(each["message"] == "request" for each in lines) == made + 1


@pytest.mark.parametrize("closed", [False, True], ids=["unread", "closed"])
def test_a_log_that_is_never_read_does_not_hold_up_the_exit(closed):
    with serve_to_pipe() as server:
        if closed:
            server.process.stderr.close()
        fill_the_log(server)
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_a_path_cannot_forge_a_line_or_flood_the_log(watched):
    reply = request(watched, "GET", "/%0A%22%ff" + "a" * 5000)
    (record,) = logged(watched, reply.headers["x-request-id"])
    assert record["path"].startswith('/\n"')
    assert len(record["path"]) == 200


def test_the_errors_of_both_clients_carry_the_id(watched):
    async def call_async():
        async with gradwire.AsyncClient(watched.url) as remote:
            await remote.diag([[[1]]])

    with gradwire.Client(watched.url) as remote:
        for call in (lambda: remote.diag([[[1]]]), lambda: asyncio.run(call_async())):
            with pytest.raises(gradwire.InvalidShapeError) as caught:
                call()
            (record,) = logged(watched, caught.value.request_id)
            assert (record["status"], record["code"]) == (422, "invalid_shape")
            assert caught.value.request_id in caught.value.__notes__[0]


def test_a_bug_is_logged_with_its_trace_and_the_caller_gets_only_the_id():
    with (
        serve_altered("break_kernels,watch_buffers") as server,
        gradwire.Client(server.url) as remote,
    ):
        with pytest.raises(gradwire.ServerError) as caught:
            remote.digamma(values(MIB))
        bug, line = logged(server, caught.value.request_id)
        assert (bug["level"], line["status"], line["code"]) == ("error", 500, "internal")
        assert "a secret" in bug["exception"]
        assert "a secret" not in str(caught.value)
        assert metric(server, "errors_total", op="digamma", code="internal") == 1
        assert metric(server, "memory_reserved_bytes") == 0
        wait_for(lambda: metric(server, "lent_buffers") == 0, 10)


def test_the_text_format():
    with serve("--log-format=text") as server:
        request_id = request(server, "GET", "/v1/info").headers["x-request-id"]
        line = f'info request request_id="{request_id}" method="GET" path="/v1/info" status=200'
        assert wait_for(lambda: line in server.log, 10)


def test_the_page_lists_every_setting_with_its_default():
    rows = table("Settings")
    assert rows.keys() == Settings.model_fields.keys()
    for name, field in Settings.model_fields.items():
        default = rows[name][0]
        if field.default_factory or field.default is None or name.endswith("_dir"):
            assert not default.startswith("`"), f"{name} has no fixed default"
        else:
            written = "" if default == "none" else default.strip("`")
            assert TypeAdapter(field.annotation).validate_python(written) == field.default, name


def test_the_page_lists_every_metric_with_its_type_and_labels(watched):
    request(watched, "GET", "/nothing")
    shown = {}
    for family in text_string_to_metric_families(request(watched, "GET", "/metrics").text):
        if family.name.startswith("gradwire_") and not family.name.endswith("_created"):
            labels = {label for each in family.samples for label in each.labels} - {"le"}
            shown[family.name + "_total" * (family.type == "counter")] = family.type, labels
    rows = table("Metrics").items()
    assert {name: (row[0], set(re.findall(r"`(\w+)`", row[1]))) for name, row in rows} == shown
