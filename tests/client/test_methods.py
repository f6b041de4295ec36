"""The methods that are written from the ops' records, and their stubs."""

import ast
import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest

import gradwire

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/write_stubs.py"))
STUB = SCRIPT["stub"]()
X = np.arange(1.0, 7.0).reshape(2, 3)


def test_the_stub_is_current():
    assert SCRIPT["PATH"].read_text(encoding="utf-8") == STUB, "run `make stubs`"


def test_the_stub_declares_what_exists():
    declared = [node for node in ast.walk(ast.parse(STUB)) if isinstance(node, ast.FunctionDef)]
    inherited = dir(gradwire._client.methods.Methods)
    assert {node.name for node in declared} == {"_apply", *(n for n in inherited if n[0] != "_")}
    for node in declared[1:]:
        assert ast.get_docstring(node) == inspect.getdoc(getattr(gradwire.Client, node.name))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda remote: remote.digamma(), r"digamma\(\) missing .* 'x'"),
        (lambda remote: remote.digamma_grad(X, X), r"digamma_grad\(\) takes 1 positional"),
        (lambda remote: remote.cumprod(X, 0, None, True), r"cumprod\(\) takes from 2 to 4"),
        (lambda remote: remote.softmax(X, dim=0), r"softmax\(\) got an unexpected keyword .*'dim'"),
    ],
)
def test_wrong_arguments_are_a_type_error_that_names_the_method(call, message):
    with gradwire.Client() as remote, pytest.raises(TypeError, match=message):
        call(remote)


def test_an_alias_sets_an_attribute_that_was_left_at_its_default(remote):
    assert remote.sum(X, dim=1, keepdims=True).tolist() == [[6], [15]]
    with pytest.raises(gradwire.InvalidArgumentError, match="keepdim"):
        remote.sum(X, keepdim=True, keepdims=False)
