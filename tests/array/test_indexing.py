"""Indexing, assignment and views behave as NumPy's."""

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp

X = np.arange(60.0).reshape(3, 4, 5)
s = np.s_
INDICES = [
    *(1, -1, (), ..., None, s[1, 2, 3], s[::-1], s[5:], s[..., 4:0:-2], s[None, 1, ..., None]),
    *(s[:, -9:9], s[:, 2:2], s[:, -9::-1], np.int64(2), [2, 0], [], s[:, [[0, 1], [3, 2]]]),
    *(s[[0, 2], :, [1, -1]], s[:, [0, 1], [4, 3]], s[1, :, [0, 2]], s[[[0], [2]], [1, 3]]),
    *(X > 30, X[:, :, 0] > 10, s[:, X[0] > 7], s[..., [True, False, True, False, False]], True),
]


@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_reading_and_assigning(remote, index):
    x = xp.asarray(X, device=remote)
    np.testing.assert_array_equal(x[index], X[index], strict=True)
    for new in (-1, -X[index], np.ones(X[index].shape[-1:], int)):
        expected, changed = X.copy(), x.copy()
        expected[index] = changed[index] = new
        np.testing.assert_array_equal(changed, expected, strict=True)
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize("index", [3, s[0, 0, 0, 0], s[..., ...], 1.5, [0, 3], [True], s[:, -5]])
def test_a_wrong_index_raises_at_once(index):
    with pytest.raises(IndexError):
        xp.asarray(X)[index]


def assigned(x, index):
    x[index] = 1.0
    return x


@pytest.mark.parametrize(
    "f",
    [
        lambda i: assigned(xp.zeros(0), i),
        lambda i: xp.zeros((0, 0))[:, i],
        lambda i: gradwire.vmap(lambda k: assigned(xp.zeros(0), k))(i),
        lambda i: xp.scatter_add(xp.zeros(0), i, 1.0),
        lambda i: xp.segment_sum(i * 1.0, i, 0),
    ],
)
def test_an_empty_axis_takes_no_index_though_the_result_is_empty(f):
    with pytest.raises(IndexError, match="out of bounds"):
        gradwire.jit(f)(np.array([0, 1]))


def test_an_empty_axis_takes_an_empty_index_and_any_in_a_branch_that_is_not_taken():
    none = xp.arange(0)
    assert assigned(xp.zeros(0), none).tolist() == xp.segment_sum(none, none, 0).tolist() == []
    maybe = gradwire.jit(lambda x, i: gradwire.cond(i < 0, lambda: assigned(x + 1, i), lambda: x))
    assert maybe(np.zeros(0), 0).tolist() == []


def test_an_index_that_only_the_server_can_check_names_its_line():
    wrong = xp.asarray(X)[xp.arange(2) * 7]
    line = test_an_index_that_only_the_server_can_check_names_its_line.__code__.co_firstlineno + 1
    with pytest.raises(gradwire.InvalidArgumentError, match=rf"indexing.py, line {line}: .* 7"):
        np.asarray(wrong + 1)


@pytest.mark.parametrize(
    "statements",
    [
        "v = x[1]; v += 1",
        "v = x[1]; x[1, 2] = -1",
        "v = x[:, ::2][1:]; v[0] *= 2",
        "v = x[0]; w = x[:, 1]; w[...] = 0",
        "v = x[2, :, :4].copy(); v[0] = 7",
        "v = x[1, :, :].reshape(-1); v[::6] += 0.5",
        "v = x[:, 1:3].reshape(-1); v[0] = 9",
        "v = x.T; v[0, 1] = 9",
        "v = x[[0, 1]]; v += 1",
        "v = x[0, 0, 0]; x += 1",
        "v = x + 1; x -= x[::-1]",
        "v = x; x /= 2",
        "v = x[0]; x[x > 3] += 1",
        "v = x[:, 0, 0].reshape(3, 1); v[1] = -1",
        "v = x[:, :, 1].reshape(2, 6); v += 1",
        "v = x[::-1, ::-1, ::-1].reshape(-1); v[:7] = 0",
        "v = x.T.T.reshape(-1); v[3] = -1",
        "v = x.T.reshape(5, 2, 2, 3); v[1] = -1",
        "v = x.T.reshape(-1); v[1] = -1",
        "v = x[:, 0, 0].ravel(); v[1] = -1",
        "v = x.T.T.ravel(); v[1] = -1",
        "v = x[0, 0, 1, ...]; v += 1",
        "v = x[0, 0, 1, ...][...]; x -= 1",
        "v = x[0, 0, 1, ...][()]; v += 1",
        "v = x[x[0, 0].argmax() - 3]; v[2] = -1",
        "k = x[0, 0].argmin(); v = x[k, :, k].reshape(2, 2); v[1] = -1",
        "v = lib.broadcast_to(x[0], (2, 4, 5)); x += 1",
        "v = lib.broadcast_to(x[0], (2, 4, 5)).reshape(-1); v[0] = -1",
        "v = lib.broadcast_arrays(x, x[0])[0]; v[0] = -1",
        "v = lib.diag(x[0]); x += 1",
    ],
)
def test_views(statements):
    expected, got = {"x": X.copy()}, {"x": xp.asarray(X)}
    for lib, names in ((np, expected), (xp, got)):
        exec(statements, {"lib": lib}, names)
    for name in expected:
        np.testing.assert_array_equal(got[name], expected[name])


@pytest.mark.parametrize(
    "view", [lambda x: xp.broadcast_to(x, (2, *x.shape))[0], lambda x: xp.diag(x[0])[1:]]
)
def test_a_view_that_numpy_makes_read_only_refuses_a_write(view):
    x = xp.asarray(X)
    with pytest.raises(ValueError, match="read-only"):
        view(x)[0] = -1
    np.testing.assert_array_equal(x, X)


CALLS = [
    *(f"lib.{name}(x)" for name in ("asarray", "real", "conj", "positive", "flip", "sort", "diag")),
    *(f"lib.{name}(x)" for name in ("matrix_transpose", "linalg.diagonal", "round", "tril")),
    *(f"lib.{name}([x])" for name in ("concat", "stack")),
    *(f"lib.{name}(x, {n})" for name in ("tile", "repeat", "roll") for n in (1, 2)),
    *(f"lib.einsum('{each}', x)" for each in ("ij", "ij->ji", "ii->i", "ij->i")),
    *("lib.unstack(x)[0]", "lib.meshgrid(x[0], x[0])[0]", "lib.moveaxis(x, 0, 1)"),
    *("lib.take(x, 0, axis=0)", "lib.linalg.matrix_power(x, 0)", "lib.clip(x, None, None)"),
    *("lib.sum(x, axis=())", "lib.expand_dims(x, axis=0)", "lib.squeeze(x[None], axis=0)"),
    *("x.flatten()", "x.astype(x.dtype)", "x.astype(x.dtype, copy=False)", "x[np.array(0)]"),
]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("call", CALLS)
def test_a_result_is_a_view_where_numpys_is(call, size):
    host = np.ones((size, size))
    x = xp.asarray(host)
    expected, got = (
        eval(call, {"lib": np, "np": np, "x": host}),
        eval(call, {"lib": xp, "np": np, "x": x}),
    )
    if expected.flags.writeable:
        got[...] = expected[...] = 0
        assert x.tolist() == host.tolist()
    else:
        with pytest.raises(ValueError, match="read-only"):
            got[...] = 0


def test_traced_indices_and_masks_can_be_assigned_to():
    def fill(x, k):
        x[k] = k * 2
        x[x < 1] = -1
        return x, x[k]

    x, ys = gradwire.scan(fill, xp.zeros(4), xp.asarray([3, 1]))
    assert (x.tolist(), ys.tolist()) == ([-1, 2, -1, 6], [6, 2])


def test_an_assignment_has_a_gradient():
    def f(x):
        y = x * 1
        y[1:] = x[:1] * 3
        return xp.sum(y)

    assert gradwire.grad(f)(np.ones(3)).tolist() == [7, 0, 0]


@pytest.mark.parametrize("transform", [gradwire.jit, gradwire.grad])
def test_a_traced_mask_suggests_where(transform):
    with pytest.raises(gradwire.TracingError, match="where"):
        transform(lambda x: x[x > 0].sum())(X)
