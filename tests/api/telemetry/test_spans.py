"""The server's spans, as a collector receives them over OTLP."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest

import gradwire
from support.callers import DIGAMMA, MIB, logged, records, request, serve_altered, values
from support.servers import serve, wait_for

TRACE, PARENT = "5c1e07b2a9d34f6880e3b1f4c7a2d905", "1d4f9b30c6e2a781"


@contextmanager
def collector():
    """Gives an OTLP endpoint, and the spans that it has received, each with its service's name."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            body = self.rfile.read(int(self.headers["content-length"]))
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                service = attributes(group.resource)["service.name"]
                received.extend(
                    (service, span) for each in group.scope_spans for span in each.spans
                )
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{http.server_port}", received
        finally:
            http.shutdown()


def attributes(holder):
    return {each.key: each.value.ListFields()[0][1] for each in holder.attributes}


def children(received, parent):
    found = [span for _, span in received if span.parent_span_id == parent.span_id]
    return sorted(found, key=lambda span: span.start_time_unix_nano)


def milliseconds(span):
    return (span.end_time_unix_nano - span.start_time_unix_nano) / 1e6


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (f"00-{TRACE}-{PARENT}-01", TRACE),
        (f"00-{TRACE}-{PARENT}-00", TRACE),
        (f"01-{TRACE}-{PARENT}-01-more", TRACE),
        (f"ff-{TRACE}-{PARENT}-01", None),
        (f"00-{'0' * 32}-{PARENT}-01", None),
        (f"00-{TRACE}0-{PARENT}-01", None),
        ('"<b>', None),
    ],
)
def test_the_log_has_the_trace_id_though_tracing_is_off(server, http, header, expected):
    reply = http.get("/v1/info", headers={"traceparent": header})
    (record,) = logged(server, reply.headers["x-request-id"])
    assert (record["status"], record.get("trace_id")) == (200, expected)


@pytest.mark.slow
def test_one_trace_from_the_sdk_through_the_server(tmp_path):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    with collector() as (endpoint, received):
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{endpoint}/v1/traces")))
        # With so long a delay, it is the server's exit that sends the spans.
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
        with serve(f"--cache-dir={tmp_path}", **variables) as server:
            with (
                gradwire.Client(server.url) as remote,
                provider.get_tracer("test").start_as_current_span("step"),
            ):
                for _ in range(2):
                    remote.digamma(values(4 * MIB))
                with pytest.raises(gradwire.InvalidShapeError) as refusal:
                    remote.diag([[[1]]])
            (record,) = logged(server, refusal.value.request_id)
            for path in "/healthz", "/metrics":
                request(server, "GET", path)
            request(server, "GET", "/v1/info", headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
        provider.shutdown()

    assert {span.trace_id.hex() for _, span in received} == {record["trace_id"]}
    (step,) = (span for service, span in received if service != "gradwire")
    cold, warm, refused = children(received, step)
    for call in cold, warm:
        assert (call.name, call.kind) == ("POST /v1/ops/{op}/forward", call.SPAN_KIND_SERVER)
        expected = {"gradwire.op": "digamma", "http.response.status_code": 200, "url.path": DIGAMMA}
        assert attributes(call).items() >= expected.items()
        phases = children(received, call)
        assert [(each.name, *attributes(each).values()) for each in phases] == [
            ("queue",),
            ("transfer", "receive"),
            ("parse",),
            ("compile",),
            ("queue",),
            ("compute",),
            ("encode",),
            ("transfer", "transmit"),
        ]
        assert step.start_time_unix_nano < call.start_time_unix_nano < step.end_time_unix_nano
        assert call.start_time_unix_nano < phases[0].start_time_unix_nano
        assert all(a.end_time_unix_nano == b.start_time_unix_nano for a, b in pairwise(phases))
        assert phases[-1].end_time_unix_nano == call.end_time_unix_nano
    assert milliseconds(children(received, cold)[3]) > milliseconds(children(received, warm)[3])
    assert (attributes(refused)["error.type"], refused.status.code) == ("invalid_shape", 0)
    assert attributes(refused)["gradwire.request_id"] == refusal.value.request_id
    assert [each.name for each in children(received, refused)][2:] == ["parse", "transfer"]


@pytest.mark.slow
def test_a_call_with_no_trace_starts_one_and_a_bug_marks_it():
    with collector() as (endpoint, received):
        variables = {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{endpoint}/v1/traces",
            "OTEL_BSP_SCHEDULE_DELAY": "10",
            "OTEL_SERVICE_NAME": "ops",
        }
        with serve_altered("break_kernels", **variables) as server:
            reply = request(server, "POST", DIGAMMA, json={"x": 1})
            record = logged(server, reply.headers["x-request-id"])[-1]
            (root,) = wait_for(lambda: [span for _, span in received if not span.parent_span_id])
    assert {service for service, _ in received} == {"ops"}
    assert root.trace_id.hex() == record["trace_id"]
    assert attributes(root)["error.type"] == "internal"
    assert root.status.code == root.status.STATUS_CODE_ERROR


@pytest.mark.slow
@pytest.mark.parametrize("known", ["", "GET, PROPFIND"])
def test_an_unknown_method_is_other(known):
    with collector() as (endpoint, received):
        variables = {"OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS": known}
        with serve(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, **variables) as server:
            for method in "PROPFIND", "PATCH":
                request(server, method, "/nothing")
    names = "http.request.method", "http.request.method_original"
    roots = [span for _, span in received if not span.parent_span_id]
    found = {(span.name, *map(attributes(span).get, names)) for span in roots}
    named, other = ("PROPFIND", "PATCH") if known else ("PATCH", "PROPFIND")
    assert found == {(named, named, None), ("HTTP", "_OTHER", other)}


@pytest.mark.slow
def test_a_missing_exporter_is_a_warning():
    with serve(OTEL_TRACES_EXPORTER="absent") as server:
        reply = request(server, "GET", "/v1/info")
        (record,) = logged(server, reply.headers["x-request-id"])
        (warning,) = (each["message"] for each in records(server) if each["level"] == "warning")
    assert (record["status"], record.get("trace_id")) == (200, None)
    assert "not tracing: no package gives the exporter absent" in warning


@pytest.mark.slow
def test_the_sdk_of_opentelemetry_is_not_loaded_when_tracing_is_off():
    with serve(PYTHONPROFILEIMPORTTIME="1", OTEL_SERVICE_NAME="ops") as server:
        assert request(server, "POST", DIGAMMA, json={"x": 1}).status_code == 200
        assert "gradwire_service.api.telemetry.reports" in server.log
        assert "opentelemetry.sdk" not in server.log
