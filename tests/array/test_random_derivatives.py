"""Random compositions at zeros and poles. A derivative agrees with mpmath's, or is not finite."""

import operator
import random
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp

pytestmark = pytest.mark.every_backend
POINTS = np.array([0.0, 1.0, -1.0, 0.5, 2.0])
STEP, DIGITS, TINY = "1e-120", 300, 1e-12


def both(function):
    return function, function


def larger(a, b):
    return mp.nan if mp.isnan(a + b) else max(a, b)


def bounded(function):
    """mpmath would take very long over an exponent of 10^120."""
    return lambda a: function(a) if abs(a) < 1e6 else mp.nan


def pair(a, b):
    return xp.stack([a, b], axis=-1)


# Each is the function of arrays, and that of mpmath's numbers.
UNARY = {
    "sqrt": (xp.sqrt, mp.sqrt),
    "log": (xp.log, mp.log),
    "log1p": (xp.log1p, mp.log1p),
    "exp": (xp.exp, bounded(mp.exp)),
    "tanh": (xp.tanh, bounded(mp.tanh)),
    "asin": (xp.asin, mp.asin),
    "atan": (xp.atan, mp.atan),
    "atanh": (xp.atanh, mp.atanh),
    "expit": (xp.special.expit, bounded(mp.sigmoid)),
    "abs": both(abs),
    "negative": both(operator.neg),
    "square": both(lambda a: a**2),
    "inverse": both(lambda a: 1 / a),
    "less one": both(lambda a: a - 1),
    "to 1.5": both(lambda a: a**1.5),
    "in a loop": (lambda a: gradwire.scan(lambda c, _: (-c, None), a, length=2)[0], operator.pos),
}
BINARY = {
    "add": both(operator.add),
    "subtract": both(operator.sub),
    "multiply": both(operator.mul),
    "divide": both(operator.truediv),
    "maximum": (xp.maximum, larger),
    "hypot": (xp.hypot, mp.hypot),
    "where": (lambda a, b: xp.where(POINTS < 9, a, b), lambda a, b: a),
    "index": (lambda a, b: pair(a, b)[:, 1], lambda a, b: b),
    "sum": (lambda a, b: xp.sum(pair(a, b), axis=1), operator.add),
    "cumprod": (lambda a, b: xp.cumulative_prod(pair(a, b), axis=1)[:, 1], operator.mul),
    "matmul": (lambda a, b: (a[:, None, None] @ b[:, None, None])[:, 0, 0], operator.mul),
    "logsumexp": (
        lambda a, b: xp.special.logsumexp(pair(a, b), axis=1),
        lambda a, b: mp.log(bounded(mp.exp)(a) + bounded(mp.exp)(b)),
    ),
}
FUNCTIONS = UNARY | BINARY


def composition(rng, depth):
    if not depth:
        return "x"
    if rng.random() < 0.6:
        return rng.choice(list(UNARY)), composition(rng, depth - 1)
    operands = [composition(rng, depth - 1), composition(rng, rng.randrange(depth))]
    return rng.choice(list(BINARY)), *rng.sample(operands, 2)


def of_arrays(tree, x):
    return x if tree == "x" else FUNCTIONS[tree[0]][0](*(of_arrays(t, x) for t in tree[1:]))


def real(function, *operands):
    try:
        found = function(*operands)
    except ZeroDivisionError:
        return mp.nan
    return mp.nan if isinstance(found, mp.mpc) or mp.isinf(found) else found


class Beside(NamedTuple):
    """A function, one step and two steps to one side of a point."""

    near: mp.mpf
    far: mp.mpf
    flat: bool = False  # whether one of the ops that it uses has a derivative of 0 there
    steep: bool = False  # or an infinite one
    exempt: bool = False  # whether the point is within one of the rule's two stated limits


def beside(tree, point, step):
    if tree == "x":
        return Beside(point + step, point + 2 * step)
    name, operands = tree[0], [beside(each, point, step) for each in tree[1:]]
    function, near = FUNCTIONS[name][1], [each.near for each in operands]
    found = Beside(real(function, *near), real(function, *(each.far for each in operands)))
    kinks = {"abs": near[0], "maximum": near[0] - near[-1], "hypot": mp.norm(near)}
    flat, steep, exempt = False, False, abs(kinks.get(name, 1)) < TINY
    for k, each in enumerate(operands):
        change = (each.far - each.near) * TINY or step * TINY
        moved = real(function, *near[:k], near[k] + change, *near[k + 1 :])
        if moved == found.near and name in ("where", "index", "maximum"):
            continue  # it is not used
        slope = abs((moved - found.near) / change)
        infinite = not slope < 1 / TINY or not abs(each.near) < 100  # ln of the step is -276
        flat |= each.flat or slope < TINY
        steep |= each.steep or infinite
        exempt |= each.exempt or (each.flat and infinite)
    return found._replace(flat=flat, steep=steep, exempt=exempt)


def check(tree, point, derivatives):
    """Gives what kind of point it is."""
    steps = mp.mpf(STEP), -mp.mpf(STEP)
    sides = [(step, beside(tree, mp.mpf(point), step)) for step in steps]
    sides = [(step, side) for step, side in sides if not mp.isnan(side.near + side.far)]
    if not sides or any(side.exempt for _, side in sides):
        return "passed over"
    slopes = [float((side.far - side.near) / step) for step, side in sides]
    singular = len(sides) == 1 or any(side.steep for _, side in sides)
    for got in derivatives:
        agrees = any(got == pytest.approx(slope, rel=1e-6, abs=1e-9) for slope in slopes)
        assert agrees or (singular and not np.isfinite(got)), (tree, point, derivatives, slopes)
    return "singular" if singular else "regular"


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in (1, 2, 3))])
def test_each_derivative_is_right_or_not_finite(seed):
    rng, ones, kinds = random.Random(seed), np.ones_like(POINTS), []
    for _ in range(150 if seed else 40):
        tree = composition(rng, rng.randint(2, 4))

        def f(x, tree=tree):
            return of_arrays(tree, x)

        reverse = gradwire.grad(lambda x, f=f: xp.sum(f(x)))(POINTS)
        found = np.array(gradwire.compute(reverse, *gradwire.jvp(f, (POINTS,), (ones,))))
        with mp.workdps(DIGITS):
            for point, (pulled, value, pushed) in zip(POINTS, found.T, strict=True):
                if not np.isnan(value):
                    kinds.append(check(tree, point, [pulled, pushed]))
    assert min(kinds.count("singular"), kinds.count("regular")) > len(kinds) / 10
