"""Loops and stored programs as a caller in any language writes them, and their limits."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from support.servers import serve, wait_for


def step(op, out, **inputs):
    return {"op": op, "inputs": inputs, "out": out}


def body(inputs, outputs, *steps):
    return {"inputs": inputs, "steps": steps, "outputs": outputs}


def horner(**changes):
    steps = step("multiply", "m", x="p", y="x"), step("add", "next", x="m", y="c")
    loop = step("scan", ["value", "partial"], init=[0], xs=["coefficients"])
    return {
        "inputs": {"x": 2, "coefficients": [1, 2, 3]},
        "steps": [{**loop, "body": body(["p", "c"], ["next", "p"], *steps), **changes}],
        "loss": "value",
        "fetch": ["value", "partial", "x@GRAD"],
    }


def forever(size):
    loop = step("while_loop", ["last"], init=["x"])
    loop["cond"] = body(["v"], ["go"], step("max", "m", x="v"), step("less", "go", x="m", y=2))
    loop["body"] = body(["v"], ["s"], step("sigmoid", "s", x="v"))
    return {"inputs": {"x": [0] * size}, "steps": [loop], "fetch": ["last"]}


def data(reply):
    assert reply.status_code == 200, reply.text
    return [each["data"] for each in reply.json()["outputs"].values()]


@pytest.mark.every_backend
@pytest.mark.gpu_sample
def test_a_scan_written_by_hand(http):
    assert data(http.post("/v1/run", json=horner())) == [[11], [0, 1, 4], [6]]


@pytest.mark.parametrize(
    ("changes", "field", "detail"),
    [
        ({"body": None}, "steps[0]", "needs body"),
        ({"body": []}, "steps[0]", "expected a map"),
        ({"body": body(["p"], ["p"])}, "steps[0]", "1 names, but it is given 2"),
        ({"body": body(["p", "p"], ["p"])}, "steps[0]", "twice"),
        ({"body": body(["p", "c"], [])}, "steps[0]", "gives 0"),
        ({"body": body(["p", "c"], ["coefficients", "p"])}, "steps[0]", "carry 0 has shape"),
        (
            {"body": body(["p", "c"], ["q", "p"], step("exp", "q", x="r"))},
            "steps[0].body.steps[0]",
            "no value",
        ),
        ({"out": "value"}, "steps[0]", "its 2 results"),
        ({"attrs": {"length": 2}}, "steps[0]", "disagree"),
        ({"attrs": {"lenght": 3}}, "steps[0]", "Did you mean 'length'"),
        ({"inputs": {"init": [0], "xs": ["x"]}}, "steps[0]", "0-d"),
        ({"inputs": {"init": [[0, 1]], "xs": ["coefficients"]}}, "steps[0]", "names no value"),
        ({"cond": {}}, "steps[0]", "unknown field 'cond'"),
    ],
)
def test_a_wrong_loop_is_refused_with_its_place(http, changes, field, detail):
    reply = http.post("/v1/run", json=horner(**changes))
    assert (reply.status_code, reply.json()["field"]) == (422, field)
    assert detail in reply.json()["detail"]


def nested(depth, op):
    inner = [step("pow", "y", x="x", y="x")]
    for _ in range(depth):
        wrapped = (
            step("checkpoint", "y", args="x")
            if op == "checkpoint"
            else step("vjp", ["z", "y"], primals="x", out_grads="x")
        )
        inner = [{**wrapped, "body": body("x", "y", *inner)}]
    return {"inputs": {"x": 3}, "steps": inner, "fetch": ["y"]}


def test_limits_of_nesting_and_size(http):
    assert data(http.post("/v1/run", json=nested(16, "checkpoint"))) == [[27]]
    steps = [step("exp", f"e{k}", x="p") for k in range(10_000)]
    for program in nested(17, "checkpoint"), horner(body=body(["p", "c"], ["p", "p"], *steps)):
        assert http.post("/v1/run", json=program).status_code == 413


def test_a_stored_program_is_run_by_its_id_and_is_private():
    with serve(GRADWIRE_API_KEYS="first-key,second-key") as server:

        def post(key, **document):
            headers = {"authorization": f"Bearer {key}-key"}
            return httpx.post(
                f"{server.url}/v1/run", json=document, headers=headers, trust_env=False
            )

        id = post("first", **horner(), store=True).json()["program"]
        inputs = {"x": 1, "coefficients": [1, 2]}
        assert data(post("first", program=id, inputs=inputs)) == [[3], [0, 1], [1]]
        assert post("first", program=id, inputs=inputs, fetch=["x"]).status_code == 422
        assert post("first", program=id, inputs={}).status_code == 422
        refusal = post("second", program=id, inputs=inputs)
        assert (refusal.status_code, refusal.json()["code"]) == (404, "unknown_program")
        assert post("second", **{**horner(), "inputs": inputs}, store=True).json()["program"] == id


def test_explain_needs_only_shapes(http):
    inputs = {"x": 2, "coefficients": {"shape": [10**9]}}
    reply = http.post("/v1/run", json={**horner(), "inputs": inputs, "explain": True})
    assert "loop, 1000000000 times" in reply.json()["explanation"]


def in_flight(url):
    text = httpx.get(f"{url}/metrics", trust_env=False).text
    return float(text.split("\ngradwire_calls_in_flight ")[1].split()[0])


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 300_000], ids=["native", "from Python"])
def test_a_loop_obeys_run_seconds_and_stops_when_its_caller_leaves(size):
    with serve("--run-seconds=3") as server:
        reply = httpx.post(f"{server.url}/v1/run", json=forever(size), timeout=60, trust_env=False)
        assert (reply.status_code, reply.json()["code"]) == (422, "time_limit")
    with serve() as server:
        idle = in_flight(server.url)
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(f"{server.url}/v1/run", json=forever(size), timeout=2, trust_env=False)
        wait_for(lambda: in_flight(server.url) == idle, 20)


@pytest.mark.slow
def test_derivatives_that_multiply_a_program_are_refused():
    with serve("--memory-budget-bytes=64MiB") as server:
        reply = httpx.post(
            f"{server.url}/v1/run", json=nested(16, "vjp"), timeout=60, trust_env=False
        )
        assert reply.status_code == 413


@pytest.mark.slow
def test_compiling_for_one_caller_does_not_hold_up_another(tmp_path):
    hold, x = tmp_path / "hold", np.ones(1_000_000)
    program = ("-m", "support.altered_server")
    variables = {"ALTER": "hold_compiler", "HOLD": str(hold), "PYTHONPATH": "tests"}
    with (
        serve(program=program, GRADWIRE_CACHE_DIR=str(tmp_path), **variables) as server,
        gradwire.Client(server.url) as client,
        ThreadPoolExecutor(12) as pool,
    ):
        x, compiled = xp.asarray(x, device=client), gradwire.jit(lambda x: xp.sum(x * x))
        compiled(x)
        hold.touch()
        waiting = [pool.submit(float, xp.mean(xp.exp(x - 1) * k)) for k in range(3, 15)]
        wait_for(lambda: hold.read_text() and in_flight(server.url) >= 12)
        assert float(compiled(x)) == x.size
        assert not any(each.done() for each in waiting)
        hold.unlink()
        assert [each.result() for each in waiting] == list(range(3, 15))


@pytest.mark.slow
def test_a_long_loop_and_its_gradient_fit_a_small_budget(rng):
    def likelihood(moves, emissions):
        def advance(alpha, emission):
            return xp.special.logsumexp(alpha[:, :, None] + moves, axis=1) + emission, None

        return xp.mean(
            xp.special.logsumexp(gradwire.scan(advance, emissions[0], emissions)[0], axis=1)
        )

    emissions = rng.normal(size=(100_000, 8, 16)).astype(np.float32)
    with gradwire.local(device="cpu", memory_budget_bytes="512MiB") as client:
        kept = xp.asarray(emissions, device=client)
        counts = np.asarray(gradwire.grad(likelihood)(rng.normal(size=(16, 16)).astype("f4"), kept))
    assert counts.sum() == pytest.approx(100_000, rel=1e-2)  # the expected number of each move
