"""Compressed bodies under /v1. test_inference_protocol.py has the broken streams."""

import gzip
import json
import zlib

import pytest

from support.callers import (
    DIGAMMA,
    MIB,
    MSGPACK,
    assert_digamma,
    metric,
    pack,
    request,
    unpack,
    values,
)
from support.forked import serve

GZIP = {"content-encoding": "gzip"}


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("X-Gzip", gzip.compress), ("deflate", zlib.compress)],
)
@pytest.mark.parametrize("size", [64, MIB // 2])
def test_msgpack(http, encoding, compress, size):
    x, headers = values(size), MSGPACK | {"content-encoding": encoding}
    reply = http.post(DIGAMMA, content=compress(pack(x), 1), headers=headers)
    assert_digamma(unpack(reply.content), x)


def test_json_with_no_length(http):
    packed = gzip.compress(json.dumps({"x": [2, 3, 4], "dim": 0}).encode())
    reply = http.post("/v1/ops/cumprod/forward", content=[packed[:9], packed[9:]], headers=GZIP)
    assert reply.json()["out"]["data"] == [2, 6, 24]


def test_a_repeated_call_is_known_however_it_is_compressed(http):
    body, key = b"[1, 2]", {"idempotency-key": "compressed"}
    first = http.post("/v1/tensors", content=gzip.compress(body), headers=key | GZIP).json()
    assert http.post("/v1/tensors", content=body, headers=key).json()["id"] == first["id"]
    http.delete(f"/v1/tensors/{first['id']}").raise_for_status()


def test_another_encoding_is_refused_by_name(http):
    reply = http.post(DIGAMMA, content=b"{}", headers={"content-encoding": "br"})
    assert reply.status_code == 400
    assert "'br'; expected gzip, deflate" in reply.json()["detail"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "headers"),
    [("max-json-bytes", {}), ("max-body-bytes", MSGPACK), ("memory-budget-bytes", MSGPACK)],
)
def test_limits_and_the_budget_count_the_inflated_size(flag, headers):
    """Zeros are no request, so only a check made before they are parsed can give 413."""
    with serve(f"--{flag}=8MiB") as server:
        body = gzip.compress(bytes(9 * MIB))
        reply = request(server, "POST", DIGAMMA, content=body, headers=headers | GZIP)
        assert reply.status_code == 413
        assert f"GRADWIRE_{flag.upper().replace('-', '_')}" in reply.json()["detail"]
        assert metric(server, "memory_reserved_bytes") == 0
