"""Each wrong request gets its error, and the server carries on."""

import socket

import httpx
import msgpack
import numpy as np
import pytest

import gradwire
from support.forked import serve

MSGPACK = {"content-type": "application/msgpack"}
DIGAMMA = "/v1/ops/digamma/forward"
STATUSES = {"malformed_body": 400, "too_large": 413, "unknown_op": 404, "not_found": 404}


def assert_problem(reply, code, words="", field=None):
    problem = reply.json()
    assert reply.headers["content-type"] == "application/problem+json"
    assert problem["code"] == code, problem
    assert problem["status"] == reply.status_code == STATUSES.get(code, 422)
    assert words in problem["detail"]
    assert problem["title"]
    assert field is None or problem["field"] == field
    assert len(reply.content) < 1000


def with_lod(lod):
    return {"data": [1, 2, 3], "lod": lod}


@pytest.mark.parametrize(
    ("x", "code", "words"),
    [
        (None, "invalid_argument", "needs the tensor x"),
        ("1.5", "invalid_argument", "'1.5'"),
        ([1, None], "invalid_argument", "JavaScript"),
        ({"data": None, "shape": []}, "invalid_argument", "JavaScript"),
        ([1, "2"], "invalid_argument", "'2'"),
        ([1, {"a": 1}], "invalid_argument", "expected numbers"),
        ([1, True], "invalid_dtype", "booleans"),
        ([[1, 2], [3]], "invalid_shape", "ragged"),
        ([[1], 2], "invalid_shape", "ragged"),
        ([1, [2]], "invalid_shape", "ragged"),
        (np.ones((1,) * 33).tolist(), "invalid_shape", "rank 32"),
        ({"dtype": "bool", "data": [1]}, "invalid_dtype", "float32"),
        ({"dtype": "object", "data": [1]}, "invalid_dtype", "'object'"),
        ({"dtype": ["f"], "data": [1]}, "invalid_dtype", "['f']"),
        ({"dtype": "int8", "data": [128]}, "invalid_argument", "128"),
        ({"dtype": "int8", "data": [1.5]}, "invalid_argument", "1.5"),
        ({"dtype": "complex64", "data": [1, 2, 3]}, "invalid_shape", "pairs"),
        ({"dtype": "complex64", "data": [[1, 2]]}, "invalid_shape", "give shape"),
        ({"shape": [2], "data": [1, 2, 3]}, "invalid_shape", "[3]"),
        ({"shape": [1, 2], "data": [[1], [2]]}, "invalid_shape", "[2, 1]"),
        ({"shape": [-1], "data": [1]}, "invalid_shape", "[-1]"),
        ({"shape": "1", "data": [1]}, "invalid_shape", "list of integers"),
        ({"shape": [1] * 33, "data": [1]}, "invalid_shape", "rank 33"),
        ({"shape": [0, 2**40, 2**40], "data": []}, "invalid_shape", "2^48"),
        ({"shape": [3]}, "invalid_argument", "no data"),
        ({"shape": [1], "data": "AAAA"}, "invalid_dtype", "needs a dtype"),
        ({"dtype": "float32", "data": "AAAA"}, "invalid_shape", "needs a shape"),
        ({"dtype": "float32", "shape": [2**40], "data": "AAAA"}, "invalid_shape", "3 bytes"),
        ({"dtype": "float32", "shape": [1], "data": "é!" * 9999}, "invalid_argument", "base64"),
        ({"dtype": "int16", "shape": [1], "data": "QQ==QQ=="}, "invalid_argument", "base64"),
        ({"date": [1]}, "invalid_argument", "Did you mean 'data'"),
        (with_lod([0, 3]), "invalid_shape", "list of lists"),
        (with_lod([[0]]), "invalid_shape", "two or more"),
        (with_lod([[1, 2]]), "invalid_shape", "start at 0"),
        (with_lod([[0, 1.5, 3]]), "invalid_shape", "integer"),
        (with_lod([[0, 2, 1, 3]]), "invalid_shape", "decrease"),
        (with_lod([[0, 2]]), "invalid_shape", "end at 3"),
        (with_lod([[0, 3], [0, 1, 3]]), "invalid_shape", "end at 2"),
        ({"data": 1, "lod": [[0, 1]]}, "invalid_shape", "0-d"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_wrong_tensors(http, x, code, words):
    assert_problem(http.post(DIGAMMA, json={"x": x}), code, words, "x")
    packed = msgpack.packb({"x": x})
    assert_problem(http.post(DIGAMMA, content=packed, headers=MSGPACK), code, words, "x")


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (b"", "malformed_body", "empty"),
        (b"{'x': 1}", "malformed_body", "column 2"),
        (b"[1, 2]", "malformed_body", "expected a map"),
        (b'{"x": 1, "x": 2}', "malformed_body", "more than once"),
        (b"[" * 100_000, "malformed_body", "nested"),
        (msgpack.packb({"x": 1.5}), "malformed_body", "application/msgpack"),
        (b'{"x": 1, "X": 2}', "invalid_argument", "same field"),
        (b'{"x": 1, "\\u0000' + b"y" * 9999 + b'": 2}', "invalid_argument", "unknown field"),
        (b'{"x": 1, "\\ud800y": 2}', "malformed_body", "hex escape"),
        (b'{"x": {"dtype": "int8", "data": ' + b"9" * 4000 + b"}}", "invalid_argument", "int8"),
        (b'{"x": ' + b"9" * 9999 + b"}", "malformed_body", "out of range"),
        (b'{"x": [' + b"0," * 1_000_000 + b"0]}", "too_large", "binary"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_wrong_json(http, body, code, words):
    assert_problem(http.post(DIGAMMA, content=body), code, words)


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (b"\xc1", "malformed_body", "not valid msgpack"),
        (b'{"x": 1}', "malformed_body", "application/json"),
        (b"\x81\x01\x01", "malformed_body", "strings"),
        (b"\x81\xa1x\xa1\xff", "malformed_body", "UTF-8"),
        (b"\x81\xa1x\xc6\xff\xff\xff\xff", "malformed_body", "ends"),
        (b"\x81\xa1x" + b"\xdd\x00\x3f\xff\xff" * 1000, "malformed_body", "ends"),
        (b"\x81\xa1x" * 9999, "malformed_body", "nested"),
        (b"\x81\xa1x" + b"\x91" * 9999, "malformed_body", "not valid msgpack"),
        (msgpack.packb({"x": msgpack.ExtType(1, b"cos\nsystem")}), "malformed_body", "ext type"),
        (msgpack.packb({"x": bytes(8)}), "invalid_argument", "8 bytes of binary"),
        (msgpack.packb({"x": [msgpack.Timestamp(1)]}), "invalid_argument", "expected numbers"),
        (msgpack.packb({"x": [[]] * (4 << 20)}), "too_large", "binary"),
        (msgpack.packb({"x": "a" * (4 << 20)}), "too_large", "GRADWIRE_MAX_ENVELOPE_BYTES"),
        (msgpack.packb({"x": [{}] * 200_000}), "too_large", "fields"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_wrong_msgpack(http, body, code, words):
    assert_problem(http.post(DIGAMMA, content=body, headers=MSGPACK), code, words)


def steps_with(number):
    body = {"inputs": ["p"], "outputs": ["p"]}
    yield {"op": "add", "inputs": {"x": "w", "y": number}}
    yield {"op": "take", "inputs": {"x": "w", "indices": number}, "attrs": {"axis": 0}}
    yield {"op": "cumprod", "inputs": {"x": "w"}, "attrs": {"dim": number}}
    yield {"op": "scan", "inputs": {"init": [number]}, "attrs": {"length": 1}, "body": body}
    yield {"op": "scan", "inputs": {"init": [1]}, "attrs": {"length": number}, "body": body}
    yield {"op": "checkpoint", "inputs": {"args": [1]}, "body": {**body, "outputs": [number]}}


@pytest.mark.parametrize("number", [10**400, -(10**400)], ids=["positive", "negative"])
def test_an_integer_past_every_dtype_in_a_program(http, number):
    program = {"inputs": {"w": [1, 2]}, "fetch": ["y"]}
    for step in steps_with(number):
        reply = http.post("/v1/run", json={**program, "steps": [{**step, "out": "y"}]})
        assert_problem(reply, "invalid_argument", "10000", "steps[0]")
    for field in "out_grads", "tangents":
        reply = http.post("/v1/run", json={"inputs": {"w": 1}, field: {"w": number}})
        assert_problem(reply, "invalid_argument", "which no dtype holds", field)


def test_wrong_routes_and_fields(http):
    assert_problem(http.post("/v1/ops/digama/forward", json={}), "unknown_op", "mean 'digamma'")
    assert_problem(http.get("/v1/nothing"), "not_found")
    wrong_method = http.get(DIGAMMA)
    assert (wrong_method.json()["code"], wrong_method.headers["allow"]) == (
        "method_not_allowed",
        "POST",
    )
    assert http.put("/v1/tensors").headers["allow"] == "POST, GET, HEAD, DELETE"
    assert http.head("/v1/tensors").status_code == 200
    reply = http.post("/v1/ops/diag/forward", json={"x": 1, "ofset": 1})
    assert_problem(reply, "invalid_argument", "mean 'offset'", "ofset")
    assert_problem(
        http.post(f"{DIGAMMA}?axis=1", json={"x": 1}), "invalid_argument", "body", "axis"
    )
    reply = http.post(DIGAMMA, content=b"\x1f\x8b", headers={"content-encoding": "gzip"})
    assert_problem(reply, "malformed_body", "ends in the middle of its gzip")


def test_a_small_request_cannot_ask_for_a_huge_result(http, remote):
    with pytest.raises(gradwire.TooLargeError, match="GRADWIRE_MAX_RESULT_BYTES"):
        remote.diag([1], 2**62)
    with pytest.raises(gradwire.InvalidShapeError, match=r"2\^48"):
        remote.add(np.empty((0, 2**40, 1)), np.empty((0, 1, 2**40)))
    with pytest.raises(gradwire.TooLargeError):
        remote.logsumexp(np.empty((0, 2**40)), 0)
    with pytest.raises(gradwire.TooLargeError):
        remote.diag_grad(x=gradwire.TensorSpec("float32", (1, 2**40)), out_grad=[1])
    reply = http.post("/v1/ops/diag/forward", json={"x": 1, "offset": 1000})
    assert_problem(reply, "too_large", "application/msgpack")


def test_a_declared_length_is_refused_before_the_body_is_sent(server):
    url = httpx.URL(server.url)
    with socket.create_connection((url.host, url.port), timeout=30) as connection:
        head = f"POST {DIGAMMA} HTTP/1.1\r\nHost: x\r\nContent-Length: {2**50}\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_the_body_limit_with_and_without_a_length():
    with (
        serve(GRADWIRE_MAX_BODY_BYTES="1MiB") as server,
        gradwire.Client(server.url) as remote,
        httpx.Client(base_url=server.url, trust_env=False) as http,
    ):
        with pytest.raises(gradwire.TooLargeError, match=r"1048576 \(GRADWIRE_MAX_BODY_BYTES"):
            remote.digamma(np.ones(4 << 20))
        reply = http.post(DIGAMMA, content=(bytes(1 << 20) for _ in range(20)), headers=MSGPACK)
        assert_problem(reply, "too_large", "GRADWIRE_MAX_BODY_BYTES")
        assert remote.cumprod([2, 3]).tolist() == [2, 6]
