"""Nodes are interned, and hold only primitives, whose attributes are canonical."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gradwire._core import (
    OPS,
    Graph,
    Kind,
    Role,
    TensorSpec,
    ancestry,
    apply,
    expand,
    gradients,
    graph,
    parameter,
)
from gradwire._core.transforms.bodies import moving_carries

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


def test_an_entry_that_outlived_its_node_is_replaced():
    """Its callback fails if the node dies at the limit of recursion."""
    digest = apply("exp", X + 321.5).digest
    graph._interned[digest] = weakref.ref(set())
    node = apply("exp", X + 321.5)
    assert graph._interned[digest]() is node


def test_two_threads_that_make_a_node_at_once_get_the_same_one(monkeypatch):
    """With two, a gradient by the one that is not in the graph would be zeros."""
    spec, others = TensorSpec(X.dtype, (12345,)), []

    def overtaken(*_):
        monkeypatch.undo()
        with ThreadPoolExecutor() as pool:
            others.append(pool.submit(lambda: apply("exp", parameter("x", spec))).result())
        return False

    monkeypatch.setattr(graph, "is_positive", overtaken)
    x = parameter("x", spec)
    (slope,) = gradients(ancestry([out := apply("exp", x)]), [(out, x)], [x])
    assert others == [out]
    assert parameter("x", spec) is x
    assert slope.op.name == "_exp_grad"


@pytest.mark.parametrize(
    ("op", "one", "other"),
    [
        ("sum", {"axis": None}, {"axis": (1, 0)}),
        ("logsumexp", {"axis": (0,), "reduce_all": True}, {"axis": (-2, -1)}),
        ("cumprod", {"dim": -1}, {"dim": 1, "dtype": X.dtype}),
        ("reshape", {"shape": (0, -1, 1)}, {"shape": (2, 3, 1)}),
        ("transpose", {}, {"perm": (-1, 0)}),
        (
            "slice",
            {"axes": (1,), "starts": (-2,), "ends": (99,)},
            {"axes": (0, -1), "starts": (None, 1), "ends": (None, 3), "strides": (1, 1)},
        ),
    ],
)
def test_two_spellings_of_a_call_are_one_node(op, one, other):
    assert apply(op, X, **one) is apply(op, X, **other)


def test_a_factorisation_is_one_node_with_several_results():
    u, s, vh = expand(OPS["svd"], {"x": X}, {"full": False})
    assert u["x"] is s["x"] is vh["x"]
    assert u["x"].op.kind is Kind.LIBRARY
    assert [each.shape for each in u["x"].specs] == [(2, 2), (2,), (2, 3)]


def test_a_gradient_op_tells_equal_inputs_apart():
    x_grad, y_grad = expand(OPS["subtract_grad"], {"x": X, "y": X, "out_grad": X}, {})
    assert (x_grad, y_grad) == (X, -X)


def test_a_graph_is_a_function_of_its_parameters():
    other = parameter("other", X.spec)
    assert Graph.of({"x": X}, [X * X + 1])({"x": -other}) == (-other * -other + 1,)


def test_a_long_chain_needs_no_recursion():
    node = X
    for _ in range(20_000):
        node = -node
    assert len(Graph.of({"x": X}, [node]).nodes) == 20_001


def test_the_carries_of_a_delay_line_are_found_in_one_pass():
    """Each carry takes the one before it, so a gradient needs as many steps to reach the last."""
    passes = []

    class Counted(tuple):
        def __iter__(self):
            passes.append(1)
            return super().__iter__()

    carries = Role.CARRY.slots(parameter(f"c{k}", X.spec) for k in range(100))
    *earlier, _ = carries.values()
    results = [X, *(-x for x in earlier[:89]), apply("floor", earlier[89]), *earlier[90:]]
    body = Graph(carries, tuple(results), Counted(ancestry(results)))
    assert moving_carries(body, ["carry5"]) == list(range(5, 90))
    assert len(passes) == 1
