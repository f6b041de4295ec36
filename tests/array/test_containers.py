"""A transform keeps each dict's order and type, and tells apart values that only compare equal."""

from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from gradwire import checkpoint, grad, jit, jvp, scan, value_and_grad, vjp, while_loop


class Named(dict):
    def __init__(self, name, items):
        super().__init__(items)
        self.name = name


class WithAttributes(dict):
    def __init__(self, items):
        super().__init__(items)
        self.__dict__ = self


KINDS = {
    "dict": dict,
    "OrderedDict": OrderedDict,
    "defaultdict": lambda items: defaultdict(list, items),
    "Counter": Counter,
    "subclass": lambda items: Named("layers", items),
}


def digits(tree):
    """The values as the digits of one number, so that their order shows."""
    total = 0.0
    for each in tree.values():
        total = total * 16 + each
    return total


def described(tree):
    extras = getattr(tree, "default_factory", None), getattr(tree, "name", None)
    return type(tree), extras, [(key, float(x)) for key, x in tree.items()]


THROUGH = {
    "jit": lambda f, x: jit(f)(x),
    "keyword": lambda f, x: jit(lambda *, x: f(x[0]["in"]))(x=[{"in": x}]),
    "checkpoint": lambda f, x: checkpoint(f)(x),
    "value_and_grad": lambda f, x: value_and_grad(lambda x: (0.0, f(x)), has_aux=True)(x)[0][1],
    "vjp": lambda f, x: vjp(f, x)[0],
    "jvp": lambda f, x: jvp(f, (x,), (x,))[0],
    "scan": lambda f, x: scan(lambda c, _: (f(c[1]), None), (0.0, x), length=1)[0],
    "while_loop": lambda f, x: while_loop(lambda c: c[0] == 0, lambda c: f(c[1]), (0.0, x)),
}


@pytest.mark.parametrize("through", THROUGH)
@pytest.mark.parametrize(("kind", "keys"), [*((each, "wb") for each in KINDS), ("dict", range(12))])
def test_a_dict_keeps_its_order_and_type(through, kind, keys):
    tree, seen = KINDS[kind]({key: k + 1.0 for k, key in enumerate(keys)}), []
    total, back = THROUGH[through](lambda x: (seen.append(type(x)) or digits(x), x), tree)
    assert (float(total), described(back), seen[0]) == (digits(tree), described(tree), type(tree))


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_gradient_has_the_order_and_type_of_its_argument(kind):
    found = grad(digits)(kind({"w": 1.0, "b": 2.0}))
    assert described(found) == described(kind({"w": 16.0, "b": 1.0}))


def test_a_dict_whose_items_are_its_attributes():
    double = jit(lambda p: WithAttributes({"w": p.w * 2}))
    assert [float(double(WithAttributes({"w": w})).w) for w in (1.0, 3.0)] == [2, 6]


def test_jit_tells_orders_and_types_and_keys_apart():
    fast, by_name = jit(digits), jit(lambda **named: digits(named))
    assert [float(fast({"a": 1, "b": 2})), float(fast({"b": 2, "a": 1}))] == [18, 33]
    assert [float(by_name(a=1, b=2)), float(by_name(b=2, a=1))] == [18, 33]
    same = jit(lambda x: x)
    for tree in ({1: 2.0}, {1.0: 2.0}, {True: 2.0}, OrderedDict({1: 2.0})):
        assert (type(same(tree)), repr(list(same(tree)))) == (type(tree), repr(list(tree)))


def test_carries_tangents_and_gradients_are_matched_by_key():
    def body(c):
        return OrderedDict(b=c["b"] + 1, w=c["w"] * 2)

    init = {"w": 3.0, "b": 0.0}
    scanned = scan(lambda c, _: (body(c), None), init, length=2)[0]
    looped = while_loop(lambda c: c["b"] < 2, body, init)
    assert described(scanned) == described(looped) == described({"w": 12.0, "b": 2.0})
    assert float(jvp(digits, (init,), ({"b": 0.0, "w": 1.0},))[1]) == 16
    (found,) = vjp(body, init)[1]({"w": 1.0, "b": 5.0})
    assert described(found) == described({"w": 2.0, "b": 5.0})
    with pytest.raises(gradwire.InvalidArgumentError, match="'c'"):
        scan(lambda c, _: ({"w": c["w"], "c": c["b"]}, None), init, length=2)


def test_scan_slices_and_stacks_dicts_in_their_order():
    total, rows = scan(lambda _, x: (digits(x), x), 0.0, {"w": np.ones(1), "b": np.full(1, 2.0)})
    assert (float(total), list(rows)) == (18, ["w", "b"])


@dataclass(frozen=True)
class Settings:
    scale: float


@pytest.mark.parametrize(
    "pair",
    [
        ((2,), (2.0,)),
        (0.0, -0.0),
        (0j, -0j),
        (((1,), "a"), ((True,), "a")),
        (frozenset([2]), frozenset([2.0])),
        (Settings(2), Settings(2.0)),
        (np.float32(0), np.float32(-0.0)),
    ],
    ids=repr,
)
def test_static_arguments_that_only_compare_equal_get_a_trace_each(pair):
    traced = []
    fast = jit(lambda x, s: traced.append(s) or (x + 1, repr(s)), static_argnames="s")
    assert [fast(xp.ones(1), each)[1] for each in pair * 2] == [repr(each) for each in pair * 2]
    assert len(traced) == 2
