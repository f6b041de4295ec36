"""A dataclass is a container under every transform."""

import functools
from collections.abc import Callable
from dataclasses import InitVar, dataclass, field, replace

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from gradwire import checkpoint, grad, jit, jvp, scan, value_and_grad, vjp, while_loop


@dataclass
class Plain:
    w: float
    b: float


@dataclass(frozen=True)
class Frozen:
    w: float
    b: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Slots:
    w: float
    b: float


@dataclass
class Checked:
    """Its __post_init__ needs real values, and would change them if it ran again."""

    w: float
    b: InitVar[float]
    unset: float = field(init=False)
    c: float = field(init=False)

    def __post_init__(self, b):
        assert float(self.w) > 0
        self.w, self.b, self.c = self.w + 1, b, None


class Subclass(Plain):
    def __call__(self):
        return self.w


KINDS = {
    "plain": lambda: Plain(3.0, 5.0),
    "frozen": lambda: Frozen(3.0, 5.0),
    "slots": lambda: Slots(w=3.0, b=5.0),
    "post_init": lambda: Checked(2.0, 5.0),
    "subclass": lambda: Subclass(3.0, 5.0),
}
THROUGH = {
    "jit": lambda f, x: jit(f)(x),
    "nested": lambda f, x: jit(lambda *, x: f(x[0].w))(x=[Frozen(x, None)]),
    "checkpoint": lambda f, x: checkpoint(f)(x),
    "value_and_grad": lambda f, x: value_and_grad(lambda x: (0.0, f(x)), has_aux=True)(x)[0][1],
    "vjp": lambda f, x: vjp(f, x)[0],
    "jvp": lambda f, x: jvp(f, (x,), (x,))[0],
    "scan": lambda f, x: scan(lambda c, _: (f(c[1]), None), (0.0, x), length=1)[0],
    "cond": lambda f, x: gradwire.cond(xp.asarray(1) > 0, f, lambda x: (x.w, x), x),
    "while_loop": lambda f, x: while_loop(lambda c: c[0] == 0, lambda c: f(c[1]), (0.0, x)),
}


@pytest.mark.parametrize("through", THROUGH)
@pytest.mark.parametrize("kind", KINDS)
def test_it_goes_in_and_comes_out(kind, through):
    product, back = THROUGH[through](lambda x: (x.w * x.b, x), given := KINDS[kind]())
    assert (type(back), float(product), float(back.w), float(back.b)) == (type(given), 15, 3, 5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_gradient_is_of_the_same_class(kind):
    found = jit(grad(lambda x: x.w * x.b))(given := KINDS[kind]())
    assert (type(found), float(found.w), float(found.b)) == (type(given), 5, 3)


def test_scan_slices_and_stacks_them_and_compute_and_explain_look_inside(runs):
    rows = scan(lambda _, x: (None, Plain(x.b, 2 * x.w)), None, Frozen(np.ones(2), np.zeros(2)))[1]
    gradwire.compute(rows)
    assert len(runs) == 1
    assert (rows.w.tolist(), rows.b.tolist(), len(runs)) == ([0, 0], [2, 2], 1)
    spec = gradwire.TensorSpec("float32", (5,))
    assert "multiply" in gradwire.explain(lambda x: x.w * x.b)(Plain(spec, spec))


def test_vmap_takes_its_axes_in_one():
    f = gradwire.vmap(lambda x: Frozen(x.w * x.b, x.b), (Plain(1, None),), Frozen(0, None))
    found = f(Plain(np.arange(6.0).reshape(2, 3), np.array([1.0, 10])))
    assert (found.w.tolist(), found.b.tolist()) == ([[0, 30], [1, 40], [2, 50]], [1, 10])


def test_a_hessian_and_a_custom_rule_of_one():
    second = gradwire.hessian(lambda x: x.w**2 * x.b)(Slots(w=3.0, b=5.0))
    assert [float(each) for each in (second.w.w, second.w.b, second.b.b)] == [10, 6, 0]
    f = gradwire.custom_vjp(lambda x: x.w * x.b)
    f.defvjp(lambda x: (f(x), x), lambda x, g: (Frozen(g * x.w, None),))
    found = grad(f)(Frozen(3.0, 5.0))
    assert (float(found.w), float(found.b)) == (3, 0)


@dataclass(frozen=True)
class Layer:
    w: float
    repeats: int = field(default=1, metadata={"static": True})
    name: str = "first"
    activation: Callable = xp.square

    @functools.cached_property
    def doubled(self):
        return 2 * self.w


def test_static_fields_stay_python_values_and_choose_the_trace():
    traces = []

    def f(layer):
        traces.append((layer.repeats, layer.name))
        return sum(layer.activation(layer.w) for _ in range(layer.repeats))

    fast = jit(grad(f))
    layers = [Layer(1.0), Layer(2.0), Layer(2.0, 3), Layer(2.0, 3, "second", xp.negative)]
    found = [fast(each) for each in layers]
    assert [(float(each.w), each.repeats) for each in found] == [(2, 1), (4, 1), (12, 3), (-3, 3)]
    assert traces == [(1, "first"), (3, "first"), (3, "second")]


def test_a_cached_property_is_computed_again_from_the_fields():
    layer = Layer(1.0)
    assert layer.doubled == 2
    assert float(grad(lambda x: x.doubled)(layer).w) == 2
    assert float(scan(lambda x, _: (replace(x, w=x.doubled), None), layer, length=3)[0].w) == 8


@pytest.mark.parametrize("transform", [jit, checkpoint, lambda f: jit(jit(f))])
def test_the_caller_sees_assignments_to_its_attributes(transform):
    def step(state):
        state.w, state.b = state.w + 1, [state.w, "old"]
        state.steps = 1.0

    fast, state = transform(step), Plain(xp.asarray(1.0), None)
    for expected in (2, 3):
        state.b, before = None, state.w
        vars(state).pop("steps", None)
        fast(state)
        assert (float(state.w), state.b[1], float(state.steps)) == (expected, "old", 1)
        assert state.b[0] is before


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: jit(lambda x: x)(Plain(1.0, object())), "metadata"),
        (lambda: jit(lambda x: x)(Layer(1.0, [1])), "Layer.repeats is static"),
        (lambda: scan(lambda x, _: (Frozen(x.w, x.b), None), Plain(1.0, 1.0), length=1), "Frozen"),
        (lambda: scan(lambda x, _: (replace(x, repeats=2), None), Layer(1.0), length=1), "=2"),
        (lambda: jit(lambda x, y: setattr(x, "w", y.b))(*[Plain(1.0, 2.0)] * 2), "twice"),
    ],
)
def test_an_error_says_what_is_wrong(call, advice):
    with pytest.raises(gradwire.GradwireError, match=advice):
        call()
