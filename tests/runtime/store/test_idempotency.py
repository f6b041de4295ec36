"""An Idempotency-Key stands for one call, and for the tensors that it keeps."""

import secrets

import httpx
import msgpack
import pytest

from support.callers import MIB, MSGPACK, Caller, metric, serve_altered, values, wait_until_reserved
from support.forked import serve
from support.servers import wait_for

SUM = "/v1/ops/sum/forward?keep=true"
PROGRAM = {"inputs": {"a": [1], "b": [2]}, "keep": ["a", "b"]}


@pytest.fixture(scope="module")
def server():
    """Its own, since these tests leave tensors behind."""
    with serve() as server:
        yield server


@pytest.fixture
def key():
    return {"idempotency-key": secrets.token_hex()}


def packed(x):
    return msgpack.packb({"dtype": "float32", "shape": x.shape, "data": x.tobytes()})


def exists(http, id):
    return http.get(f"/v1/tensors/{id}").status_code == 200


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("/v1/tensors", [1, 2]), ("/v1/tensors", [1, 3])),
        (("/v1/tensors", [1, 2]), ("/v1/tensors", {"data": [1, 2], "lod": [[0, 2]]})),
        (("/v1/tensors", [1, 2]), (SUM, {"x": [1, 2]})),
        ((SUM, {"x": [1, 2]}), (SUM.replace("sum", "mean"), {"x": [1, 2]})),
        ((SUM, {"x": [[1, 2], [3, 4]], "axis": 0}), (SUM, {"x": [[1, 2], [3, 4]], "axis": 1})),
        (("/v1/run", PROGRAM), ("/v1/run", {**PROGRAM, "keep": ["b"]})),
        (("/v1/run", PROGRAM), ("/v1/run", {"inputs": {"c": [1]}, "keep": ["c"]})),
    ],
    ids=["data", "lod", "route", "op", "attribute", "fewer names", "other names"],
)
def test_a_key_sent_with_another_call_is_refused(server, http, key, first, second):
    made = http.post(first[0], json=first[1], headers=key).json()
    count = metric(server, "kept_tensors")
    problem = http.post(second[0], json=second[1], headers=key).json()
    assert (problem.get("status"), problem.get("code")) == (422, "invalid_argument")
    assert http.post(first[0], json=first[1], headers=key).json() == made
    assert metric(server, "kept_tensors") == count


def test_one_value_tells_large_bodies_apart(http, key):
    x = values(3 * MIB)
    first, again = (
        http.post("/v1/tensors", content=packed(x), headers=key | MSGPACK) for _ in "12"
    )
    assert (first.status_code, again.content) == (200, first.content)
    x[len(x) // 2] = 0
    assert http.post("/v1/tensors", content=packed(x), headers=key | MSGPACK).status_code == 422


def test_a_key_is_free_once_nothing_is_kept_under_it(http, key):
    assert http.post("/v1/tensors", json="wrong", headers=key).status_code == 422
    old = http.post("/v1/tensors", json=[1], headers=key).json()["id"]
    http.delete(f"/v1/tensors/{old}")
    new = http.post("/v1/tensors", json=[2], headers=key).json()["id"]
    assert (exists(http, old), exists(http, new)) == (False, True)


def test_deleting_by_key_frees_what_that_call_kept(http, key):
    other = http.post("/v1/tensors", json=1, headers={"idempotency-key": "other"}).json()["id"]
    outputs = http.post("/v1/run", json=PROGRAM, headers=key).json()["outputs"]
    for _ in range(2):
        assert http.delete("/v1/tensors", headers=key).status_code == 204
    assert [exists(http, each["id"]) for each in outputs.values()] == [False, False]
    assert http.delete("/v1/tensors").status_code == 422
    assert exists(http, other)


def test_a_deletion_that_overtakes_its_call_still_holds(http, key):
    assert http.delete("/v1/tensors", headers=key).status_code == 204
    assert http.post("/v1/tensors", json=1, headers=key).json()["code"] == "unknown_tensor"


def test_a_key_belongs_to_its_owner(key):
    with (
        serve(GRADWIRE_API_KEYS="one,two") as server,
        httpx.Client(base_url=server.url, headers=key, timeout=120, trust_env=False) as http,
    ):
        one, two = ({"authorization": f"Bearer {name}"} for name in ("one", "two"))
        mine = http.post("/v1/tensors", json=1, headers=one).json()
        assert http.post("/v1/tensors", json=2, headers=two).json()["id"] != mine["id"]
        http.delete("/v1/tensors", headers=two)
        assert http.get("/v1/tensors", headers=one).json()["tensors"] == [mine]
        assert http.get("/v1/tensors", headers=two).json()["tensors"] == []


@pytest.mark.parametrize("stage", ["uploading", "computing"])
def test_deleting_by_key_stops_a_call_from_keeping_anything(tmp_path, stage):
    hold, header = tmp_path / "hold", "Idempotency-Key: k"
    with (
        serve_altered("hold_kernels", HOLD=str(hold)) as server,
        httpx.Client(base_url=server.url, trust_env=False) as http,
        Caller(server, packed(values(MIB)), "/v1/tensors", header) as caller,
    ):
        caller.send(100 if stage == "uploading" else None)
        wait_until_reserved(server, MIB)
        wait_for(lambda: stage == "uploading" or hold.exists())
        assert http.delete("/v1/tensors", headers={"idempotency-key": "k"}).status_code == 204
        hold.unlink(missing_ok=True)
        assert caller.send().problem()["code"] == "unknown_tensor"
        assert metric(server, "kept_tensors") == 0
        wait_for(lambda: metric(server, "memory_reserved_bytes") == 0)
