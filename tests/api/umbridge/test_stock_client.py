"""UM-Bridge's own Python client."""

import re
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import umbridge
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper

from support.servers import ROOT, serve

A, X = np.array([[1.0, 2, 3], [4, 5, 7]]), np.array([2.0, -1, 3])


@pytest.mark.parametrize("key", ["", "a:key/with%41odd@characters"])
def test_all_four_operations(key, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with serve(f"--ops={Path(__file__).with_name('models.py')}", GRADWIRE_API_KEYS=key) as server:
        url = server.url.replace("//", f"//user:{quote(key, safe='')}@") if key else server.url
        model, config = umbridge.HTTPModel(url, "mixed"), {"scale": 3}
        assert (model.get_input_sizes(), model.get_output_sizes()) == ([6, 3, 1], [2, 1, 1])
        at, sens, vec = [A.ravel().tolist(), X.tolist(), [0.5]], [1.0, -2.0], [1.0, 0.5, 2.0]
        assert_allclose(model(at, config)[0], 3 * A @ X**2)
        assert_allclose(model.gradient(0, 1, at, sens, config), 6 * (sens @ A) * X)
        assert_allclose(model.apply_jacobian(0, 1, at, vec, config), 6 * A @ (X * vec))
        assert_allclose(model.apply_hessian(0, 1, 1, at, sens, vec, config), 6 * (sens @ A) * vec)
        with pytest.raises(Exception, match=r"InvalidInput: input\[0\] has 1 values"):
            model([[1.0], *at[1:]])
        if key:
            model.url = server.url
            with pytest.raises(Exception, match="Unauthorized: this server needs an API key"):
                model(at)


def test_the_docs_page_runs_as_written(monkeypatch, capsys):
    monkeypatch.setenv("no_proxy", "*")
    (script,) = re.findall(
        r"^```py\n(.*?)^```", (ROOT / "docs/languages.md").read_text(), re.M | re.S
    )
    with serve(f"--ops={ROOT / 'tests/runtime/own_ops/served.py'}") as server:
        exec(script.replace("http://localhost:8000", server.url), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", script) != []


def test_an_onnx_file_is_a_model_unless_it_has_a_dynamic_axis(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    for name, rows in ("fixed", 1), ("dynamic", "batch"):
        x = helper.make_tensor_value_info("input.1", TensorProto.FLOAT, [rows, 3])
        y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [rows, 2])
        node = helper.make_node("MatMul", ["input.1", "w"], ["y"])
        weights = [numpy_helper.from_array(np.float32(A.T), "w")]
        model = helper.make_model(helper.make_graph([node], name, [x], [y], weights))
        (tmp_path / f"{name}.onnx").write_bytes(model.SerializeToString())
    with serve(f"--ops={tmp_path}") as server:
        assert umbridge.supported_models(server.url) == ["fixed"]
        model, at = umbridge.HTTPModel(server.url, "fixed"), [X.tolist()]
        assert (model.get_input_sizes(), model.get_output_sizes()) == ([3], [2])
        assert model(at) == [list(A @ X)]
        assert model.gradient(0, 0, at, [0.0, 1.0]) == list(A[1])
