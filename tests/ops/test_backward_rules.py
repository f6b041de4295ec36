"""Backward rules at the ends of each float dtype's range, in both modes, against mpmath."""

import functools
import itertools

import ml_dtypes
import mpmath as mp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from support import exact
from support.derivatives import Derivative, bell, inverse, product
from support.op_table import BY_NAME, ROWS
from support.programs_over_http import fetched, post_program, step
from support.samples import FLOATS, magnitudes

pytestmark = pytest.mark.every_backend
every_float = pytest.mark.parametrize("dtype", FLOATS)


def points(dtype):
    info = ml_dtypes.finfo(dtype)
    tiny, huge = float(info.smallest_subnormal), float(info.max)
    edge = np.log(huge) + 2  # where exp has overflowed
    sizes = [tiny, 700 * tiny, huge**-0.6, 0.01, 0.3, 1, 2, 2.7, edge**0.5, edge, huge**0.6, huge]
    return np.array([0, nan, inf, -inf, *sizes, *np.negative(sizes)]).astype(dtype)


def gradients(dtype):
    info = ml_dtypes.finfo(dtype)
    return np.array([0, 1, -0.3, 3 * info.smallest_subnormal, info.max, inf]).astype(dtype)


every_rule = pytest.mark.parametrize(
    ("row", "rule"),
    [
        pytest.param(
            row, rule, id="-".join(map(str, [row.name, rule.by, *rule.attributes.values()]))
        )
        for row in ROWS
        for rule in row.derivatives
    ],
)


def grid(**axes):
    return dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True))


def expected(derivative, operands, factors, ulps):
    """What exact.assert_accurate takes, for a derivative times some gradients."""
    derivative = functools.cache(derivative)
    columns = [
        zip(*(each.ravel().tolist() for each in group), strict=True)
        for group in (operands, factors)
    ]
    values = (
        product(mp.mpf(derivative(*map(mp.mpf, at))), *map(mp.mpf, by))
        for at, by in zip(*columns, strict=True)
    )
    return np.fromiter(((each, ulps, each) for each in values), object).reshape(factors[0].shape)


def rule_steps(row, rule):
    """The gradient "reverse" and the tangent "forward". Both are g times the derivative."""
    operands, attributes = {name: name for name in row.differentiable}, rule.attributes
    outs = ["reverse" if name == rule.by else "other" for name in row.differentiable]
    return [
        step(f"{row.name}_grad", outs, attributes, **operands, out_grad="g"),
        step(f"{row.name}_jvp", "forward", attributes, **operands, **{f"{rule.by}_tangent": "g"}),
    ]


@every_rule
@every_float
@pytest.mark.both_arithmetics
def test_first_derivatives(http, row, rule, dtype):
    arrays = grid(**dict.fromkeys(row.differentiable, points(dtype)), g=gradients(dtype))
    got = fetched(post_program(http, arrays, rule_steps(row, rule), fetch=["reverse", "forward"]))
    *operands, g = arrays.values()
    right = expected(rule.first, operands, [g], rule.bound(dtype))
    if row.name == "digamma":  # the documented exception, at x = g = inf
        right[2, -1] = nan, 0, 0
    assert got["reverse"].dtype == dtype
    exact.assert_accurate(got["reverse"], right)
    # An infinite tangent cannot tell what a zero derivative makes of it, unless that is a choice.
    reverse = got["reverse"].astype(float)
    undecided = (g == inf) & (reverse == 0) & (row.name not in ("maximum", "stop_gradient"))
    assert_array_equal(got["forward"].astype(float), np.where(undecided, nan, reverse))


@every_rule
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_first_derivatives_between_those_points(http, rng, row, rule, dtype):
    def numbers(signed):
        scales = [magnitudes(rng, dtype, 50), *(rng.uniform(0, top, 50) for top in (3, 40, 900))]
        signs = rng.choice([-1, 1] if signed else [1], 200)
        return (rng.permutation(np.concatenate(scales)) * signs).astype(dtype)

    arrays = {name: numbers(rule.relative_below_zero) for name in (*row.differentiable, "g")}
    (got,) = fetched(post_program(http, arrays, rule_steps(row, rule), fetch=["reverse"])).values()
    *operands, g = arrays.values()
    exact.assert_accurate(got, expected(rule.first, operands, [g], rule.bound(dtype)))


@every_rule
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_second_derivatives(http, row, rule, dtype):
    """They are computed in float64, so narrower ones are within 1 ULP over their whole range."""
    inside = points(dtype)[np.isfinite(points(dtype))][:: 2 if "y" in row.differentiable else 1]
    arrays = grid(
        **dict.fromkeys(row.differentiable, inside),
        g=gradients(dtype)[:5],
        h=gradients(dtype)[:4:2],
    )
    *operands, g, h = arrays.values()
    by_operand = expected(rule.second, operands, [g, h], 1)
    by_gradient = expected(rule.first, operands, [h], max(rule.bound(dtype), 1))
    for first in ("reverse", "forward"):
        run = functools.partial(post_program, http, arrays, rule_steps(row, rule))
        got = fetched(run(out_grads={first: "h"}, fetch=[f"{rule.by}@GRAD", "g@GRAD"]))
        exact.assert_accurate(got[f"{rule.by}@GRAD"], by_operand)
        exact.assert_accurate(got["g@GRAD"], by_gradient)
        (tangent,) = fetched(run(tangents={rule.by: "h"}, fetch=[f"{first}@TANGENT"])).values()
        exact.assert_accurate(tangent, by_operand)


@pytest.mark.parametrize("op", ["multiply", "divide", "pow"])
@pytest.mark.parametrize(("first", "then"), ["xy", "yx"])
def test_mixed_second_derivatives(http, op, first, then):
    mixed = {
        "multiply": lambda x, y: 1,
        "divide": lambda x, y: -1 / y**2,
        "pow": lambda x, y: x ** (y - 1) * (1 + y * mp.log(x)),
    }[op]
    axes = {"x": [1e-30, 0.3, 1, 7e20], "y": [-2, 1e-20, 0.5, 1, 2], "g": [0, 3], "h": [0, -1e-9]}
    arrays = grid(**{name: np.float32(each) for name, each in axes.items()})
    steps = rule_steps(BY_NAME[op], Derivative(mixed, by=first))
    reply = post_program(http, arrays, steps, out_grads={"reverse": "h"}, fetch=[f"{then}@GRAD"])
    x, y, g, h = arrays.values()
    exact.assert_accurate(fetched(reply)[f"{then}@GRAD"], expected(mixed, [x, y], [g, h], 1))


@every_float
@pytest.mark.both_arithmetics
def test_erfinv_grad_from_out(remote, dtype):
    arrays = grid(out=points(dtype), out_grad=gradients(dtype))
    out, g = arrays.values()
    right = expected(lambda x: inverse(bell(x)), [out], [g], 5 if dtype == "float64" else 1)
    exact.assert_accurate(remote.erfinv_grad(**arrays), right)


@pytest.mark.parametrize(
    ("by", "dtype", "x", "y", "g", "right"),
    [
        ("maximum-x", "float64", 1, 2, inf, 0),
        ("maximum-y", "float64", 1, 2, inf, inf),
        ("pow-x", "float64", 1e-310, 0, 1, 0),
        ("pow-x", "float32", 1e-39, 0, 1, 0),
        ("pow-x", "float16", 1e-5, 0, 1, 0),
        ("pow-y", "float64", 0, -1, 1, 0),
        ("pow-y", "float64", 0, 0, 1, -inf),
        ("pow-y", "float64", inf, -1, 1, 0),
        ("pow-y", "float64", 2, 1024, 1, 1.246e308),
        ("pow-x", "float16", 1e-5, 0.01, 1, 890),
        ("pow-x", "bfloat16", -1, 300, 1, -300),
        ("divide-y", "float16", 1, 0.002, 0.001, -250),
    ],
)
def test_gradients_whose_parts_are_out_of_range(remote, by, dtype, x, y, g, right):
    op, name = by.split("-")
    x, y, g = (np.array(each, dtype) for each in (x, y, g))
    got = getattr(remote, f"{op}_grad")(x=x, y=y, out_grad=g)["xy".index(name)]
    assert float(got) == pytest.approx(right, rel=1e-3, abs=0)


@pytest.mark.parametrize(
    ("f", "x", "right"),
    [
        (lambda x: xp.sqrt(xp.maximum(x, 0)), [-1, 4], [0, 0.25]),
        (lambda x: xp.log(x)[-1], [0, 2], [0, 0.5]),
        (lambda x: xp.sqrt(x * [0, 1]), [9, 4], [0, 0.25]),
        (lambda x: xp.special.erfinv(x)[:0] + xp.special.digamma(x)[:0], [1, -2, 0], [0, 0, 0]),
        (lambda x: xp.log(xp.special.softmax(x))[1], [-inf, 0, 0], [0, 0.5, -0.5]),
        (lambda x: xp.sqrt(xp.sum(x**2)), [0, 0], [0, 0]),
        (lambda x: xp.sqrt(x) ** 2, [0, 4], [nan, 1]),
    ],
)
def test_masks_are_safe(remote, f, x, right):
    assert_array_equal(gradwire.grad(lambda x: xp.sum(f(x)))(remote.put(x)), right)


def test_a_zero_gradient_stays_zero_through_a_complex_product(remote):
    x, y, g = [1, 1, 2j], [complex(inf, nan), 0, 3 + 1j], [0, complex(0, inf), 1j]
    x_grad, y_grad = remote.multiply_grad(x=x, y=y, out_grad=np.array(g))
    assert_array_equal(x_grad, [0, 0, 1 + 3j])
    assert y_grad[[0, 2]].tolist() == [0, 2]


def test_a_first_derivative_of_zero_does_not_hide_the_second(http):
    """(e^x - 1)² at 0, with its gradient written as steps."""
    steps = [
        step("expm1", "e", x="x"),
        step("pow_grad", ["e_grad", "unused"], x="e", y=2, out_grad=1),
        step("expm1_grad", "slope", x="x", out_grad="e_grad"),
    ]
    fields = {"loss": "slope", "tangents": {"x": 1}, "fetch": ["slope", "x@GRAD", "slope@TANGENT"]}
    got = fetched(post_program(http, {"x": np.zeros(())}, steps, **fields))
    assert [each.item() for each in got.values()] == [0, 2, 2]


def second_derivative(http, op, x, out_grad, along, attributes=None, **others):
    """Of a gradient step by x, which is the same in both modes."""
    arrays = {"x": x, "g": out_grad, "v": along, **others}
    outs = ["first", *(f"{name}_grad" for name in others)]
    inputs = {name: name for name in ("x", *others)}
    steps = [step(f"{op}_grad", outs, attributes, **inputs, out_grad="g")]
    fields = {"out_grads": {"first": "v"}, "tangents": {"x": "v"}}
    got = fetched(post_program(http, arrays, steps, **fields, fetch=["x@GRAD", "first@TANGENT"]))
    assert_allclose(*got.values(), rtol=1e-6)
    return got["x@GRAD"]


def test_second_derivatives_that_would_cancel(http):
    ones, one = np.ones(3, np.float32), np.ones(())
    powers = second_derivative(http, "pow", ones * 1e-20, ones, ones, y=np.float32([0, 1, 2]))
    assert_array_equal(powers, [0, 0, 2])
    assert_allclose(second_derivative(http, "sigmoid", one * 1e-20, one, one), -1.25e-21, 1e-15)
    hessian = second_derivative(http, "logsumexp", np.array([40.0, 0]), one, np.array([1.0, 0]))
    assert_allclose(hessian, np.exp(-40) * np.array([1, -1]), 1e-14)
    first = np.array([1.0, 0])
    assert_allclose(second_derivative(http, "softmax", 40 * first, first, first), -hessian, 1e-14)


def exact_softmax_grad(x, g):
    """p_i Σ p_j (g_i - g_j), with a bound that is relative to the terms for j ≠ i."""
    rows = []
    for logits, h in zip(exact.numbers(x), exact.numbers(g), strict=True):
        terms = [mp.exp(each - max(logits)) for each in logits]
        p = [each / mp.fsum(terms) for each in terms]
        spread = max(logits) - min(each for each in logits if mp.isfinite(each))
        for i in range(len(p)):
            parts = [p[i] * p[j] * each for j in range(len(p)) if j != i for each in (h[i], -h[j])]
            ulps = 1 if x.dtype.itemsize == 2 else 16 + spread
            rows.append((mp.fsum(parts), ulps, mp.fsum(parts, absolute=True)))
    return np.fromiter(rows, object).reshape(x.shape)


@every_float
def test_softmax_where_one_share_is_nearly_all(remote, dtype):
    huge = float(ml_dtypes.finfo(dtype).max)
    lines = [[20, 0, -inf], [0, 70, 1], [3, -9, 9], [0.5, 0, 0.25], [huge, huge, -inf]]
    directions = [[1, 0, 0], [0, 0.3, 0], [0.7, -2, 5], [0, 0, 0], [3, 3, 3], [huge, -huge, 0]]
    x, g = np.array(list(itertools.product(lines, directions)), dtype).swapaxes(0, 1)
    right = exact_softmax_grad(x, g)
    exact.assert_accurate(remote.softmax_grad(x=x, out_grad=g), right)
    exact.assert_accurate(remote.jvp("softmax", x=x.T, x_tangent=g.T, axis=0).T, right)


def test_16_bit_sums_in_a_rule_are_rounded_once(remote):
    x, one = np.float16([300, -300, 1]), np.float16([1])
    assert remote.multiply_grad(x=x, y=one, out_grad=abs(x))[1] == 1
    small = np.full(4096, 2**-13, np.float16)  # each product underflows
    assert remote.multiply_grad(x=small, y=one, out_grad=small)[1] == 2**-14
    many = np.full(5, 60_000, np.float16)
    assert remote.add_grad(x=many, y=1.0, out_grad=many)[1] == 300_000
    assert remote.jvp("mean", x=many, x_tangent=many) == 60_000
    x, along = np.float16([0, -20]), np.float16([0, 2**15])
    assert remote.jvp("logsumexp", x=x, x_tangent=along) == np.float16(2**15 * np.exp(-20))
    x, along = np.float16([2**-14, 2**-14, 2**14]), np.float16([0, 0, 2**14])
    assert remote.jvp("cumprod", x=x, x_tangent=along).tolist() == [0, 0, 2**-14]


LINEAR = {
    "sum": ({}, lambda g: g[0, 0] * np.ones((2, 3)), lambda g: g[0, 0]),
    "mean": ({}, lambda g: g[0, 0] / np.full((2, 3), 6), lambda g: g[0, 0]),
    "cumsum": ({"axis": 0}, lambda g: np.stack([g[0] + g[1], g[1]]), lambda g: g),
    "transpose": ({}, lambda g: g, lambda g: g.T),
    "reshape": ({"shape": [6]}, lambda g: g, lambda g: g.ravel()),
    "unsqueeze": ({"axis": 0}, lambda g: g, lambda g: g[None]),
    "slice": (
        {"axes": [0], "starts": [1], "ends": [2]},
        lambda g: [[0] * 3, g[1]],
        lambda g: g[1:],
    ),
    "take": ({"indices": [1, 0], "axis": 0}, lambda g: g, lambda g: g[::-1]),
}


@pytest.mark.parametrize("op", LINEAR)
@every_float
def test_linear_rules_at_any_gradient_and_any_x(remote, op, dtype):
    attributes, x_grad, out_grad = LINEAR[op]
    x = points(dtype)[:6].reshape(2, 3)
    for size in gradients(dtype):
        g = np.array([[size, 0, 0], [0, size, -size]], dtype)
        got = getattr(remote, f"{op}_grad")(x=x, out_grad=out_grad(g), **attributes)
        right = np.array(x_grad(g.astype(float)))
        assert_array_equal(got, right.astype(dtype), strict=True)
