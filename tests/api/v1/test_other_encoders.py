"""Bodies as R's jsonlite and JavaScript's msgpackr write them give what the plain ones give."""

import base64

import msgpack
import numpy as np
import pytest

MSGPACK = {"content-type": "application/msgpack", "accept": "application/json"}
UNDEFINED = msgpack.ExtType(0, b"\0")
X = [[1, 2], [3, 4]]


def boxed(value):
    """As toJSON writes by default: each scalar in a list of one, and NULL as {}."""
    if isinstance(value, dict):
        return {name: boxed(each) for name, each in value.items()}
    if isinstance(value, tuple):  # stands for an R list, where a list stands for a vector
        return [boxed(each) for each in value]
    return {} if value is None else value if isinstance(value, list) else [value]


def post(http, path, body):
    reply = http.post(path, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def values(results):
    return [tensor["data"] for tensor in results.values()]


@pytest.mark.parametrize(
    ("route", "body", "expected"),
    [
        ("cumprod/forward", {"x": X, "dim": 1}, [1, 2, 3, 12]),
        ("cumprod/forward", {"x": X, "dim": 0, "dtype": "int32"}, [1, 2, 3, 8]),
        ("sum/forward", {"x": X, "axis": (0, 1), "keepdim": True}, [10]),
        ("sum/forward", {"x": X, "axis": None}, [10]),
        ("diag/forward", {"x": [1, 2], "padding_value": "-Inf"}, [1, "-Infinity", "-Infinity", 2]),
        ("negative/forward", {"x": ["Inf", "-Inf", "NA", 1]}, ["-Infinity", "Infinity", "NaN", -1]),
        ("negative/forward", {"x": {"dtype": "int8", "shape": 1, "data": 3, "lod": None}}, [-3]),
        ("negative/forward", {"x": {"dtype": "float32", "shape": 1, "data": "Inf"}}, ["-Infinity"]),
        (
            "negative/forward",
            {"x": {"dtype": "int8", "shape": (1, 3), "data": "AQID"}},
            [-1, -2, -3],
        ),
        ("sum/grad", {"x": [1, 2], "out_grad": 3}, [3, 3]),
        ("logsumexp/grad", {"x": [0, 0], "out_grad": 3, "out": None}, [1.5, 1.5]),
    ],
)
def test_calls_with_and_without_boxes(http, route, body, expected):
    plain = post(http, f"/v1/ops/{route}", body)
    assert values(plain) == [expected]
    assert post(http, f"/v1/ops/{route}", boxed(body)) == plain


def test_na_is_an_open_bound(http):
    body = {"x": X, "axes": [0, 1], "starts": ["NA", 1], "ends": [{}, [2]]}
    assert values(post(http, "/v1/ops/slice/forward", body)) == [[2, 4]]


def test_raw_doubles_arrive_exactly(http, rng):
    x = rng.normal(size=20)
    tensor = {"dtype": "float64", "shape": 20, "data": base64.encodebytes(x.tobytes()).decode()}
    reply = post(http, "/v1/ops/negative/forward", boxed({"x": tensor}))
    assert np.array_equal(reply["out"]["data"], -x)


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("cumprod/forward", {"x": X, "dim": [0, 1]}, "dim is [0, 1]"),
        ("cumprod/forward", {"x": X, "dim": "NA"}, "dim is 'NA'"),
        ("sum/forward", {"x": X, "keepdim": [None]}, "keepdim is [null]"),
        ("sum/forward", {"x": {"dtype": "int8", "shape": [1], "data": ["NA"]}}, "whole numbers"),
        ("sum/grad", {"x": X, "axis": 0, "out_grad": [1]}, "out_grad has shape [1]"),
    ],
)
def test_what_is_still_wrong_is_refused(http, route, body, words):
    reply = http.post(f"/v1/ops/{route}", json=body)
    assert reply.status_code == 422
    assert words in reply.json()["detail"]


@pytest.mark.parametrize("form", [dict, boxed])
def test_a_kept_tensor_is_sent_back(http, form):
    kept = post(http, "/v1/tensors", form({"dtype": "float32", "shape": 2, "data": [1, 2]}))
    echoed = {**kept, "shape": 2}
    assert values(post(http, "/v1/ops/sum/forward", form({"x": echoed}))) == [[3]]
    run = post(http, "/v1/run", form({"inputs": {"w": echoed}, "fetch": "w"}))
    assert values(run["outputs"]) == [[1, 2]]
    http.delete(f"/v1/tensors/{kept['id']}")


@pytest.mark.parametrize("form", [dict, boxed])
def test_programs(http, form):
    product = {"op": "multiply", "inputs": {"x": "p", "y": "c"}, "attrs": [], "out": "q"}
    body = {"inputs": ("p", "c"), "steps": (product,), "outputs": "q"}
    scan = {"op": "scan", "inputs": {"init": (2,), "xs": "w"}, "body": body, "out": ("y",)}
    steps = (
        {**scan, "attrs": {"reverse": True, "length": None}},
        {"op": "maximum", "inputs": {"x": "y", "y": "-Inf"}, "out": "loss"},
    )
    program = {"steps": steps, "loss": "loss", "fetch": ("loss", "w@GRAD"), "keep": None}
    first = post(http, "/v1/run", form({**program, "inputs": {"w": [3, 4]}, "store": True}))
    assert values(first["outputs"]) == [[24], [8, 6]]
    again = {"program": first["program"], "inputs": {"w": [1, 5]}, "loss": None}
    assert values(post(http, "/v1/run", form(again))["outputs"]) == [[10], [10, 2]]


def test_a_value_named_inf_is_not_infinity(http):
    step = {"op": "negative", "inputs": {"x": "Inf"}, "out": "y"}
    reply = post(http, "/v1/run", {"inputs": {"Inf": [7]}, "steps": [step], "fetch": ["y"]})
    assert values(reply["outputs"]) == [[-7]]


@pytest.mark.parametrize("size", [2, 2000])
def test_undefined_is_null(http, size):
    def send(path, body):
        return http.post(path, content=msgpack.packb(body), headers=MSGPACK).json()

    x = {"data": [1] * size, "lod": UNDEFINED}
    assert values(send("/v1/ops/sum/forward", {"x": x, "axis": UNDEFINED})) == [[size]]
    step = {"op": "sum", "inputs": {"x": "x"}, "attrs": UNDEFINED, "out": "y"}
    program = {"inputs": {"x": x}, "steps": [step], "fetch": ["y"], "keep": UNDEFINED}
    assert values(send("/v1/run", program)["outputs"]) == [[size]]
    assert "x contains null" in send("/v1/ops/sum/forward", {"x": [1, UNDEFINED]})["detail"]


def test_msgpackrs_records_are_refused_with_the_option_that_stops_them(http):
    record = bytes.fromhex("d4724091a17801")  # new Packr().pack({x: 1})
    reply = http.post("/v1/ops/sum/forward", content=record, headers=MSGPACK)
    assert "useRecords: false" in reply.json()["detail"]
