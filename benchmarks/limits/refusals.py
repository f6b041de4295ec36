"""How long a server takes to refuse the largest JSON body, for each way of being wrong.

The time includes the upload. Exits with 1 if the target is missed.
"""

import json
import sys
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

from benchmarks.figures import at_most
from benchmarks.page import publish, table
from benchmarks.summary import note
from benchmarks.timing import medians
from support.callers import DIGAMMA, MIB
from support.servers import serve

SIZE, MOST_SECONDS, ROUNDS = 64 * MIB, 0.3, 5
LONG_NUMBER = b"0." + b"1234567" * 10 + b","  # so that there are under a million

# The start of the body, what fills it, and its end.
CASES = {
    "Too many values": (b'{"x": [', b"1.5,", b"1]}"),
    "Too many lists": (b'{"x": [', b"[],", b"[]]}"),
    "Long numbers, cut short": (b'{"x": [', LONG_NUMBER, b""),
    "Long numbers, and then a word": (b'{"x": [', LONG_NUMBER, b'"a"]}'),
    "Long numbers, and a misspelt field": (b'{"x": [', LONG_NUMBER, b'1], "axes": 0}'),
    "Long negative numbers, cut short": (b'{"x": [', b"-" + LONG_NUMBER, b""),
    "Long strings": (b'{"x": [', b'"%b",' % (b"a" * 70), b"1]}"),
    "Base64 of the wrong size": (
        b'{"x": {"dtype": "float32", "shape": [1], "data": "',
        b"AAAA",
        b'"}}',
    ),
    "Only spaces": (b"", b" ", b""),
}


def body_of(start, filling, end):
    return start + filling * ((SIZE - len(start) - len(end)) // len(filling)) + end


def refusal(http, body):
    """Through the standard library, since httpx would copy the body several times."""
    http.request("POST", DIGAMMA, body)
    reply = http.getresponse()
    assert 400 <= reply.status < 500, reply.status
    return json.load(reply)["code"]


def main():
    rows, slowest = [], 0
    with serve() as server, closing(HTTPConnection(server.url.partition("//")[2])) as http:
        for label, parts in CASES.items():
            send = partial(refusal, http, body_of(*parts))
            seconds = medians([send], ROUNDS)[0] / 1e3
            rows.append([label, f"`{send()}`", at_most(MOST_SECONDS, seconds)])
            slowest = max(slowest, seconds)
    publish("refusals", table(["Body", "Refused as", "Seconds"], rows))
    note("refusal", at_most(MOST_SECONDS, slowest), f"≤ {MOST_SECONDS}")
    return slowest <= MOST_SECONDS


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
