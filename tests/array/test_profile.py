"""explain with profile=True: each kernel's time, shapes and lines."""

import inspect
import re

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp

pytestmark = pytest.mark.every_backend


def model(w, x):
    hidden = xp.tanh(x @ w)
    total = xp.sum(hidden)
    return gradwire.scan(lambda c, _: (xp.sin(c), None), total, length=5)[0]


def times(text):
    return [float(each) for each in re.findall(r"takes ([\d.]+) ms", text)]


def test_each_kernel_has_its_time_shapes_and_lines(remote):
    w, x = np.ones((96, 80)), remote.put(np.ones((64, 96)))
    first, kept = inspect.getsourcelines(model)[1], len(remote.tensors())
    text = gradwire.explain(gradwire.grad(model), profile=True)(w, x)
    assert len(times(text)) == len(re.findall(r"^\d+\. ", text, re.MULTILINE)) > 2
    assert min(times(text)) > 0
    (total,) = re.findall(r"The kernels take ([\d.]+) ms", text)
    assert float(total) == pytest.approx(sum(times(text)), abs=0.01)
    assert f": matmul\n   on (64, 96), (96, 80) from test_profile.py:{first + 1}\n" in text
    assert re.search(rf"sin_grad.*\n +on \(\) from test_profile.py:.*{first + 3}", text)
    assert "steps[" not in text
    assert len(remote.tensors()) == kept

    def kernels(text):
        return re.findall(r"\d\. .*|The peak.*", re.sub(r", takes [\d.]+ ms", "", text))

    assert kernels(text) == kernels(gradwire.explain(gradwire.grad(model))(w, x))


def test_it_really_runs_and_an_error_has_its_line():
    with pytest.raises(IndexError, match=r"test_profile.py, line \d+: "):
        gradwire.explain(lambda x, k: x[k], profile=True)(np.ones(3), np.array([7]))


def test_it_needs_arrays():
    with pytest.raises(gradwire.TracingError, match="needs arrays"):
        gradwire.explain(xp.exp, profile=True)(gradwire.TensorSpec("float32", (3,)))


def test_over_http_it_names_steps_and_keeps_nothing(http):
    steps = [{"op": "digamma", "inputs": {"x": "x"}, "out": "y"}]
    program = {"inputs": {"x": [1, 2, 3.0]}, "steps": steps, "keep": ["y"], "profile": True}
    reply = http.post("/v1/run", json=program).json()
    assert list(reply) == ["explanation"]
    assert " ms: digamma\n   on (3,) from steps[0]\n" in reply["explanation"]
