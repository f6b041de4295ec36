"""Prometheus metrics. Labels take only op names, error codes, and the names of keys."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ...logs import DROPPED_LINES

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class WithCallers(Collector):
    """The server's metrics, and then series by caller from what /v1/usage shows."""

    def __init__(self, registry: CollectorRegistry, usage: Sequence[Mapping[str, Any]]) -> None:
        self._registry, self._usage = registry, usage

    def collect(self) -> Iterator[Metric]:
        yield from self._registry.collect()
        for family, name, description in (
            (GaugeMetricFamily, "kept_bytes", "The data of its kept tensors."),
            (GaugeMetricFamily, "saved_bytes", "The data that it has saved."),
            (CounterMetricFamily, "compute_seconds", "For how long it has had a call computing."),
            (GaugeMetricFamily, "running_calls", "Its calls that are being served."),
        ):
            series = family(f"gradwire_caller_{name}", description, labels=["caller"])
            for caller in self._usage:
                figures = {**caller, "running_calls": len(caller["running"])}
                series.add_metric([caller["name"]], figures[name])
            yield series


class Metrics:
    def __init__(self, gauges: Mapping[str, tuple[str, Callable[[], float]]]) -> None:
        """`gauges` gives each one's description, and a function that reads it."""
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(DROPPED_LINES)

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, labels, "gradwire", registry=registry)

        calls = counter("calls", "Requests, other than probes.", "op")
        self._errors = counter("errors", "Requests that failed.", "op", "code")
        self._received = counter("received_bytes", "Bytes of request bodies.")
        self._sent = counter("sent_bytes", "Bytes of reply bodies.")
        self.merged = counter("merged_calls", "Calls that were answered from a merged run.")
        description = "From a request's first byte to its reply's last."
        seconds = Histogram(
            "call_seconds", description, ["op"], "gradwire", registry=registry, buckets=_SECONDS
        )
        self._series = functools.cache(lambda op: (calls.labels(op), seconds.labels(op)))
        for name, (description, read) in gauges.items():
            Gauge(name, description, namespace="gradwire", registry=registry).set_function(read)

    def count(self, op: str, seconds: float, fields: Mapping[str, Any]) -> None:
        """`fields` are those of the request's log line."""
        calls, durations = self._series(op)
        calls.inc()
        durations.observe(seconds)
        self._received.inc(fields["received"])
        self._sent.inc(fields["sent"])
        if fields["code"]:
            self._errors.labels(op, fields["code"]).inc()
