"""Nodes are interned, and may have many results and a body."""

import gc

import numpy as np

from gradwire._core import OPS, Graph, TensorSpec, apply, build, graph, parameter

X = parameter("x", TensorSpec(np.dtype("float32"), (2, 3)))


def test_equal_expressions_are_one_node():
    assert apply("exp", X * 2) is apply("exp", X * 2)
    assert X * 0.0 is not X * -0.0
    assert apply("sum", X, axis=(0,)) is not apply("sum", X, axis=(1,))


def test_a_node_that_nothing_uses_is_forgotten():
    gc.collect()
    before = len(graph._interned)
    node = apply("exp", X + 123.5)
    assert len(graph._interned) == before + 3
    del node
    assert len(graph._interned) == before


def test_a_node_with_two_results_holds_its_body():
    y = parameter("y", TensorSpec(np.dtype("float64"), (3,)))
    node = build(OPS["multiply_grad"], {"x": X, "y": y, "out_grad": X * y}, {})
    assert [each.spec for each in node.results] == [X.spec, y.spec]
    assert [each.spec for each in node.inlined()] == [X.spec, y.spec]
    assert set(node.body.parameters) == {"x", "y", "out_grad"}


def test_a_graph_is_a_function_of_its_parameters():
    other = parameter("other", X.spec)
    assert Graph.of({"x": X}, [X * X + 1])({"x": -other}) == (-other * -other + 1,)


def test_a_long_chain_needs_no_recursion():
    node = X
    for _ in range(20_000):
        node = -node
    assert len(Graph.of({"x": X}, [node]).nodes) == 20_001
