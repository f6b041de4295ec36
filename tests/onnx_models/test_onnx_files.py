"""Loading ONNX files, refusing them, and serving them."""

import json
import re
import subprocess
import sys

import httpx
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire._array import record_function
from gradwire.onnx._rules import RULES
from support.servers import ROOT, environment, run_gradwire, serve

PAGE = (ROOT / "docs/own-ops.md").read_text()
WEIGHT = np.arange(6000, dtype=np.float32).reshape(2, 3000)
LINEAR = "(float[N, 2] x) => (float[N, 3000] y) {y = MatMul(x, w)}"
PAIR = """(float[N, 2] x, int64[N] count) => (float[N, 2] twice, int64[N] more)
    {twice = Add(x, x) more = Add(count, count)}"""


@pytest.fixture(autouse=True)
def on_the_server(remote):
    with gradwire.default_device(remote):
        yield


@pytest.fixture
def write(tmp_path):
    """Saves a graph that is given in ONNX's text format, with these weights."""

    def written(graph, opset=20, name="model.onnx", location=None, **weights):
        header = f'<ir_version: 9, opset_import: ["" : {opset}, "own" : 1]> graph '
        model = onnx.parser.parse_model(header + graph)
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
        for tensor in model.graph.initializer if location else ():
            onnx.external_data_helper.set_external_data(tensor, location, 8, len(tensor.raw_data))
            tensor.ClearField("raw_data")
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(model.SerializeToString())
        return path

    return written


def test_inputs_go_by_position_or_by_name(write):
    model, x = gradwire.onnx.load(write(PAIR)), np.ones((3, 2))
    assert model.inputs["x"] == gradwire.TensorSpec(np.dtype("float32"), (-1, 2))
    for found in (model(x, [1, 2, 3]), model(count=np.arange(1, 4), x=[[1, 1]] * 3)):
        assert_array_equal(found["twice"].numpy(), np.full((3, 2), 2, np.float32), strict=True)
        assert found["more"].tolist() == [2, 4, 6]
    for args, kwargs in (((x,), {}), ((x, [1], [1]), {}), ((x, [1]), {"x": x}), ((x,), {"n": 1})):
        with pytest.raises(TypeError, match=r"model takes \['x', 'count'\]"):
            model(*args, **kwargs)


@pytest.mark.parametrize(
    ("x", "count", "message"),
    [
        (np.ones((1, 2), int), [1], "x has dtype int64; the model takes float32"),
        (np.ones((1, 2)), [1.5], "count has dtype float64; the model takes int64"),
        (np.ones(2), [1], r"x has shape \(2,\); the model takes \(any, 2\)"),
        (np.ones((1, 3)), [1], r"x has shape \(1, 3\); the model takes \(any, 2\)"),
    ],
)
def test_an_input_that_does_not_fit_is_refused(write, x, count, message):
    with pytest.raises(gradwire.CallError, match=message):
        gradwire.onnx.load(write(PAIR))(x, count)


def test_a_result_shares_nothing_with_an_input_or_a_weight(write):
    graph = "(float[2] x) => (float[2] a, float[2, 3000] b) {a = Identity(x) b = Identity(w)}"
    model, x = gradwire.onnx.load(write(graph, w=WEIGHT)), xp.ones(2, dtype=xp.float32)
    for result in model(x).values():
        result[0] = -1
    assert x.tolist() == [1, 1]
    assert_array_equal(model(x)["b"].numpy(), WEIGHT)


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("[last] y = Hardmax(x)", 20, r"node 'last' \(Hardmax\): the operator Hardmax is not"),
        ("y = own.Relu(x)", 20, r"node 0 \(Relu\): the operator own.Relu is not supported"),
        ("y = Relu<slope=1.0>(x)", 20, "the attribute slope is not supported"),
        ('y = Gelu<approximate="fast">(x)', 20, "approximate='fast' is not supported"),
        ("y = Cast<to=8>(x)", 20, r"\(Cast\): the dtype STRING is not supported"),
        ("y = Clip<min=0.0>(x)", 9, "its version in opset 9 is not supported"),
        ("y = Relu(x)", 99, "opset 99 is not supported"),
        ("y = Gelu(x)", 13, r"node 0 \(Gelu\)"),
        ("y = Add(x)", 20, "it cannot have 1 inputs"),
        ("y = Concat(x, x)", 20, "missing a required argument: 'axis'"),
        ("y = Add(x, z)", 20, "nothing before it gives 'z'"),
        ("z = Relu(x)", 20, "nothing gives the result 'y'"),
        ("n = Cast<to=7>(x) y = Reshape(x, n)", 20, "'n' depends on the inputs' values"),
    ],
)
def test_what_is_not_supported_stops_the_load(write, nodes, opset, message):
    with pytest.raises(gradwire.InvalidArgumentError, match=f"^model.onnx: .*{message}"):
        gradwire.onnx.load(write(f"(float[2] x) => (float[2] y) {{{nodes}}}", opset))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs"])
def test_another_kind_of_file_is_refused(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(gradwire.InvalidArgumentError, match=r"^model\.onnx: "):
        gradwire.onnx.load(tmp_path / "model.onnx")


def test_external_weights_stay_in_the_models_folder(write, tmp_path):
    def load(location):
        return gradwire.onnx.load(write(LINEAR, name="in/m.onnx", location=location, w=WEIGHT))

    (tmp_path / "in").mkdir()
    for name, length in (("in/w", None), ("in/short", -1), ("outside", None)):
        (tmp_path / name).write_bytes((bytes(8) + WEIGHT.tobytes())[:length])
    (tmp_path / "in/near").symlink_to("w")
    (tmp_path / "in/far").symlink_to("../outside")
    for location in ("w", "near"):
        assert_array_equal(load(location)(np.eye(2)).numpy(), WEIGHT)
    for location in ("../outside", str(tmp_path / "outside"), "far"):
        with pytest.raises(gradwire.InvalidArgumentError, match="outside the model's folder"):
            load(location)
    with pytest.raises(gradwire.InvalidArgumentError, match="does not have its 24000 bytes"):
        load("short")


def test_every_signature_has_the_same_weights_and_no_other_constants(write):
    graph = """(float[N, 2] x) => (float[N, 3000] y) {
        w = Cast<to=1>(narrow) product = MatMul(x, w) shape = Shape(product)
        ones = ConstantOfShape(shape) y = Add(product, ones)}"""
    model = gradwire.onnx.load(write(graph, narrow=WEIGHT.astype(np.float16)))
    specs = ({"x": gradwire.TensorSpec(np.dtype("float32"), (n, 2))} for n in (1, 5))
    hooks = {"on_step": lambda: None, "hold": lambda array: array}
    recordings = (record_function(lambda given: model(**given), x, **hooks) for x in specs)
    (first,), (second,) = (each.constants.values() for each in recordings)
    assert first is second
    assert not first.flags.writeable


def test_jit_sends_the_weights_once(write, runs):
    model = gradwire.jit(gradwire.onnx.load(write(LINEAR, w=WEIGHT)))
    for n in (1, 2, 3):
        assert_array_equal(model(np.eye(n, 2)).numpy(), np.eye(n, 2) @ WEIGHT)
    assert sum(runs) < 2 * WEIGHT.nbytes


def test_one_model_runs_on_two_servers(write):
    model = gradwire.jit(gradwire.onnx.load(write(LINEAR, w=WEIGHT)))
    with serve() as server, gradwire.Client(server.url) as other, gradwire.default_device(other):
        assert_array_equal(model(np.eye(2)).numpy(), WEIGHT)
    assert_array_equal(model(np.eye(2)).numpy(), WEIGHT)


def test_local_functions_work_under_vmap_and_hessian(write):
    graph = """(double[2] x) => (double[2] y) {y = own.Cube(x)}
        <domain: "own", opset_import: ["" : 20]> Cube (a) => (c) {b = Mul(a, a) c = Mul(a, b)}"""
    model = gradwire.onnx.load(write(graph))
    found = gradwire.vmap(gradwire.hessian(lambda x: xp.sum(model(x))))(
        np.array([[1.0, 2], [3, 4]])
    )
    assert found.tolist() == [[[6, 0], [0, 12]], [[18, 0], [0, 24]]]


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_softmax_of_infinities_is_as_in_onnx(write, operator):
    model = gradwire.onnx.load(write(f"(float[N, 2] x) => (float[N, 2] y) {{y = {operator}(x)}}"))
    found = model([[-np.inf, -np.inf], [np.inf, 0], [-np.inf, 0]]).numpy()
    last = [0, 1] if operator == "Softmax" else [-np.inf, 0]
    assert_array_equal(found, [[np.nan, np.nan], [np.nan, np.nan], last])


def ints(*numbers):
    return np.array(numbers, np.int64)


# What ONNX's backend tests leave out: older versions, and the edges of some rules.
EDGES = [
    ("y = Softmax<axis=1>(x)", 11, {}),
    ("y = LogSoftmax<axis=-2>(x)", 11, {}),
    ("a, y = Split<axis=2, split=[1, 4]>(x)", 11, {}),
    ("a = ReduceSum<axes=[0, -1]>(x) b = Squeeze<axes=[0]>(a) y = Unsqueeze<axes=[-1]>(b)", 11, {}),
    ("y = Slice(x, a, b, c, c)", 13, {"a": ints(-9), "b": ints(-99), "c": ints(-1)}),
    ("y = Pad(x, p)", 13, {"p": ints(0, 1, -2, 1, 0, -1, 3, -2)}),
    ('y = Pad<mode="edge">(x, p)', 13, {"p": ints(0, 0, -2, 1, 0, 0, 3, -2)}),
    ("y = GatherElements<axis=-1>(x, i)", 13, {"i": ints(0, -1, 2, 1).reshape(1, 1, 2, 2)}),
    ("y = MaxPool<kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1>(x)", 19, {}),
    ("y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1>(x)",
     19, {}),
    ('y = Conv<auto_pad="SAME_LOWER", group=3>(x, w)',
     11, {"w": WEIGHT[0, :12].reshape(3, 1, 2, 2)}),
    ("y = Attention(x, x, x, m)", 23, {"m": np.tri(5, k=-1, dtype=bool)}),
    ("""a = Mul(x, k) b = Cast<to=6>(a) c = Div(b, n) d = Mod<fmod=1>(b, n) e = Sub(c, d)
        y = Cast<to=1>(e)""",
     14, {"k": np.float32([20]), "n": np.int32([3, -3, 7, -1])}),
    ("""n = Size(x) big = Greater(n, k) y = If(big) <
        then_branch = yes () => (float[A, B, C, D] a) {a = Relu(x)},
        else_branch = no () => (float[A, B, C, D] b) {b = Neg(x)}>""", 13, {"k": np.array(100)}),
]  # fmt: skip


@pytest.mark.parametrize(("nodes", "opset", "weights"), EDGES)
def test_edges_agree_with_onnx_runtime(write, rng, nodes, opset, weights):
    path = write(f"(float[N, 3, 5, 4] x) => (float[A, B, C, D] y) {{{nodes}}}", opset, **weights)
    model, session = gradwire.onnx.load(path), onnxruntime.InferenceSession(path)
    for batch in (1, 2):
        x = rng.normal(size=(batch, 3, 5, 4)).astype(np.float32)
        (wanted,) = session.run(None, {"x": x})
        assert_allclose(model(x).numpy(), wanted, 1e-5, 1e-5, strict=True)


def test_without_the_package_the_message_names_the_extra():
    script = "import sys, gradwire; sys.modules['onnx'] = None; gradwire.onnx"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'gradwire[onnx]'" in done.stderr


def test_files_are_served_under_their_stems(write):
    single = '(float[N] "input.1") => (float[N] y) {y = Mul("input.1", "input.1")}'
    files = write(PAIR, name="pair.onnx"), write(single, name="squared.onnx")
    with (
        serve("--ops", ",".join(map(str, files))) as server,
        httpx.Client(base_url=f"{server.url}/v1/ops", trust_env=False) as http,
    ):
        pair = http.post("/pair/forward", json={"x": [[1, 2]], "count": [3]}).json()
        slope = http.post("/squared/grad", json={"input.1": [1, 3], "out_grad": [1, 1]}).json()
        refused = http.post("/pair/forward", json={"x": [1, 2], "count": [3]})
    assert {name: each["data"] for name, each in pair.items()} == {"twice": [2, 4], "more": [6]}
    assert slope == {"input.1_grad": {"dtype": "float32", "shape": [2], "data": [2, 6]}}
    assert refused.status_code == 422
    assert "the model takes (any, 2)" in refused.json()["detail"]


def test_a_server_does_not_start_with_an_unsupported_operator(write):
    path = write("(float[2] x) => (float[2] y) {[last] y = Hardmax(x)}")
    done = run_gradwire("serve", "--port=0", "--ops", path)
    assert done.returncode
    assert "node 'last' (Hardmax)" in done.stderr


def test_the_page_lists_the_operators():
    table = PAGE.partition("### Operators")[2].strip().partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted([*RULES, "If"])


def test_the_page_from_a_module_to_its_jacobian(tmp_path, monkeypatch):
    source, console = re.findall(r"^```\w+\n(.*?)^```", PAGE, re.M | re.S)[:2]
    assert len((source + console).splitlines()) < 15
    monkeypatch.chdir(tmp_path)
    exact = "; print(torch.func.jacrev(model)(torch.tensor([[1.0, 2.0]])).ravel().tolist())"
    script = [sys.executable, "-c", source.rstrip() + exact]
    printed = subprocess.check_output(script, env=environment(), text=True)
    start, curl, promised = console.splitlines()
    with serve(*start.removeprefix("$ gradwire serve").removesuffix("&").split()) as server:
        command = curl.removeprefix("$ ").replace("http://localhost:8000", server.url)
        found = json.loads(subprocess.check_output(command, shell=True))
    assert found.keys() == json.loads(promised).keys()
    for name, tensor in json.loads(promised).items():
        assert_allclose(found[name]["data"], tensor["data"], 1e-5, strict=True)
    assert_allclose(found["x_jacobian"]["data"], json.loads(printed.splitlines()[-1]), 1e-5)
