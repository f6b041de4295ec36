"""The Open Inference Protocol, through NVIDIA's own client wherever that can send the request."""

import gzip
import json
import re
import subprocess
import sys
import zlib

import httpx
import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

import gradwire
from gradwire._core import FORWARD_OPS, GRADIENTS, REQUIRED
from support.forked import serve
from support.metadata import assert_called_by_metadata
from support.servers import ROOT, wait_for

LENGTH = "Inference-Header-Content-Length"
KEY = {"Authorization": "Bearer secret"}
# The protocol has no complex datatype.
COMPLEX_ONLY = re.compile("complex|fft|eig$")
MODELS = [
    op
    for op in (*FORWARD_OPS, *GRADIENTS.values())
    if not (COMPLEX_ONLY.match(op.name) or op.name.startswith(("real", "imag", "conj")))
]


def connect(server):
    return triton.InferenceServerClient(server.url.removeprefix("http://"), network_timeout=120)


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as client:
        yield client


@pytest.fixture(scope="module")
def strict():
    """A server with a key and low limits."""
    sizes = "--max-body-bytes=12MiB", "--max-json-bytes=64KiB", "--max-result-bytes=4MiB"
    flags = *sizes, "--max-json-values=1000", "--memory-budget-bytes=16MiB"
    with serve(*flags, GRADWIRE_API_KEYS="secret") as server:
        wait_for(lambda: "ready on" in server.log)
        yield server
        assert "Traceback" not in server.log


def tensor(name, array, binary=True, datatype=None):
    datatype = datatype or np_to_triton_dtype(array.dtype)
    return triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary)


def infer(client, model, x, binary=True, **options):
    outputs = [triton.InferRequestedOutput("out", binary)]
    return client.infer(model, [tensor("x", x, binary)], outputs=outputs, **options).as_numpy("out")


def test_health_and_server_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata() == {
        "name": "gradwire",
        "version": gradwire.__version__,
        "extensions": ["binary_tensor_data", "model_configuration"],
    }


def test_a_server_that_is_compiling_is_live_but_not_ready(tmp_path):
    with serve("--warm-up", GRADWIRE_CACHE_DIR=str(tmp_path)) as server, connect(server) as client:
        assert client.is_server_live()
        assert not client.is_server_ready()
        assert not client.is_model_ready("diag")
        first = client.get_model_repository_index()[0]
        assert first["state"] == "UNAVAILABLE"
        assert "compiling" in first["reason"]
        index = f"{server.url}/v2/repository/index"
        assert httpx.post(index, json={"ready": True}, trust_env=False).json() == []


def test_model_metadata_and_versions(client):
    assert client.get_model_metadata("logsumexp", "1") == {
        "name": "logsumexp",
        "versions": ["1"],
        "platform": "gradwire",
        "inputs": [{"name": "x", "datatype": "FP64", "shape": [-1, -1]}],
        "outputs": [{"name": "out", "datatype": "FP64", "shape": []}],
    }
    assert client.is_model_ready("diag_grad")
    assert client.is_model_ready("diag", "1")
    assert not client.is_model_ready("diag", "2")
    assert not client.is_model_ready("diagonal")
    assert_array_equal(infer(client, "diag", np.ones(2), model_version="1"), np.eye(2))
    with pytest.raises(InferenceServerException, match=r"404.*no version '2'"):
        infer(client, "diag", np.ones(2), model_version="2")
    with pytest.raises(InferenceServerException, match=r"404.*Did you mean 'digamma'"):
        client.get_model_metadata("digama")


def test_a_models_configuration(client):
    config = client.get_model_config("logsumexp_grad")
    assert config == client.get_model_config("logsumexp_grad", "1")
    assert (config["name"], config["max_batch_size"]) == ("logsumexp_grad", 0)
    assert config["input"] == [
        {"name": "x", "data_type": "TYPE_FP64", "dims": [-1, -1], "optional": False},
        {"name": "out_grad", "data_type": "TYPE_FP64", "dims": [], "optional": False},
    ]
    assert config["output"] == [{"name": "x_grad", "data_type": "TYPE_FP64", "dims": [-1, -1]}]
    with pytest.raises(InferenceServerException, match=r"404.*no version '2'"):
        client.get_model_config("diag", "2")


@pytest.mark.slow
def test_every_configuration_is_one_of_tritons_messages(client):
    from google.protobuf.json_format import ParseDict
    from tritonclient.grpc.model_config_pb2 import ModelConfig

    for op in MODELS:
        config = ParseDict(client.get_model_config(op.name), ModelConfig())
        assert [each.name for each in config.output] == list(op.outputs)


def test_the_repository_index_lists_every_model(client, http):
    index = client.get_model_repository_index()
    every = [op.name for op in (*FORWARD_OPS, *GRADIENTS.values())]
    listed = sorted(name for name in every if not COMPLEX_ONLY.match(name))
    assert sorted(each["name"] for each in index) == listed
    assert index[0] == {"name": "digamma", "version": "1", "state": "READY", "reason": ""}
    for body in {}, {"ready": True}, {"ready": None}:
        assert http.post("/v2/repository/index", json=body).json() == index
    check_refusal(http.post("/v2/repository/index", json={"redy": True}), 422, "mean 'ready'")
    check_refusal(http.post("/v2/repository/index", json=[]), 422, "expected a map")
    check_refusal(http.post("/v2/repository/index", content="{"), 400, "not valid JSON")


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
@pytest.mark.parametrize("op", MODELS, ids=lambda op: op.name)
def test_every_model_called_by_its_metadata_agrees_with_v1(client, http, op, binary):
    route = "/".join(op.name.rsplit("_", 1)) if op.derived_from else f"{op.name}/forward"
    expected = http.post(f"/v1/ops/{route}", json=op.example).raise_for_status().json()
    metadata, rest = client.get_model_metadata(op.name), dict(op.example)
    inputs = []
    for each in metadata["inputs"]:
        array = np.array(rest.pop(each["name"]), triton_to_np_dtype(each["datatype"]))
        inputs.append(tensor(each["name"], array, binary))
    scalars = {k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in rest.items()}
    outputs = [triton.InferRequestedOutput(each["name"], binary) for each in metadata["outputs"]]
    reply = client.infer(op.name, inputs, outputs=outputs, parameters=scalars)
    assert [each.name() for each in outputs] == list(expected)
    for name, each in expected.items():
        array = np.array(each["data"], each["dtype"]).reshape(each["shape"])
        assert_array_equal(reply.as_numpy(name), array, strict=True)
        assert ("data" not in reply.get_output(name)) == binary


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(op, marks=[] if op.name.startswith(("sum", "logsumexp")) else pytest.mark.slow)
        for op in MODELS
        if all(each.default is not REQUIRED for each in op.attributes)
    ],
    ids=lambda op: op.name,
)
def test_metadata_describes_the_default_call(client, op):
    assert_called_by_metadata(client, op.name)


@pytest.mark.parametrize("algorithm", [None, "gzip", "deflate"])
def test_large_tensors(client, rng, algorithm):
    x, out_grad = rng.uniform(-1, 1, (2, 600, 1000)).astype(np.float32)
    reply = client.infer(
        "logsumexp_grad",
        [tensor("out_grad", out_grad[:, 0], binary=False), tensor("x", x)],
        parameters={"axis": 1},
        request_compression_algorithm=algorithm,
        response_compression_algorithm=algorithm,
    )
    expected = out_grad[:, :1] * special.softmax(x.astype(np.float64), axis=1)
    assert_allclose(reply.as_numpy("x_grad"), expected, rtol=1e-5)


@pytest.mark.parametrize("algorithm", [None, "gzip"])
def test_data_at_every_alignment(client, rng, algorithm):
    x = rng.uniform(2, 9, 40_000)
    for shift in range(1, 9):
        options = {"request_id": "i" * shift, "request_compression_algorithm": algorithm}
        assert_allclose(infer(client, "digamma", x, **options), special.digamma(x), rtol=1e-14)


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
def test_values_and_shapes_survive(client, binary):
    for x in (
        np.array([np.nan, np.inf, -np.inf, -0.0, 0.1, 1e-45], np.float32),
        np.array([2**63 - 1, -(2**63)], np.int64),
    ):
        out = infer(client, "diag", np.diag(x), binary)
        assert (out.dtype, out.tobytes()) == (x.dtype, x.tobytes())
    assert infer(client, "diag", np.ones(0), binary).shape == (0, 0)
    assert_array_equal(
        infer(client, "logsumexp", np.array(3.0), binary), np.array(3.0), strict=True
    )


def test_bf16(client):
    x = np.array([1.5, -3e38, 2**-100], ml_dtypes.bfloat16).astype(triton_to_np_dtype("BF16"))
    reply = client.infer("diag", [tensor("x", x, datatype="BF16")])
    assert reply.get_output("out")["datatype"] == "BF16"
    assert_array_equal(reply.as_numpy("out").astype(np.float32), np.diag(x).astype(np.float32))


@pytest.mark.parametrize(
    ("axis", "meant"),
    [("0,2", (0, 2)), ("0, -1", (0, 2)), ([0, 2], (0, 2)), ("1", 1), ("1,", 1), (1, 1), ("", None)],
)
def test_lists_among_the_parameters(client, rng, axis, meant):
    x = rng.normal(size=(2, 3, 4))
    out = infer(client, "logsumexp", x, parameters={"axis": axis, "keepdim": True})
    assert_allclose(out, special.logsumexp(x, meant, keepdims=True), rtol=1e-14, strict=True)


def test_an_input_whose_shape_is_read_needs_no_data(client):
    inputs = [triton.InferInput("X", [2], "FP64"), tensor("Out@GRAD", np.diag([3.0, 4.0]))]
    assert client.infer("diag_grad", inputs).as_numpy("x_grad").tolist() == [3, 4]


def test_the_id_comes_back_and_hints_are_ignored(client):
    hints = {"priority": 1, "timeout": 5, "sequence_id": 7}
    reply = client.infer("diag", [tensor("x", np.ones(1))], request_id="é", **hints).get_response()
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ("é", "diag", "1")


def request(x=(), **fields):
    entry = {"name": "x", "shape": [2], "datatype": "FP64", "data": [1, 2], **dict(x)}
    return {"inputs": [entry], **fields}


def binary_input(size):
    return request({"data": None, "parameters": {"binary_data_size": size}})


@pytest.mark.parametrize(
    "foreign",
    [
        {"content_type": "np"},
        {"content_type": None, "headers": None},
        {"headers": {"x-team": "pricing"}, "triton_enable_empty_final_response": True},
    ],
)
def test_parameters_for_mlserver_and_triton_change_nothing(http, foreign):
    document = request(
        {"data": [2, 3], "parameters": foreign},
        parameters={"reverse": True, **foreign},
        outputs=[{"name": "out", "parameters": foreign}],
    )
    reply = http.post("/v2/models/cumprod/infer", json=document).raise_for_status()
    assert reply.json()["outputs"][0]["data"] == [6, 3]


def test_an_output_overrides_the_requests_format(http):
    everything = {"binary_data_output": True}
    reply = http.post("/v2/models/diag/infer", json=request(parameters=everything))
    start = int(reply.headers[LENGTH])
    assert start % 8 == 0
    assert reply.content[start:] == np.diag([1.0, 2.0]).tobytes()
    assert json.loads(reply.content[:start])["id"] == reply.headers["x-request-id"]
    assert "compute;dur=" in reply.headers["server-timing"]

    outputs = [{"name": "out", "parameters": {"binary_data": False}}]
    reply = http.post("/v2/models/diag/infer", json=request(parameters=everything, outputs=outputs))
    assert LENGTH not in reply.headers
    assert reply.json()["outputs"][0]["data"] == [1, 0, 0, 2]


def check_refusal(reply, status, words):
    assert (reply.status_code, list(reply.json())) == (status, ["error"])
    assert words in reply.json()["error"]
    assert "msgpack" not in reply.json()["error"]


@pytest.mark.parametrize(
    ("document", "status", "words"),
    [
        ([], 400, 'send {"inputs"'),
        ({}, 422, "inputs is null"),
        ({"x": [1]}, 422, "unknown field 'x'"),
        ({"inputs": []}, 422, "needs the tensor x"),
        ({"inputs": [3]}, 422, "inputs[0] is 3"),
        ({"inputs": request()["inputs"] * 2}, 422, "x more than once"),
        (request({"name": "dim"}), 422, "Did you mean"),
        (request({"name": ["x"]}), 422, "inputs[0].name is ['x']"),
        (request({"datatype": "BYTES"}), 422, "expected one of FP16, BF16, FP32"),
        (request({"shape": None}), 422, "needs a shape"),
        (request({"shape": [-1]}), 422, "x.shape is [-1]"),
        (request({"shape": [3]}), 422, "does not fit"),
        (request({"data": None}), 422, "x has no data"),
        (request({"data": [1, None]}), 422, "contains null"),
        (request({"parameters": {"binary_data_size": 0}}), 422, "both data and"),
        (request({"parameters": {"shared_memory_region": "a"}}), 422, "shared_memory_region"),
        (binary_input(16), 400, "0 bytes are left"),
        (request(id=3), 422, "id is 3"),
        (request(id="i" * 1025), 422, "up to 1024"),
        (request(parameters=[]), 422, "expected a map"),
        (request(parameters={"revrse": True}), 422, "Did you mean 'reverse'"),
        (request(parameters={"x": [1]}), 422, "unknown field 'x' in parameters"),
        (request(parameters={"dim": "0,a"}), 422, "dim is '0,a'"),
        (request(parameters={"dim": "9" * 5000}), 422, "64-bit integer"),
        (request(parameters={"dtype": "complex64"}), 422, "no datatype"),
        (request(parameters={"binary_data_output": "yes"}), 422, "true or false"),
        (request(outputs={}), 422, "expected a list"),
        (request(outputs=[{"name": "output"}]), 422, "Did you mean 'out'"),
        (request(outputs=[{"name": "out", "parameters": {"classification": 2}}]), 422, "classif"),
    ],
)
def test_bad_requests(http, document, status, words):
    check_refusal(http.post("/v2/models/cumprod/infer", json=document), status, words)


def test_neither_a_null_nor_a_query_silently_gives_the_default(http):
    url = "/v2/models/diag/infer"
    check_refusal(http.post(url, json=request(parameters={"padding_value": None})), 422, "is null")
    check_refusal(http.post(f"{url}?offset=1", json=request()), 422, "query parameter 'offset'")


@pytest.mark.parametrize(
    ("claimed", "sent", "length", "status", "words"),
    [
        (16, 15, None, 400, "15 bytes are left"),
        (16, 17, None, 400, "last 1 bytes"),
        (-1, 16, None, 400, "binary_data_size is -1"),
        ("16", 16, None, 400, "binary_data_size is '16'"),
        (8, 8, None, 422, "needs 16"),
        (16, 16, "0", 400, "from 1 up"),
        (16, 16, "-5", 400, "from 1 up"),
        (16, 16, "9" * 5000, 400, "from 1 up"),
        (16, 16, "9999", 400, "but the body has"),
        (16, 16, "20", 400, "not valid JSON"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_framing(http, claimed, sent, length, status, words):
    text = json.dumps(binary_input(claimed)).encode()
    headers = {LENGTH: length or str(len(text))}
    reply = http.post("/v2/models/diag/infer", content=text + bytes(sent), headers=headers)
    check_refusal(reply, status, words)


TEXT = json.dumps(request()).encode()
PACKED = gzip.compress(TEXT)


@pytest.mark.parametrize(
    ("encoding", "body", "words"),
    [
        ("identity", b"", "empty"),
        ("identity", TEXT + b"\xff" * 16, LENGTH),
        ("br", TEXT, "expected gzip, deflate"),
        ("gzip", b"", "ends in the middle"),
        ("gzip", TEXT, "not valid gzip"),
        ("gzip", PACKED[:-1], "ends in the middle"),
        ("gzip", PACKED[:-8] + bytes(8), "not valid gzip"),
        ("gzip", PACKED + b"!", "goes on after"),
        ("deflate", zlib.compress(TEXT + b" " * 99_999) + b"!", "goes on after"),
        ("deflate", PACKED, "not valid deflate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_encodings(http, encoding, body, words):
    reply = http.post("/v2/models/diag/infer", content=body, headers={"Content-Encoding": encoding})
    check_refusal(reply, 400, words)


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("0123,-x\ud800", max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["name", "axis", "binary_data", "binary_data_size"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)
PLACES = [
    *(lambda v, k=k: request({k: v}) for k in ("name", "shape", "datatype", "data", "parameters")),
    *(lambda v, k=k: request() | {k: v} for k in ("id", "parameters", "inputs", "outputs")),
    lambda v: request(parameters={"axis": v}),
    lambda v: request(outputs=[{"name": "out", "parameters": v}]),
    binary_input,
]


@settings(max_examples=400)
@given(st.sampled_from(PLACES), ANYTHING)
def test_no_value_in_any_place_is_a_server_error(http, place, value):
    reply = http.post("/v2/models/logsumexp/infer", content=json.dumps(place(value)))
    assert reply.status_code in (200, 400, 422), reply.text


def test_keys(strict):
    with connect(strict) as client:
        with pytest.raises(InferenceServerException, match=r"401.*needs an API key"):
            infer(client, "diag", np.ones(2))
        assert_array_equal(infer(client, "diag", np.ones(2), headers=dict(KEY)), np.eye(2))


@pytest.mark.parametrize("algorithm", [None, "gzip", "deflate"])
@pytest.mark.parametrize(
    ("model", "size", "binary", "setting"),
    [
        ("logsumexp", 9 << 17, True, "MEMORY_BUDGET_BYTES"),
        ("logsumexp", 20_000, False, "MAX_JSON_BYTES"),
        ("logsumexp", 2000, False, "MAX_JSON_VALUES"),
        ("diag", 40, False, "MAX_JSON_VALUES.*binary_data_output"),
        ("diag", 1000, True, "MAX_RESULT_BYTES"),
    ],
)
def test_limits_hold_however_small_the_body_packs(strict, algorithm, model, size, binary, setting):
    options = {"headers": dict(KEY), "request_compression_algorithm": algorithm}
    with connect(strict) as client:
        with pytest.raises(InferenceServerException, match=f"413.*GRADWIRE_{setting}"):
            infer(client, model, np.zeros(size), binary, **options)
        # This needs most of the room for bodies, so the refused call has given its share back.
        out = infer(client, "logsumexp", np.zeros(7 << 17), **options)
    assert_allclose(out, np.log(7 << 17), rtol=1e-14)


def test_the_budget_stops_a_body_while_it_inflates(strict):
    """These bytes are no request, so only a check made before they are parsed can give 413."""
    headers = {LENGTH: "2", "Content-Encoding": "gzip", **KEY}
    url, body = f"{strict.url}/v2/models/diag/infer", gzip.compress(bytes(10 << 20))
    reply = httpx.post(url, content=body, headers=headers, trust_env=False)
    check_refusal(reply, 413, "GRADWIRE_MEMORY_BUDGET_BYTES")


def test_the_json_before_binary_data_has_the_json_limit(strict):
    text = TEXT.ljust(65 << 10)
    headers = {LENGTH: str(len(text)), **KEY}
    url = f"{strict.url}/v2/models/diag/infer"
    reply = httpx.post(url, content=text, headers=headers, trust_env=False)
    check_refusal(reply, 413, "GRADWIRE_MAX_JSON_BYTES")


def test_the_body_limit_applies_after_inflating():
    with (
        serve("--max-body-bytes=1MiB") as server,
        connect(server) as client,
        pytest.raises(InferenceServerException, match=r"413.*inflates.*MAX_BODY_BYTES"),
    ):
        infer(client, "logsumexp", np.zeros(1 << 17), request_compression_algorithm="gzip")


def test_the_docs_page_runs_as_written(server):
    page = (ROOT / "docs/languages.md").read_text()
    page = page.replace("localhost:8000", server.url.removeprefix("http://"))
    (script,) = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", script) != []
