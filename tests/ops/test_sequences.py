"""Segment ops, and `by_sequence`, against the plain op on each segment in turn."""

import itertools

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gradwire
import gradwire.array_api as xp
from gradwire import LoDTensor

pytestmark = pytest.mark.every_backend

OFFSETS = [0, 2, 2, 3, 9]
LOD = [[0, 1, 4], OFFSETS]
REDUCTIONS = "logsumexp", "sum", "mean"
CASES = [
    *((name, {}) for name in (*REDUCTIONS, "softmax", "cumsum", "cumprod")),
    ("cumsum", {"reverse": True}),
    ("cumprod", {"exclusive": True}),
    ("cumprod", {"exclusive": True, "reverse": True}),
]


@pytest.mark.parametrize(("name", "attributes"), CASES, ids=str)
def test_by_sequence_is_the_op_on_each_sequence(remote, rng, name, attributes):
    x, along = rng.normal(size=(2, 9, 3))
    x[4, 0] = 0
    forward, backward, reduces = (
        getattr(remote, name),
        getattr(remote, f"{name}_grad"),
        name in REDUCTIONS,
    )
    own = {"x": LoDTensor(x, LOD), "by_sequence": True, **attributes}
    out = forward(**own)
    assert [list(each) for each in out.lod] == LOD[: 1 if reduces else 2]
    g = rng.normal(size=out.shape)
    x_grad, tangent = backward(**own, out_grad=g), remote.jvp(name, **own, x_tangent=along)
    for k, ends in enumerate(itertools.pairwise(OFFSETS)):
        rows = slice(*ends)
        part, plain = k if reduces else rows, {"x": x[rows], "axis": 0, **attributes}
        assert_allclose(np.asarray(out)[part], forward(**plain), 1e-13)
        if len(x[rows]):
            assert_allclose(
                np.asarray(x_grad)[rows], backward(**plain, out_grad=g[part]), 1e-12, 1e-15
            )
            right = remote.jvp(name, **plain, x_tangent=along[rows])
            assert_allclose(np.asarray(tangent)[part], right, 1e-12, 1e-15)


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "cumsum", "cumprod"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_long_sequences_and_narrow_floats(remote, rng, name, dtype):
    offsets = [0, 1, 40_000, 40_003, 100_000]
    x = rng.uniform(0.999, 1.001, offsets[-1]).astype(dtype)
    f = getattr(remote, name)
    right = [np.ravel(f(each, axis=0)) for each in np.split(x.astype(float), offsets[1:-1])]
    with np.errstate(over="ignore"):
        right = np.concatenate(right).astype(dtype)
    found = np.asarray(f(LoDTensor(x, [offsets]), by_sequence=True))
    np.testing.assert_array_max_ulp(found, right, 1)


def test_by_sequence_in_a_program_follows_each_calls_lod(remote):
    both = gradwire.value_and_grad(lambda x: xp.sum(remote.logsumexp(x * 2, by_sequence=True)))
    for offsets, gradient in (([0, 1, 3], [2, 1, 1]), ([0, 2, 3], [1, 1, 2])):
        value, found = both(LoDTensor(np.zeros(3), [offsets]))
        assert (float(value), np.asarray(found).tolist()) == (pytest.approx(np.log(2)), gradient)


def test_the_shape_of_a_reduction_by_sequence(http):
    x = {"dtype": "float32", "shape": [9, -1], "lod": LOD}
    reply = http.post("/v1/ops/logsumexp/shape", json={"x": x, "by_sequence": True})
    assert reply.json()["out"] == {"dtype": "float32", "shape": [4, -1], "lod": LOD[:1]}


@pytest.mark.parametrize(
    ("x", "attributes", "words"),
    [(np.ones(3), {}, "LoD"), (LoDTensor(np.ones((3, 2)), [[0, 3]]), {"axis": 1}, "axis")],
)
def test_by_sequence_needs_a_lod_and_axis_0(remote, x, attributes, words):
    with pytest.raises(gradwire.GradwireError, match=words):
        remote.logsumexp(x, by_sequence=True, **attributes)


SEGMENTS = {
    xp.segment_sum: (np.sum, 0),
    xp.segment_mean: (np.mean, nan),
    xp.segment_max: (np.max, -inf),
    xp.segment_logsumexp: (special.logsumexp, -inf),
}
every_segment_op = pytest.mark.parametrize("f", SEGMENTS, ids=lambda f: f.__name__)


@every_segment_op
def test_segments_in_any_order(remote, rng, f):
    (x, along), ids = rng.normal(size=(2, 50, 2)), rng.choice([0, 1, 3], 50)
    reference, empty = SEGMENTS[f]

    def right(x):
        return np.array([reference(x[ids == k], axis=0) for k in (0, 1, 3)])

    def ours(x):
        return f(x, ids, 4)[[0, 1, 3]]

    on_server, weights = xp.asarray(x, device=remote), rng.normal(size=(3, 2))
    assert_allclose(ours(on_server), right(x), 1e-13)
    assert_array_equal(f(on_server, ids, 4)[2], empty)
    slope = (right(x + 1e-6 * along) - right(x - 1e-6 * along)) / 2e-6
    assert_allclose(gradwire.jvp(ours, [on_server], [along])[1], slope, 1e-6)
    (gradient,) = gradwire.vjp(ours, on_server)[1](weights)
    assert np.vdot(np.asarray(gradient), along) == pytest.approx(np.vdot(weights, slope))


@every_segment_op
def test_segments_give_the_same_bits_each_time(remote, rng, f):
    x, ids = rng.normal(size=200_000) * 30, rng.integers(0, 7, 200_000)
    first, *others = (np.asarray(f(xp.asarray(x, device=remote), ids, 7)) for _ in range(3))
    assert_allclose(first, [SEGMENTS[f][0](x[ids == k]) for k in range(7)], 1e-11)
    assert all(each.tobytes() == first.tobytes() for each in others)


@every_segment_op
def test_an_id_out_of_range_is_an_index_error(remote, f):
    with pytest.raises(IndexError, match="2") as raised:
        f(xp.ones(2, device=remote), [0, 2], 2).tolist()
    assert isinstance(raised.value, gradwire.GradwireError)


def test_infinities_and_large_integers_in_segments(remote):
    x, ids = xp.asarray([-inf, -inf, inf, 1, nan, 2, 0, -40], device=remote), np.arange(8) // 2
    assert_allclose(xp.segment_logsumexp(x, ids, 4), [-inf, inf, nan, np.exp(-40)], 1e-15)
    big = xp.asarray([2**62 + 1, 2**60 + 2, -(2**62) - 1], device=remote)
    assert xp.segment_sum(big, [0, 0, 1], 2).tolist() == [2**62 + 2**60 + 3, -(2**62) - 1]
    assert xp.segment_max(big, [0, 0, 1], 2).tolist() == [2**62 + 1, -(2**62) - 1]


def test_scatter_add(remote):
    def f(x, updates):
        return xp.scatter_add(x, [2, 0, -1], updates, axis=1)

    out, pull_back = gradwire.vjp(f, xp.ones((1, 3), device=remote), np.array([[1.0, 2, 4]]))
    assert out.tolist() == [[3, 1, 6]]
    assert [each.tolist() for each in pull_back(np.array([[5.0, 6, 7]]))] == [
        [[5, 6, 7]],
        [[7, 5, 7]],
    ]


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize(
    ("shape", "size", "index"),
    [
        ((1, 300_003, 1), 100, "int8"),  # a small table, so the terms go in pieces
        ((1, 70_001, 1), 60_000, "uint16"),
        ((3, 50_000, 3), 7, "int64"),
        ((9_000, 13, 1), 5, "uint64"),
        ((2, 5, 17_003), 3, "int32"),
    ],
)
def test_indexing_in_every_layout(remote, rng, shape, size, index, order):
    ids = rng.integers(0 if index[0] == "u" else -size, size, shape[1]).astype(index)
    ids = np.sort(ids) if order == "sorted" else ids
    terms, places = rng.integers(-9, 9, shape).astype("float32"), (slice(None), ids.astype(int))
    sums, table = np.zeros((2, shape[0], size, shape[2]), "float32")
    np.add.at(sums, places, terms)
    table = xp.asarray(table, device=remote)
    found = xp.scatter_add(table, ids, terms, axis=1)
    assert_array_equal(np.asarray(found), sums)
    assert_array_equal(np.asarray(xp.take(found, ids, axis=1)), sums[places])
    ids[len(ids) // 2] = size
    ids = xp.asarray(ids, device=remote) * 1  # so that only the server knows them
    for wrong in xp.scatter_add(table, ids, terms, axis=1), xp.take(found, ids, axis=1):
        with pytest.raises(IndexError, match=f"contains {size},"):
            np.asarray(wrong)


def test_a_rare_term_among_many_scattered_ones_counts(remote, rng):
    x, ids = rng.normal(size=300_000), rng.integers(0, 50, 300_000)
    x[[1234, 250_000]] = nan, 9
    peaks = np.full(50, -inf)
    with np.errstate(invalid="ignore"):
        np.maximum.at(peaks, ids, x)
    kept, sums = xp.asarray(x, device=remote), np.log(np.bincount(ids, np.exp(x)))
    assert_array_equal(np.asarray(xp.segment_max(kept, ids, 50)), peaks)
    assert_allclose(np.asarray(xp.segment_logsumexp(kept, ids, 50)), sums, 1e-13)
    ids[200_001] = 50
    with pytest.raises(IndexError, match="a segment id is 50;"):
        xp.segment_max(kept, ids, 50).tolist()
