"""A call that looks like an earlier one gets its own answer, and its own refusal."""

import msgpack
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gradwire import LoDTensor, UnknownTensorError
from gradwire._core import OPS
from gradwire._wire import msgpack_format
from gradwire_service.api.v1 import repeats
from gradwire_service.compiler.cache import Cache
from gradwire_service.runtime.reading import calls
from support.callers import MIB, MSGPACK


def tensor(*values):
    return {"dtype": "float64", "shape": [len(values)], "data": np.array(values, float).tobytes()}


def packed(**fields):
    return memoryview(msgpack.packb(fields))


@pytest.mark.parametrize(
    ("first", "second", "found"),
    [
        ({"x": tensor(1, 2)}, {"x": tensor(3, 4)}, True),
        ({"x": tensor(1, 2), "dim": 0}, {"x": tensor(1, 2), "dim": -1}, False),
        ({"x": tensor(1, 2)}, {"x": tensor(1, 2) | {"dtype": "float32"}}, False),
        ({"x": [1, 2]}, {"x": [1, 2]}, False),
    ],
)
def test_what_counts_as_a_repeat(first, second, found):
    cache, body = Cache(MIB), packed(**first)
    program = calls.prepare(OPS["cumprod"], msgpack_format.decode(body))
    repeats.add(cache, "cumprod", body, program, [], [])
    assert (repeats.find(cache, "cumprod", packed(**second)) is not None) == found
    assert repeats.find(cache, "cumsum", packed(**second)) is None


def test_new_data_and_attributes_give_new_results(remote, rng):
    for _ in range(3):
        x, y = rng.integers(1, 9, (2, 3, 3)).astype(float)
        for axis in 0, 1:
            assert_array_equal(remote.cumprod(x, axis), np.cumprod(x, axis))
        assert_array_equal(remote.multiply_grad(x=x, y=y, out_grad=x), [x * y, x * x])
        assert_array_equal(remote.diag(x[0], padding_value=7), np.where(np.eye(3), x[0], 7))
        assert remote.negative(LoDTensor(x, [[0, 1, 3]])).lod == [[0, 1, 3]]
        assert remote.negative(x[:0]).shape == (0, 3)


def test_a_repeat_has_the_same_reply(http):
    body = bytes(packed(x=tensor(1, 2, 3, 4, 5, 6, 7)))
    first, second = (http.post("/v1/ops/exp/forward", content=body, headers=MSGPACK) for _ in "ab")
    assert (first.content, first.headers.keys()) == (second.content, second.headers.keys())
    as_json = MSGPACK | {"accept": "application/json"}
    assert http.post("/v1/ops/exp/forward", content=body, headers=as_json).json()["out"]["shape"]


def test_a_repeat_is_refused_for_its_own_data(remote):
    assert remote.take(np.arange(3.0), np.array([2]), axis=0) == 2
    with pytest.raises(ValueError, match="indices"):
        remote.take(np.arange(3.0), np.array([3]), axis=0)


def test_a_kept_tensor_is_looked_up_each_time(http):
    id = http.post("/v1/tensors", json=[1, 2]).json()["id"]
    body = bytes(packed(x={"id": id}, out_grad=tensor(1, 2, 3, 4) | {"shape": [2, 2]}))
    for status in 200, UnknownTensorError.status:
        assert http.post("/v1/ops/diag/grad", content=body, headers=MSGPACK).status_code == status
        http.delete(f"/v1/tensors/{id}")


def run(http, **fields):
    reply = http.post("/v1/run", content=bytes(packed(**fields)), headers=MSGPACK)
    return msgpack.unpackb(reply.content) if reply.is_success else reply.json()


def keep(http, value):
    return {"id": http.post("/v1/tensors", json=value).json()["id"]}


DIFFERENCE = {
    "steps": [
        {"op": "subtract", "inputs": {"x": "x", "y": "y"}, "out": "d"},
        {"op": "multiply", "inputs": {"x": "d", "y": "z"}, "out": "e"},
    ],
    "fetch": ["d"],
    "keep": ["e"],
    "also_fetch": ["e"],
}


@pytest.mark.parametrize("size", [2, 40_000])
def test_a_repeated_program_takes_its_own_ids_and_gives_new_ones(http, size):
    kept, ids = {n: keep(http, [n]) for n in (1, 2, 5)}, set()
    for x, y in (1, 2), (2, 1), (5, 5), (5, 1), (5, 1):
        z = np.arange(size) + x
        outputs = run(http, inputs={"x": kept[x], "z": tensor(*z), "y": kept[y]}, **DIFFERENCE)
        d, data, e = outputs["outputs"].values()
        assert np.frombuffer(d["data"]) == x - y
        assert_array_equal(np.frombuffer(data["data"]), (x - y) * z)
        assert_array_equal(http.get(f"/v1/tensors/{e['id']}").json()["data"], (x - y) * z)
        ids.add(e["id"])
    assert len(ids) == 5
    http.delete("/v1/tensors/" + ",".join(ids))


def test_an_id_of_another_spec_is_no_repeat(http):
    y, z = keep(http, [1]), tensor(1)
    for value in (
        [3],
        [3, 4],
        {"data": [3, 4], "lod": [[0, 1, 2]]},
        {"data": [3, 4], "lod": [[0, 2]]},
    ):
        d = run(http, inputs={"x": keep(http, value), "y": y, "z": z}, **DIFFERENCE)["outputs"]["d"]
        given = value if isinstance(value, dict) else {"data": value}
        assert (list(np.frombuffer(d["data"]) + 1), d.get("lod")) == (
            given["data"],
            given.get("lod"),
        )


def test_an_id_that_is_also_a_name_is_read_as_each(http):
    first, second = keep(http, [1]), keep(http, [2])
    steps = [{"op": "negative", "inputs": {"x": "x"}, "out": first["id"]}]
    for x, name in (first, first), (second, first), (second, second):
        reply = run(http, fetch=[name["id"]], steps=steps, inputs={"x": x})
        if name is first:
            assert np.frombuffer(reply["outputs"][name["id"]]["data"]) == (-1 if x is first else -2)
        else:
            assert reply["code"] == "invalid_argument"


def test_a_program_deletes_the_tensors_of_its_header_first(http):
    first, second, third = (keep(http, [n]) for n in range(3))
    headers = {"x-delete-tensors": f"{first['id']}, unknown,{second['id']},{first['id']}"}
    for x, status in (third, 200), (second, UnknownTensorError.status):
        program = {"inputs": {"x": x}, "fetch": ["x"]}
        reply = http.post("/v1/run", json=program, headers=headers)
        assert (reply.status_code, reply.headers["x-deleted-tensors"]) == (status, "true")
    assert "deleted" in http.get(f"/v1/tensors/{first['id']}").json()["detail"]
