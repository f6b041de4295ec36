"""ONNX's own backend tests, for every operator that is translated."""

import collections
import functools
import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.loader import load_model_tests

import gradwire
import gradwire.array_api as xp
from gradwire.onnx._rules import RULES

OPERATORS = sorted([*RULES, "If"])
# The cases that the load must refuse, by patterns of their names.
REFUSED = "|".join(
    [
        r"cast.*(FLOAT[468]|INT[24])|equal_string",  # dtypes that we lack
        r"(identity|if)_(seq|opt)",  # values that are not tensors
        r"batchnorm.*training|training_dropout",
        r"maxpool_with_argmax",
        r"scatternd.*_(add|mean|multiply|max|min)",
        r"resize.*(exclude_outside|tf_crop|antialias|not_larger|not_smaller|_symmetric)",
        r"attention.*(past|qk_matmul|padded_kv|nonpad|window(?!_default))",
    ]
)
# Its average counts what the last window hangs over as padding. ONNX Runtime and PyTorch do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.fixture(autouse=True)
def on_the_server(remote):
    with gradwire.default_device(remote):
        yield


@functools.cache
def cases():
    """Those that hold one operator, by its name. The others spell a function out in many."""
    found = collections.defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for case in load_model_tests(kind="node"):
            if len(case.model.graph.node) == 1 and "_expanded" not in case.name:
                found[case.model.graph.node[0].op_type].append(case)
    return found


def as_numpy(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def load(case, given, fixed, path):
    """The case's model, with the inputs that are `fixed` as initializers.

    So are shapes, axes and the like, which must be known while tracing.
    """
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(as_numpy(given[k]), k) for k in fixed
    )
    onnx.save(model, path)
    try:
        return gradwire.onnx.load(path)
    except gradwire.InvalidArgumentError as error:
        if needed := re.search(r"'(\w+)' depends on the inputs' values", str(error)):
            return load(case, given, [*fixed, needed[1]], path)
        raise


def check(case, path, folded):
    ((inputs, expected),) = case.data_sets
    given = dict(zip((each.name for each in case.model.graph.input), inputs, strict=True))
    model = load(case, given, list(given) if folded else [], path)
    found = model(**{name: xp.asarray(as_numpy(given[name])) for name in model.inputs})
    found = list(found.values()) if isinstance(found, dict) else [found]
    for result, wanted in zip(found, map(as_numpy, expected), strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(result.numpy(), wanted)
        else:
            rtol = max(case.rtol, 2**-6) if wanted.dtype == xp.bfloat16 else case.rtol  # as ONNX
            pair = (each.astype(np.float64) for each in (result.numpy(), wanted))
            np.testing.assert_allclose(*pair, rtol=rtol, atol=case.atol)


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_backend_tests_pass(tmp_path, operator):
    path, passed = tmp_path / "case.onnx", 0
    for case in cases()[operator]:
        if re.search(REFUSED, case.name):
            with pytest.raises(
                gradwire.InvalidArgumentError, match=r"not supported|must be tensors"
            ):
                check(case, path, folded=False)
        elif case.name != DISPUTED:
            check(case, path, folded=False)
            if operator == "If" or RULES[operator].folds:
                check(case, path, folded=True)
            passed += 1
    assert passed


def test_the_disputed_case_agrees_with_onnx_runtime(tmp_path):
    (case,) = (each for each in cases()["AveragePool"] if each.name == DISPUTED)
    (((x,), _),) = case.data_sets
    model = load(case, {}, [], tmp_path / "case.onnx")
    (wanted,) = onnxruntime.InferenceSession(tmp_path / "case.onnx").run(None, {"x": x})
    np.testing.assert_allclose(model(x).numpy(), wanted, atol=1e-6)
