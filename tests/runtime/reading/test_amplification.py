"""What a caller can repeat (steps, names, lists, LoD) is counted, and holds nobody else up."""

import tracemalloc
from unittest.mock import Mock

import httpx
import msgpack
import numpy as np
import pytest

from gradwire._core import OPS
from gradwire_service.backends.cpu import CpuBackend
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.execution import execute
from gradwire_service.runtime.reading.calls import prepare
from support.callers import MIB, MSGPACK, Caller, metric, serve_altered, values
from support.servers import KERNELS, serve, wait_for

BUDGET = 128 * MIB
LOD = [[0] * 99_999 + [1]]
WITH_LOD = {"data": [1], "lod": LOD}


@pytest.fixture(scope="module")
def server():
    with serve(f"--memory-budget-bytes={BUDGET}", "--max-result-bytes=256MiB") as server:
        yield server
        wait_for(lambda: metric(server, "memory_reserved_bytes") == metric(server, "kept_bytes"))
        assert "Traceback" not in server.log


def step(op, out, **inputs):
    return {"op": op, "inputs": inputs, "out": out}


def chain(op, count, first="x"):
    return [step(op, f"v{k}", x=f"v{k - 1}" if k else first) for k in range(count)]


def post(http, document, path="/v1/run"):
    return http.post(path, content=msgpack.packb(document), headers=MSGPACK)


def refusal(reply):
    assert reply.status_code == 413
    return reply.json()["detail"]


def aliases(count, field="fetch"):
    steps = chain("stop_gradient", count)
    return {"inputs": {"x": WITH_LOD}, "steps": steps, field: [each["out"] for each in steps]}


def test_a_list_that_many_steps_index_by_is_held_once(http):
    steps = []
    for k in range(100):
        steps += step("take", f"t{k}", x="x", indices="i"), step("sum", f"s{k}", x=f"t{k}")
    inputs = {"x": [1, 2], "i": [0, 1] * 150_000}
    reply = post(http, {"inputs": inputs, "steps": steps, "fetch": [f"s{k}" for k in range(100)]})
    assert reply.status_code == 200, reply.text
    sums = [
        np.frombuffer(each["data"])[0]
        for each in msgpack.unpackb(reply.content)["outputs"].values()
    ]
    assert sums == [450_000] * 100


@pytest.mark.parametrize("op", ["take", "take_grad"])
def test_narrow_indices_take_no_more_scratch_than_is_planned(op):
    """The server cannot show this, so the pool is watched, and NumPy's own allocations traced."""
    count = 4 * MIB
    fields = {
        "x": {"dtype": "int8" if op == "take" else "float16", "data": [1]},
        "indices": {"dtype": "int8", "shape": [count], "data": bytes(count)},
    }
    if op == "take_grad":
        fields["out_grad"] = {"dtype": "float16", "shape": [count], "data": bytes(2 * count)}
    pool = Mock(wraps=BufferPool(0))
    cpu, program = CpuBackend(pool, 1, KERNELS), prepare(OPS[op], fields)
    execute(cpu, program)  # compiling allocates too
    pool.reset_mock()
    tracemalloc.start()
    try:
        execute(cpu, program)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < count
    pooled = sum(call.args[0] for call in pool.take.call_args_list)
    assert program.fetched_bytes <= pooled <= program.plan.peak_bytes


@pytest.mark.parametrize(
    "inputs",
    [
        {"x": {"data": [1], "lod": [[0] * 2_000_000 + [1]]}},
        {"x": 1} | {f"unused{k}": 1 for k in range(90_000)},
        {"x": 1, "bins": {"dtype": "uint8", "shape": [40 * MIB], "data": bytes(40 * MIB)}}
        | {"list": [0] * 4_000_000},
    ],
    ids=["lod", "inputs", "list beside a bin"],
)
def test_what_parsing_builds_counts_toward_the_budget(http, inputs):
    program = {"inputs": inputs, "steps": [step("sum", "y", x="x")], "fetch": ["y"]}
    assert "GRADWIRE_MEMORY_BUDGET_BYTES" in refusal(post(http, program))


@pytest.mark.parametrize("path", ["/v1/ops/sum/forward", "/v1/ops/sum/shape", "/v1/tensors"])
def test_a_lod_counts_toward_the_budget_on_every_route(http, path):
    x = {"data": [1], "lod": [[0] * 2_000_000 + [1]]}
    reply = post(http, x if path == "/v1/tensors" else {"x": x}, path)
    assert "GRADWIRE_MEMORY_BUDGET_BYTES" in refusal(reply)


@pytest.mark.parametrize("field", ["fetch", "keep"])
def test_a_lod_counts_toward_the_reply_limits_under_each_name(http, field):
    assert "GRADWIRE_MAX_JSON_VALUES" in refusal(http.post("/v1/run", json=aliases(11, field)))
    assert "GRADWIRE_MAX_RESULT_BYTES" in refusal(post(http, aliases(340, field)))


def test_a_reply_of_lods_counts_toward_the_budget(http):
    program = aliases(300)
    program["inputs"]["x"] = {"data": [1] * 10, "lod": [[0] + [10] * 99_999]}
    assert "GRADWIRE_MEMORY_BUDGET_BYTES" in refusal(post(http, program))


def test_a_long_lod_comes_back_whole(http):
    lod = [[0, 70_000], list(range(70_001))]
    program = aliases(3) | {"inputs": {"x": {"data": [1] * 70_000, "lod": lod}}}
    packed = msgpack.unpackb(post(http, program).content)
    for reply in (packed, http.post("/v1/run", json=program).json()):
        assert [each["lod"] for each in reply["outputs"].values()] == [lod] * 3
    assert np.frombuffer(packed["outputs"]["v2"]["data"]).sum() == 70_000
    shape = http.post("/v1/ops/exp/shape", json={"x": {"shape": [70_000], "lod": lod}})
    assert shape.json() == {"out": {"dtype": "float64", "shape": [70_000], "lod": lod}}


def test_the_shape_route_has_the_reply_limits(http):
    x = {"shape": [1], "lod": [[0] * 1_000_000 + [1]]}
    headers = MSGPACK | {"accept": "application/json"}
    reply = http.post("/v1/ops/exp/shape", content=msgpack.packb({"x": x}), headers=headers)
    assert "GRADWIRE_MAX_JSON_VALUES" in refusal(reply)
    beyond = post(http, {"x": {"shape": [-1], "lod": [[0, 1e300]]}}, "/v1/ops/exp/shape")
    assert beyond.json()["code"] == "invalid_shape"


def slow_to_parse():
    """Three minutes' worth, on a server whose steps are held."""
    steps = [step("erf", "first", x="x"), *chain("exp", 9000, "first")]
    return msgpack.packb({"inputs": {"x": 1}, "steps": steps})


def test_a_long_parse_makes_nobody_wait_and_stops_when_its_caller_leaves(tmp_path):
    hold = tmp_path / "hold"
    with (
        serve_altered("hold_steps", HOLD=str(hold)) as server,
        httpx.Client(base_url=server.url, timeout=40, trust_env=False) as http,
    ):
        with Caller(server, slow_to_parse(), "/v1/run") as caller:
            caller.send()
            wait_for(hold.exists)
            assert http.get("/healthz").status_code == 200
            for x in (values(4000).tolist(), values(400_000).tolist()):  # JSON, so on a thread
                reply = http.post("/v1/ops/negative/forward", json={"x": x})
                assert reply.json()["out"]["data"] == [-each for each in x]
            program = {"inputs": {"x": 1}, "steps": chain("negative", 1000), "fetch": ["v999"]}
            assert http.post("/v1/run", json=program).json()["outputs"]["v999"]["data"] == [1]
        wait_for(lambda: metric(server, "errors_total", code="disconnected") == 1, 30)
        assert metric(server, "memory_reserved_bytes") == 0


@pytest.mark.slow
def test_a_parse_has_a_deadline_and_so_has_the_wait_for_one(tmp_path):
    hold, flags = tmp_path / "hold", ("--run-seconds=3", "--queue-seconds=0.5")
    with (
        serve_altered("hold_steps", *flags, HOLD=str(hold)) as server,
        Caller(server, slow_to_parse(), "/v1/run") as first,
        Caller(server, slow_to_parse(), "/v1/run") as second,
    ):
        first.send()
        wait_for(hold.exists)
        second.send()
        assert first.problem()["code"] == "time_limit"
        assert second.problem()["code"] == "overloaded"


@pytest.mark.parametrize("name", ["x@GRAD", "v3999@TANGENT"])
@pytest.mark.slow
def test_differentiating_has_the_deadline_too(name):
    program = {"inputs": {"x": 1}, "steps": chain("exp", 4000), "fetch": [name]}
    program |= {"loss": "v3999", "tangents": {"x": 1}}
    with (
        serve_altered("slow_rules", "--run-seconds=3") as server,
        Caller(server, msgpack.packb(program), "/v1/run") as caller,
    ):
        assert caller.send().problem()["code"] == "time_limit"
