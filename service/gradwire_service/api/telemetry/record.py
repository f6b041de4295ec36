"""What is noted of a request as it goes, for its log line, its metrics and its spans."""

import enum
import random
import time


class Phase(enum.Enum):
    """Each lasts until the next one starts."""

    QUEUE = enum.auto()
    RECEIVE = enum.auto()
    PARSE = enum.auto()
    COMPILE = enum.auto()
    COMPUTE = enum.auto()
    ENCODE = enum.auto()
    TRANSMIT = enum.auto()


class RequestRecord:
    def __init__(self, traced: bool) -> None:
        self.id = f"{random.getrandbits(64):016x}"
        self.started = time.perf_counter()
        self.caller = ""
        self.op = "none"  # a metric's label, so it comes from the registry and never from a caller
        self.error_code: str | None = None
        self.status = self.received = self.sent = 0
        self.queue_seconds = 0.0
        self.phases: list[tuple[Phase, float]] = []  # each with its start, if the request is traced
        self._traced = traced

    def begin(self, phase: Phase) -> None:
        if self._traced:
            self.phases.append((phase, time.perf_counter()))

    def delay_phase(self, seconds: float) -> None:
        """Count the first `seconds` of the current phase as part of the one before."""
        if self._traced:
            phase, start = self.phases.pop()
            self.phases.append((phase, start + seconds))
