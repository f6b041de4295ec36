"""OpenTelemetry spans, made from a request's timestamps once it has ended.

So no thread has to carry a context, and a reply goes out before its spans are made.
This needs the otel extra.
"""

import os
import time
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import propagate
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import SpanKind, StatusCode, format_trace_id, set_span_in_context
from starlette.types import Scope

from gradwire import __version__

from .record import Phase, RequestRecord

_TRANSFERS = {Phase.RECEIVE: "receive", Phase.TRANSMIT: "transmit"}
_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_KNOWN_METHODS = "CONNECT,DELETE,GET,HEAD,OPTIONS,PATCH,POST,PUT,QUERY,TRACE"
# The log line's fields, under OpenTelemetry's names where it has them.
_ATTRIBUTES = {
    "path": "url.path",
    "status": "http.response.status_code",
    "received": "http.request.body.size",
    "sent": "http.response.body.size",
    "code": "error.type",
    "client": "client.address",
    "caller": "gradwire.caller",
    "request_id": "gradwire.request_id",
}


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        general = os.getenv("OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
        protocol = os.getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or general
        name = _OTLP.get(protocol, f"otlp over {protocol}")
    for each in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = each.load()()
        return exporter
    raise ImportError(f"no package gives the exporter {name}")


def _route(scope: Scope) -> str | None:
    """The path's template. A request that was refused before routing has none."""
    routes = scope["router"].routes if "router" in scope else ()
    return next((each.path for each in routes if each.path_regex.match(scope["path"])), None)


class Spans:
    def __init__(self, exporters: Iterable[str]) -> None:
        own = Resource.create({"service.name": "gradwire", "service.version": __version__})
        provider = TracerProvider(resource=own.merge(OTELResourceDetector().detect()))
        for name in exporters:
            provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
        self._tracer = provider.get_tracer("gradwire", __version__)
        methods = os.getenv("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS") or _KNOWN_METHODS
        self._known_methods = {method.strip() for method in methods.split(",")}

    def add(
        self,
        scope: Scope,
        headers: Mapping[str, str],
        record: RequestRecord,
        ended: float,
        fields: Mapping[str, Any],
    ) -> str:
        """`fields` are those of the request's log line. Gives the trace's id."""
        epoch = time.time_ns() - time.perf_counter_ns()

        def nanoseconds(counter: float) -> int:
            return epoch + round(counter * 1e9)

        route = _route(scope)
        given = {"http.route": route, "url.scheme": scope["scheme"], "gradwire.op": record.op}
        given |= {name: fields.get(field) for field, name in _ATTRIBUTES.items()}
        if (method := scope["method"]) in self._known_methods:
            given["http.request.method"] = method
        else:  # so that callers cannot add span names, which backends index
            given |= {"http.request.method": "_OTHER", "http.request.method_original": method}
            method = "HTTP"
        request = self._tracer.start_span(
            f"{method} {route}" if route else method,
            propagate.extract(headers, Context()),
            SpanKind.SERVER,
            {name: value for name, value in given.items() if value is not None},
            start_time=nanoseconds(record.started),
        )
        if request.is_recording():
            parent = set_span_in_context(request)
            ends = [start for _, start in record.phases[1:]] + [ended]
            for (phase, start), end in zip(record.phases, ends, strict=False):
                direction = _TRANSFERS.get(phase)
                self._tracer.start_span(
                    "transfer" if direction else phase.name.lower(),
                    parent,
                    attributes={"network.io.direction": direction} if direction else None,
                    start_time=nanoseconds(start),
                ).end(nanoseconds(end))
            # By OpenTelemetry's convention, a 4xx is not the server's error. A cut reply is.
            if record.error_code and not 400 <= record.status < 500:
                request.set_status(StatusCode.ERROR)
        request.end(nanoseconds(ended))
        return format_trace_id(request.get_span_context().trace_id)
