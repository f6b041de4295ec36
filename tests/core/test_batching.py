"""The table of vmap's rules. Each row, and its derivatives, must equal a loop over the lanes."""

import msgpack
import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from gradwire._array.operands import to_value
from gradwire._array.programs import ProgramWriter
from gradwire._array.values import record_all
from gradwire._core import FORWARD_OPS, Kind, Primitive, Tensor
from gradwire._core.record import REGISTRY
from gradwire._core.transforms import vmap as the_pass
from gradwire._wire import msgpack_format, read_tensor
from gradwire_service.runtime.reading.documents import read_program

LANES = 3
UNMAPPED = Kind.SOURCE, Kind.RESULT  # they have no input, or only pick a result
RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(0.2, 0.9, (LANES, *shape))


def complexes(*shape):
    return floats(*shape) + 1j * floats(*shape)


def places(size, *shape):
    return RNG.integers(-size, size, (LANES, *shape))


def ids(size, *shape):
    return RNG.integers(0, size, (LANES, *shape))


def definite(*batch):
    x = floats(*batch, 3, 3)
    return x @ x.mT + np.diag([1.0, 2.0, 4.0])


def op(name, *inputs, **attributes):
    def f(*args):
        values = {key: to_value(x) for key, x in zip(inputs, args, strict=True)}
        found = [gradwire.Array(each) for each in record_all(name, values, attributes)]
        return found if len(found) > 1 else found[0]

    return f


def from_example(record):
    """Floats differ a little between the lanes. Indices and bools stay as the example has them."""
    inputs = [each for each in record.inputs if each.name in record.example]
    attributes = {k: x for k, x in record.example.items() if k not in {x.name for x in inputs}}
    args = []
    for each in inputs:
        given = record.example[each.name]
        x = read_tensor(given, "x").data if type(given) is dict else np.array(given)
        x = x.astype(each.list_dtype()) if each.list_dtype else x
        x = x + 0.5j if record.dtypes and {each.kind for each in record.dtypes} == {"c"} else x
        scales = np.array([1, 0.9, 0.8]) if x.dtype.kind in "fc" else np.ones(LANES, x.dtype)
        args.append(np.multiply.outer(scales, x))
    return op(record.name, *(each.name for each in inputs), **attributes), *args


def assigned(index):
    def f(x, y, *indices):
        x[index(*indices)] = y
        return x

    return f


def by_sequence(name):
    def f(x):
        ragged = xp.asarray(gradwire.LoDTensor(np.zeros((5, 2)), [[0, 2, 2, 5]])) + x
        return op(name, "x", by_sequence=True)(ragged)

    return f


def recurrence(w, h, xs, reverse=False):
    def step(carry, x):
        h, count = carry
        return (xp.tanh(w @ h + x) * xp.sum(x), count + 1), (h * count, xp.sum(x))

    return gradwire.scan(step, (h, 1.0), xs, reverse=reverse)


def halved(x, limit):
    def go_on(carry):
        return xp.sum(carry[0]) > limit

    return gradwire.while_loop(go_on, lambda c: (c[0] * x / 2, c[1] + 1), (x, 0))


def three_steps(x, y):
    return gradwire.while_loop(lambda c: c[1] < 3, lambda c: (c[0] * y, c[1] + 1), (x, 0))


def ragged_in_a_branch(x, chosen):
    """Each lane then has boundaries of its own."""

    def step(carry):
        ragged = xp.asarray(gradwire.LoDTensor(np.zeros((5, 2)), [[0, 2, 5]])) + carry[0]
        return op("cumsum", "x", by_sequence=True)(ragged), carry[1] - 1

    return gradwire.while_loop(lambda c: c[1] > 0, step, (x, chosen))[0]


@gradwire.custom_vjp
def doubled_rule(x, y):
    return x * xp.sum(y)


doubled_rule.defvjp(
    lambda x, y: (doubled_rule(x, y), (x, y)),
    lambda r, g: (2 * g * xp.sum(r[1]), 2 * xp.sum(g * r[0]) * xp.ones_like(r[1])),
)

EXAMPLES = {each.name: from_example(each) for each in FORWARD_OPS if each.group != "own"}
ROWS = {
    "broadcasting": (lambda x, y: x * y + xp.broadcast_to(x, (2, 4, 3)), floats(3), floats(4, 1)),
    "narrow floats": (lambda x: xp.astype(xp.astype(x, xp.float32) * 2, xp.float64), floats(2)),
    "no elements": (lambda x: (xp.sum(x, axis=0), x + 1), floats(0, 2)),
    "transposes": (lambda x: xp.permute_dims(x, (2, 0, 1)).reshape(-1, 2)[::-2], floats(2, 3, 2)),
    "joins": (
        lambda x, y: xp.roll(xp.concat([x, y, x], axis=1), 2, axis=1),
        floats(2, 1),
        floats(2, 3),
    ),
    "diagonals": (lambda x: [xp.diag(x, offset=k) for k in (-4, -1, 0, 2)], floats(3, 4)),
    "diagonal matrices": (lambda x: [xp.diag(x, k, 0.1) for k in (-1, 0, 2)], floats(2)),
    "gather": (lambda x, i: x[:, i], floats(2, 4, 3), places(4, 5)),
    "gather of one": (lambda x, i: x[i], floats(4), places(4)),
    "gather apart": (lambda x, i, j: x[i, 1:, j], floats(4, 3, 2), places(4, 3, 1), places(2, 2)),
    "scatter": (assigned(lambda i: np.s_[:, i]), floats(2, 4), floats(2, 5), places(4, 5)),
    "scatter of one": (assigned(lambda i: i), floats(4, 2), floats(), places(4)),
    "scatter of a slice": (assigned(lambda: np.s_[1:, ::2]), floats(3, 4), floats(2)),
    "sorting": (lambda x: xp.sort(x, axis=0, descending=True), floats(4, 2)),
    "searching": (
        lambda x, y: [xp.searchsorted(x, y, side=side) for side in ("left", "right")],
        np.array([[0, 1, 1, 2, np.nan], [1, 1, 1, 1, 1], [-1, 0, 2, np.nan, np.nan]]),
        np.array([[[1, np.nan, 5]], [[0, 1, np.nan]], [[2, -3, np.nan]]]),
    ),
    "softmax": (lambda x: xp.special.softmax(x, axis=0) * xp.mean(x, axis=1)[0], floats(3, 2)),
    "reverse scans": (op("cumprod", "x", dim=0, exclusive=True, reverse=True), floats(4, 2)),
    "solve for a batch": (xp.linalg.solve, definite(2), floats(3, 2)),
    "solve by factors": (
        lambda x, y: xp.linalg.solve(x + 17 * np.eye(17), y),
        floats(17, 17),
        floats(17),
    ),
    "slogdet by factors": (lambda x: xp.linalg.slogdet(x - 9 * np.eye(17)), floats(17, 17)),
    "solve a vector": (xp.linalg.solve, definite(), floats(3)),
    "cholesky of a batch": (xp.linalg.cholesky, definite(2)),
    "a large cholesky": (
        lambda v: xp.linalg.cholesky(xp.eye(130) + v[:, None] * v / 100)[-1],
        floats(130),
    ),
    "solve a triangle": (xp.linalg.solve_triangular, definite(2), floats(3)),
    "pinv": (xp.linalg.pinv, floats(2, 3, 2)),
    "real fft": (lambda x: xp.fft.irfft(xp.fft.rfft(x, axis=0) ** 2, n=5, axis=0), floats(4, 2)),
    "masked products": (lambda x, y: xp.sqrt(x @ y)[:2, 1:], floats(3, 4), floats(4, 3)),
    "complex arithmetic": (lambda z, w: xp.real(z * w / xp.conj(w)), complexes(2), complexes(2)),
    "scan": (recurrence, floats(2, 2), floats(2), floats(4, 2)),
    "scan in reverse": (lambda *a: recurrence(*a, True), floats(2, 2), floats(2), floats(4, 2)),
    "checkpoint": (gradwire.checkpoint(lambda x, y: (xp.sin(x), x * y)), floats(2), floats(2)),
    "while_loop": (halved, floats(2), np.array([1e-3, 5, 0.1])),
    "while_loop in step": (three_steps, floats(2), floats(2)),
    "while_loop by sequence": (ragged_in_a_branch, floats(5, 2), np.array([2, 0, 1])),
    "cond": (
        lambda p, x, i: gradwire.cond(p, lambda: x[i] ** 2, lambda: xp.sin(xp.sum(x))),
        np.array([True, False, True]),
        floats(4),
        places(4),
    ),
    "digamma_grad": (op("digamma_grad", "x", "out_grad"), floats(2), floats(2)),
    "erfinv_grad": (op("erfinv_grad", "x", "out_grad"), floats(2), floats(2)),
    "erfinv_grad from out": (op("erfinv_grad", "out", "out_grad"), floats(2), floats(2)),
    "custom_vjp": (doubled_rule, floats(2), floats(3)),
}
for _x, _y in [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (3, 2)),
    ((4, 2, 3), (3, 2)),
    ((2, 3), (4, 3, 2)),
]:
    ROWS[f"product of {_x} and {_y}"] = xp.matmul, floats(*_x), floats(*_y)
for _name in ("sum", "mean", "max", "logsumexp"):
    _f = getattr(xp, f"segment_{_name}")
    ROWS[f"segment_{_name} of rows"] = (lambda x, i, f=_f: f(x, i, 3)), floats(5, 2), ids(3, 5)
for _name in ("logsumexp", "cumsum", "cumprod"):
    ROWS[f"{_name} by sequence"] = by_sequence(_name), floats(5, 2)


def leaves(tree):
    return [x for each in tree for x in leaves(each)] if isinstance(tree, tuple | list) else [tree]


def moves(x):
    return x.dtype.kind in "fc"


def of_floats(f, args):
    """f's float results, as a function of its float arguments."""

    def part(*chosen):
        given = iter(chosen)
        return list(
            filter(moves, leaves(f(*(next(given) if moves(x) else x.copy() for x in args))))
        )

    return part, list(filter(moves, args))


def pulled(f):
    def gradient(*args):
        out, pull_back = gradwire.vjp((part := of_floats(f, args))[0], *part[1])
        return pull_back([y * y + 1 for y in out])

    return gradient


def pushed(f):
    def tangent(*args):
        part, primals = of_floats(f, args)
        return gradwire.jvp(part, primals, [x * x + 1 for x in primals])[1]

    return tangent


def looped(f, axes):
    def stacked(*args):
        pairs = list(zip(args, axes, strict=True))
        lanes = [f(*((x if k is None else x[n]).copy() for x, k in pairs)) for n in range(LANES)]
        return [xp.stack(each) for each in zip(*map(leaves, lanes), strict=True)]

    return stacked


def cases(name, orders=2):
    """Each is what vmap gives, what a loop does, and the arguments."""
    f, *args = ROWS.get(name) or EXAMPLES[name]
    results = leaves(f(*(xp.asarray(x[0]) for x in args)))
    modes = [pushed, pushed] if "while" in name else [pulled, pushed]
    modes = modes[:orders] if any(map(moves, results)) and any(map(moves, args)) else []
    choices = {
        (0,) * len(args),
        *(tuple(0 if j == k else None for j in range(len(args))) for k in range(len(args))),
    }
    for axes in sorted(choices, key=str):
        given, inner = [x[0] if k is None else x for x, k in zip(args, axes, strict=True)], f
        outer = gradwire.vmap(f, axes), looped(f, axes)
        yield *outer, given
        for derivative in modes:
            inner, outer = derivative(inner), tuple(map(derivative, outer))
            yield gradwire.vmap(inner, axes), looped(inner, axes), given
            yield *outer, given


def check(remote, name, orders):
    with gradwire.default_device(remote):
        pairs = []
        for *both, args in cases(name, orders):
            pairs += zip(*(leaves(f(*map(xp.asarray, args))) for f in both), strict=True)
        gradwire.compute(pairs)
        for got, expected in pairs:
            np.testing.assert_allclose(got.numpy(), expected.numpy(), 1e-9, 1e-11, strict=True)


@pytest.mark.every_backend
@pytest.mark.parametrize("name", ROWS)
def test_vmap_equals_a_loop(remote, name):
    check(remote, name, orders=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ROWS, *EXAMPLES])
def test_so_do_its_derivatives(remote, name):
    check(remote, name, orders=2)


@pytest.mark.slow
def test_every_primitive_has_a_row(monkeypatch):
    """A row counts for each primitive that the pass meets with a mapped input."""
    met = set()

    def noting(rule):
        return lambda node, batch: met.add(node.op.name) or rule(node, batch)

    monkeypatch.setattr(the_pass, "mapped_results", noting(the_pass.mapped_results))
    monkeypatch.setattr(the_pass, "_RULES", {k: noting(x) for k, x in the_pass._RULES.items()})
    for name in (*ROWS, *EXAMPLES):
        for mapped, _, args in cases(name):
            program = ProgramWriter(map(to_value, leaves(mapped(*map(xp.asarray, args)))))
            inputs = {key: Tensor(x.spec, x.data) for x, key in program.inputs.items()}
            body = msgpack_format.encode({"inputs": inputs, "steps": program.steps})
            read_program(msgpack.unpackb(b"".join(body)))
    wanted = {k for k, x in REGISTRY.items() if isinstance(x, Primitive) and x.kind not in UNMAPPED}
    # The first marks a name outside any body. The second is refused wherever it would be computed.
    assert wanted - met == {"_alias", "_while_transposed"}
