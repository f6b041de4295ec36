"""Random programs with views, assignment, closures and containers, against NumPy."""

import random
from collections import OrderedDict

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from gradwire import checkpoint, jit, jvp, scan, value_and_grad, vjp, while_loop

# What the caller has before the call, besides `outside`. In some, two names share their elements.
CALLERS = [
    "tree = {'w': a, 'b': [b]}",
    "tree = OrderedDict(w=a.T, b=[b[::2]])",
    "tree = {'w': a[1], 'b': [a]}",
    "tree = {'w': outside, 'b': [b[0]]}",
]


def start(lib):
    return {
        "lib": lib,
        "OrderedDict": OrderedDict,
        "a": lib.asarray(np.arange(12.0).reshape(2, 2, 3)),
        "b": lib.asarray(np.arange(20.0, 32).reshape(4, 3)),
        "outside": lib.asarray(np.arange(40.0, 46).reshape(3, 2)),
    }


def random_index(rng, shape):
    """With `...`, NumPy gives an array even where no axis is left. `k` is an argument, 0 or -1."""
    choices = [["k", str(n - 1), ":", ":", "::-1", "::2", f"{n // 2}:"] for n in shape]
    return ", ".join([*map(rng.choice, choices[: rng.randint(0, len(shape))]), "..."])


def random_statement(rng, arrays, new):
    x, y = rng.choice(list(arrays)), rng.choice(list(arrays))
    shape, size = arrays[x].shape, arrays[x].size
    rows = rng.choice([n for n in range(1, size + 1) if size % n == 0])
    index, order = random_index(rng, shape), rng.sample(range(len(shape)), len(shape))
    return rng.choice(
        [
            *[f"{new} = {x}[{index}]"] * 2,
            f"{new} = {x}.reshape({rows}, -1)",
            f"{new} = {x}.ravel()",
            f"{new} = lib.permute_dims({x}, {order})",
            f"{new} = {x}[None]",
            f"{new} = {x}[None][[0, 0]].copy()",  # in row-major order, as all of our results are
            f"{new} = ({x}[None] * 2).copy()",
            f"{x} -= {rng.randint(1, 9)}",
            f"{x} += {x}[{index}].max()",
            f"{x}[{index}] = {y}.sum()",
            f"{x}[{index}] *= -1",
            f"tree[{rng.choice(['w', 'z', 10, 2])!r}] = {x}",
            f"tree['b'].append({x})",
        ]
    )


def random_program(seed):
    """The caller's statement, and a function's source. Each line is run, to learn the shapes."""
    rng, names = random.Random(seed), start(np) | {"k": 0}
    caller, lines = rng.choice(CALLERS), ["v0 = tree['w']; v1 = tree['b'][0]; v2 = outside"]
    exec(f"{caller}; {lines[0]}", names)
    for number in range(3, 11):
        arrays = {name: x for name, x in names.items() if name.startswith("v")}
        lines.append(random_statement(rng, arrays, f"v{number}"))
        exec(lines[-1], names)
    entries = "(x.sum() for x in tree.values() if not isinstance(x, list))"
    lines.append(f"weighted = sum(n * x for n, x in enumerate({entries}, 1))")
    lines.append(f"return weighted, [{', '.join(rng.choices(list(arrays), k=3))}]")
    return caller, "\n    ".join(["def f(tree, k):", *lines])


def values_of(tree):
    if isinstance(tree, dict):
        return type(tree), [(key, values_of(x)) for key, x in tree.items()]
    return [values_of(x) for x in tree] if isinstance(tree, list | tuple) else tree.tolist()


def observe(lib, program, transform, shares):
    """All that the caller can see over two calls, between which it assigns to its arrays."""
    names, seen = start(lib), []
    exec(program[1], names)
    f = transform(names["f"])
    for k in (0, -1):
        exec(program[0], names)
        total, results = f(names["tree"], k)
        for number, each in enumerate(results if shares else []):
            each += number + 1
        visible = [total, results, *(names[each] for each in ("tree", "a", "b", "outside"))]
        seen.append(values_of(gradwire.compute(visible)))
        names["outside"] += 100
    return seen


def on_copies(f):
    def copied(tree, k):
        return f(type(tree)(w=tree["w"].copy(), b=[tree["b"][0].copy()]), k)

    return copied


def through_scan(f):
    def looped(tree, k):
        total, results = scan(lambda c, _: (c, f(rebuilt(c), k)), tree, length=1)[1]
        return total[0], [each[0] for each in results]

    return looped


def through_while_loop(f):
    def looped(tree, k):
        like = through_scan(f)(tree, k)
        return while_loop(
            lambda c: c[0] < 1, lambda c: (c[0] + 1, c[1], f(rebuilt(c[1]), k)), (0, tree, like)
        )[2]

    return looped


def rebuilt(tree):
    """A carry must keep its structure, so the function gets containers of its own."""
    return type(tree)(w=tree["w"], b=[*tree["b"]])


SHARING = [lambda f: f, jit, checkpoint, lambda f: jit(checkpoint(f)), lambda f: checkpoint(jit(f))]
COPYING = [
    lambda f: lambda tree, k: value_and_grad(f, has_aux=True)(tree, k)[0],
    lambda f: jit(lambda tree, k: value_and_grad(f, has_aux=True)(tree, k)[0]),
    lambda f: lambda tree, k: vjp(lambda tree: f(tree, k), tree)[0],
    lambda f: lambda tree, k: jvp(lambda tree: f(tree, k), (tree,), (tree,))[0],
]
LOOPS = [through_scan, through_while_loop]
SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 16))]


@pytest.mark.parametrize("seed", SEEDS)
def test_jit_and_checkpoint_change_nothing_that_a_caller_can_see(seed):
    program = random_program(seed)
    expected = observe(np, program, lambda f: f, shares=True)
    for transform in SHARING:
        assert observe(xp, program, transform, shares=True) == expected, program


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_and_loops_give_what_the_function_does_on_copies(seed):
    program, names = random_program(seed), start(np)
    expected = observe(np, program, on_copies, shares=False)
    for transform in COPYING:
        assert observe(xp, program, transform, shares=False) == expected, program
    for transform in LOOPS:
        try:
            found = observe(xp, program, transform, shares=False)
        except gradwire.TracingError:  # which is right only if it assigns to `outside`
            assert expected[0][-1] != names["outside"].tolist(), program
        else:
            assert found == expected, program
