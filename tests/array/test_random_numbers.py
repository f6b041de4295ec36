"""gradwire.random: the generator's known answers, each distribution, and bits that never vary."""

import itertools
import pickle
import re
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gradwire
import gradwire.array_api as xp
from gradwire import random
from support.servers import serve, serve_fusing

KEY, N = random.key(2024), 40_000
UNLIKELY = 1e-4  # a p-value. The draws are fixed, so a test passes always or never.
# From Random123's kat_vectors for threefry2x32 with 20 rounds: the counter, the key, the result.
KNOWN_ANSWERS = [
    (0, 0, 0x6B200159_99BA4EFE),
    (2**64 - 1, 2**64 - 1, 0x1CB996FC_BB002BE7),
    (0x243F6A88_85A308D3, 0x13198A2E_03707344, 0xC4923A9C_483DF7A0),
]


def threefry(remote, key, counters):
    return remote.call("threefry", key=np.uint64(key), counter=np.array(counters, np.uint64))


def fits(draws, chances):
    counts = np.bincount(np.asarray(draws, np.int64).ravel(), minlength=len(chances))
    return stats.chisquare(counts, np.multiply(chances, counts.sum())).pvalue > UNLIKELY


@pytest.mark.every_backend
@pytest.mark.gpu_sample
def test_the_known_answers(remote):
    counters, keys, expected = np.array(KNOWN_ANSWERS * 7, np.uint64).T
    assert_array_equal(remote.call("threefry", key=keys, counter=counters), expected, strict=True)


def test_a_caller_over_http_draws_the_same(http):
    def post(op, **fields):
        return http.post(f"/v1/ops/{op}/forward", json={"key": 2024, **fields}).json()["out"][
            "data"
        ]

    assert post("random_uniform", shape=[3]) == random.uniform(KEY, 3).tolist()
    assert post("random_normal", shape=[3]) == random.normal(KEY, 3).tolist()
    assert post("random_integer", shape=[9], last=5) == random.randint(KEY, 9, 0, 6).tolist()
    assert post("threefry", counter=[0, 1]) == random.split(KEY).tolist()


@pytest.mark.parametrize(
    ("op", "fields", "field"),
    [
        ("random_normal", {"key": [1, 2]}, "key"),
        ("random_normal", {"key": -1}, "key"),
        ("random_normal", {"key": 1, "shape": [2, -1]}, "shape"),
        ("random_uniform", {"key": 1, "dtype": "int32"}, "dtype"),
        ("random_integer", {"key": 1, "last": [1, 2], "shape": [3]}, "last"),
        ("threefry", {"key": {"dtype": "float64", "data": 1}, "counter": 0}, "key"),
    ],
)
def test_a_wrong_call_over_http_is_refused(http, op, fields, field):
    reply = http.post(f"/v1/ops/{op}/forward", json=fields)
    assert (reply.status_code, reply.json()["field"]) == (422, field)


def test_floats_are_the_documented_functions_of_the_bits(remote):
    fractions = (threefry(remote, 2024, range(600)) >> 12).reshape(20, 30) / 2**52
    assert_array_equal(random.uniform(KEY, (20, 30)), fractions)
    assert_allclose(random.normal(KEY, (20, 30)), special.ndtri(fractions + 2.0**-53), 2e-15)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_and_normal_follow_scipys(dtype):
    flat, bell = (np.asarray(f(KEY, N, dtype)) for f in (random.uniform, random.normal))
    shifted = np.asarray(random.uniform(KEY, (N, 2), dtype, np.array([-3, 10]), 12.0))
    assert flat.dtype == bell.dtype == shifted.dtype == dtype
    cases = [(flat, stats.uniform), (bell, stats.norm)]
    cases += [(shifted[:, 0], stats.uniform(-3, 15)), (shifted[:, 1], stats.uniform(10, 2))]
    for draws, distribution in cases:
        assert stats.kstest(draws, distribution.cdf).pvalue > UNLIKELY
        assert stats.pearsonr(draws[1:], draws[:-1]).pvalue > UNLIKELY


@pytest.mark.slow
def test_float32_normals_have_tails_beyond_what_24_bits_reach():
    """The quantile of 2^-25 is 5.42."""
    n, edges = 2**28, np.array([3, 4, 5, 5.43])

    @gradwire.jit
    def beyond(key):
        sizes = abs(random.normal(key, (n // 1024, 1024), xp.float32))
        return [xp.sum((sizes > float(edge)).astype(xp.float64)) for edge in edges]

    for count, chance in zip(beyond(KEY), 2 * stats.norm.sf(edges), strict=True):
        assert stats.binomtest(int(count), n, chance).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("seed", [164032848, 147171763])  # the extremes of the first 2^29 seeds
def test_a_narrow_normal_is_the_wide_one_rounded_even_far_out(seed, dtype):
    wide, narrow = (random.normal(random.key(seed), (), each) for each in ("float64", dtype))
    assert abs(float(wide)) > 5.8
    assert float(narrow) == float(wide.astype(dtype))


def test_a_complex_normal_has_independent_parts():
    z = np.asarray(random.normal(KEY, N, xp.complex64))
    assert z.dtype == np.complex64
    assert stats.kstest(abs(z) ** 2, stats.expon.cdf).pvalue > UNLIKELY
    assert stats.kstest(np.angle(z), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", [xp.bfloat16, xp.float16, xp.float32, xp.float64], ids=str)
def test_uniform_never_gives_maxval(dtype):
    info = ml_dtypes.finfo(dtype)
    eps, top = float(info.eps), float(info.max)
    assert np.asarray(random.uniform(KEY, N, dtype), float).max() < 1
    lows, highs = np.array([1, -top, 3, 3]), np.array([1 + 2 * eps, top, 3, 2])
    close, far, *empty = np.asarray(random.uniform(KEY, (500, 4), dtype, lows, highs), float).T
    assert set(close) == {1, 1 + eps}
    assert stats.kstest(far / top, stats.uniform(-1, 2).cdf).pvalue > UNLIKELY
    assert np.unique(empty).tolist() == [3]


@pytest.mark.parametrize("high", [5.0, 2 + 2.0**-51, 2.0])
def test_the_gradient_reaches_both_bounds(high):
    found = gradwire.grad(lambda ends: random.uniform(KEY, 50, None, *ends).sum())((2.0, high))
    total = float(random.uniform(KEY, 50).sum())
    assert_allclose([float(each) for each in found], [50 - total, total])


def test_bernoulli_follows_its_chances():
    chances = np.array([0, 0.001, 0.3, 1])
    counts = np.asarray(random.bernoulli(KEY, chances, (N, 4))).sum(0)
    assert (counts[0], counts[3]) == (0, N)
    assert all(stats.binomtest(counts[k], N, chances[k]).pvalue > UNLIKELY for k in (1, 2))
    assert (random.bernoulli(KEY).shape, random.bernoulli(KEY, chances).dtype) == ((), xp.bool)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "bins"),
    [
        (1, 7, "int64", 6),
        (-128, 128, "int8", 256),
        (0, 3 * 2**30, "uint32", 3),  # a remainder of 32 bits would favour the first third
        (-(2**63), 2**62, "int64", 3),  # and so would one of 64
        (0, 2**64, "uint64", 4),
    ],
)
def test_randint_has_no_bias(low, high, dtype, bins):
    draws = np.asarray(random.randint(KEY, N, low, high, dtype))
    assert draws.dtype == dtype
    offsets = draws.astype(object) - low
    assert fits(offsets * bins // (high - low), [1 / bins] * bins)
    assert fits(offsets % bins, [1 / bins] * bins)  # where scaling 64 bits would show its bias


@pytest.mark.every_backend
def test_randint_scales_a_fraction_of_128_bits(remote):
    counts = [1, 2, 1000, 2**32 + 1, 2**63 + 12345, 2**64 - 1] * 50
    first, second = (
        threefry(remote, 2024, [k % 2**64 for k in ks]).tolist()
        for ks in (range(300), range(-1, -301, -1))
    )
    expected = [(a << 64 | b) * n >> 128 for a, b, n in zip(first, second, counts, strict=True)]
    assert random.randint(KEY, 300, 0, np.array(counts, np.uint64), xp.uint64).tolist() == expected


def test_randint_takes_arrays_and_traced_numbers_as_bounds():
    lows, highs = np.array([0, -5, 7, 7, -999, 126, -300]), np.array([2, -2, 7, 3, -126, 999, -200])
    draws = np.asarray(random.randint(KEY, (200, 7), lows, highs, xp.int8))
    seen = [{0, 1}, {-5, -4, -3}, {7}, {7}, {-128, -127}, {126, 127}, {-128}]
    assert [set(column) for column in draws.T.tolist()] == seen
    mixed = random.randint(KEY, 99, np.array([-2], np.int8), np.array([0], np.uint64))
    assert set(mixed.tolist()) == {-2, -1}
    for low, high, dtype in [(-3, 1000, xp.int32), (0, 256, xp.uint8)]:
        traced = gradwire.jit(random.randint, static_argnames=("shape", "dtype"))
        assert_array_equal(
            traced(KEY, 99, low, high, dtype), random.randint(KEY, 99, low, high, dtype)
        )


def test_categorical_follows_the_softmax():
    logits = np.array([[0, 1, -np.inf, 2], [1000, 1000, -np.inf, 999]], np.float32)
    draws = np.asarray(random.categorical(KEY, logits, shape=(N, 2)))
    assert 2 not in draws
    for column, chances in zip(draws.T, special.softmax(logits.astype(float), 1), strict=True):
        assert fits(np.minimum(column, 2), chances[[0, 1, 3]])
    assert_array_equal(random.categorical(KEY, logits.T, axis=0, shape=(N, 2)), draws)
    assert random.categorical(KEY, logits).shape == (2,)


def test_categorical_without_replacement():
    chances = np.array([0.5, 0.3, 0.2])
    first, second = np.asarray(random.categorical(KEY, np.log(chances)[None], -1, (2, N), False))
    pairs, counts = (
        list(itertools.permutations(range(3), 2)),
        Counter(zip(first, second, strict=True)),
    )
    expected = [N * chances[a] * chances[b] / (1 - chances[a]) for a, b in pairs]
    assert stats.chisquare([counts[each] for each in pairs], expected).pvalue > UNLIKELY


def test_every_permutation_is_as_likely():
    rows = random.permutation(KEY, np.tile(np.arange(4), (N, 1)), axis=1, independent=True)
    counts = Counter(map(tuple, rows.tolist()))
    assert set(counts) == set(itertools.permutations(range(4)))
    assert stats.chisquare(list(counts.values())).pvalue > UNLIKELY


def test_a_permutation_moves_whole_slices_and_has_a_gradient():
    order, x = np.asarray(random.permutation(KEY, 50)), np.arange(100.0).reshape(2, 50)
    assert sorted(order) == list(range(50)) != order.tolist()
    assert_array_equal(random.permutation(KEY, x, axis=-1), x[:, order])
    found = gradwire.grad(lambda v: xp.sum(random.permutation(KEY, v) * x[0]))(x[1])
    assert_array_equal(found, np.argsort(order))


def test_new_keys_all_differ_and_give_unrelated_draws():
    def step(_, k):
        keys = random.key(k), random.fold_in(KEY, k), random.split(KEY, 2000)[k]
        return None, (xp.stack(keys), xp.stack([random.normal(each) for each in keys]))

    keys, draws = map(np.asarray, gradwire.scan(step, None, xp.arange(2000))[1])
    assert len(np.unique(keys)) == 6000
    assert stats.kstest(draws.ravel(), stats.norm.cdf).pvalue > UNLIKELY
    assert abs(np.corrcoef([*draws[1:].T, *draws[:-1].T]) - np.eye(6)).max() < 0.1
    assert keys[7, :2].tolist() == [int(random.key(7)), int(random.fold_in(KEY, 7))]
    assert random.split(KEY, (2, 3)).shape == (2, 3)
    assert int(random.key(-1)) == int(random.key(np.int8(-1))) == int(random.key(2**64 - 1))


def test_a_key_is_an_ordinary_array(remote):
    def step(key, _=None):
        key, subkey = random.split(key)
        return key, random.normal(subkey, 3)

    key, expected = KEY, []
    for _ in range(4):
        key, draw = step(key)
        expected.append(np.asarray(draw))
    assert_array_equal(gradwire.scan(step, KEY, length=4)[1], expected)
    assert_array_equal(gradwire.jit(step)(KEY)[1], expected[0])
    looped = gradwire.while_loop(lambda c: c[0] < 4, lambda c: (c[0] + 1, step(c[1])[0]), (0, KEY))
    remote.save("key", key)
    for copy in (looped[1], remote.load("key"), pickle.loads(pickle.dumps(key)), key.numpy()):
        assert_array_equal(random.uniform(copy, 3), random.uniform(key, 3))
    remote.remove("key")


@pytest.mark.slow
def test_in_float64_the_draws_are_those_of_jax():
    import jax

    def draws(random):
        keys, logits = random.split(random.key(2**40 + 7), 4), np.arange(6.0).reshape(2, 3)
        return [
            random.uniform(keys[0], (9, 5), minval=-1, maxval=3),
            random.normal(keys[1], (99,)),
            random.bernoulli(keys[2], 0.3, (99,)),
            random.categorical(keys[3], logits, shape=(99, 2)),
        ]

    with jax.enable_x64():
        for ours, theirs in zip(draws(random), draws(jax.random), strict=True):
            assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), 0, 1e-13)


@pytest.mark.parametrize("dtype", ["bool", "complex64", "uint8"])
@pytest.mark.parametrize("independent", [False, True])
def test_any_dtype_can_be_shuffled(dtype, independent):
    x = (np.arange(20) % 2).astype(dtype)
    found = random.permutation(KEY, x, independent=independent)
    assert_array_equal(found, x[random.permutation(KEY, 20).numpy()], strict=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda key, n: random.split(random.fold_in(key, n), 3),
        lambda key, n: random.uniform(key, (2, 3), maxval=n),
        lambda _, n: random.normal(random.key(n), 3),
        lambda key, n: random.randint(key, 5, 0, n),
        lambda key, n: random.categorical(key, xp.arange(4) / n, shape=5),
        lambda key, _: random.permutation(key, np.arange(6.0)),
    ],
)
def test_under_vmap_each_key_draws_what_it_would_alone(f):
    keys, numbers = random.split(KEY, 3), xp.asarray([2, 9, 50])
    expected = [np.asarray(f(*pair)) for pair in zip(keys, numbers, strict=True)]
    assert_array_equal(gradwire.vmap(f)(keys, numbers), expected)


def test_empty_draws():
    draws = random.normal(KEY, (0, 3)), random.randint(KEY, (0, 3), 0, 5), random.split(KEY, (0, 3))
    assert [np.asarray(each).shape for each in draws] == [(0, 3)] * 3
    assert random.permutation(KEY, 0).tolist() == []


@pytest.mark.parametrize(
    "f",
    [
        lambda key, x: x + 0.1 * random.normal(key, x.shape),
        lambda key, x: xp.where(random.bernoulli(key, 0.9, x.shape), x / 0.9, 0),
        lambda key, x: x * random.uniform(key, x.shape, minval=-x, maxval=x),
        lambda key, x: x * random.randint(key, x.shape, 1, 7),
    ],
)
def test_a_draw_inside_an_expression_is_one_kernel(f):
    text = gradwire.explain(f)(KEY, gradwire.TensorSpec("float64", (1000, 1000)))
    assert len(re.findall(r"^ *\d+\. ", text, re.M)) == 1, text


def every_draw(client):
    def draws(key):
        shape, keys = (301, 499), random.split(key, 7)
        return [
            random.uniform(keys[0], shape, xp.float32, -2, 3),
            random.normal(keys[1], shape) * 2,
            random.normal(keys[2], shape, xp.float32).T + 1,
            random.bernoulli(keys[3], 0.3, shape),
            random.randint(keys[4], shape, -5, 2**62),
            random.categorical(keys[5], xp.arange(5.0), shape=999),
            random.permutation(random.fold_in(keys[6], 1), 999),
        ]

    with gradwire.default_device(client):
        return [np.asarray(each).tobytes() for each in gradwire.jit(draws)(KEY)]


@pytest.mark.slow
@pytest.mark.every_backend
def test_the_bits_depend_on_neither_device_threads_nor_fusion(backend, remote):
    unfused = serve_fusing(backend, "never")
    for other in (unfused, serve("--device=cpu", "--threads=1")):
        with other as server, gradwire.Client(server.url) as client:
            assert every_draw(client) == every_draw(remote)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: random.normal(0), "random.key"),
        (lambda: random.split(np.zeros(2, np.uint32)), "random.key"),
        (lambda: random.uniform(random.split(KEY)), "vmap"),
        (lambda: random.key(1.5), "integer"),
        (lambda: random.key(2**64), "64 bits"),
        (lambda: random.fold_in(KEY, np.arange(2)), "vmap"),
        (lambda: random.split(KEY, -1), "0 or more"),
        (lambda: random.normal(KEY, 3, xp.int32), "float32"),
        (lambda: random.uniform(KEY, minval=np.zeros(3)), "give a `shape`"),
        (lambda: random.uniform(KEY, minval=2), "in order"),
        (lambda: random.uniform(KEY, (), xp.float16, 0, 1e5), "finite float16"),
        (lambda: random.uniform(KEY, (), xp.float16, 0.99999, 1), "wider dtype"),
        (lambda: random.bernoulli(KEY, 1.5), "from 0 to 1"),
        (lambda: random.bernoulli(KEY, np.ones(3), 2), "give a `shape`"),
        (lambda: random.randint(KEY, (), 3, 3), "minval < maxval"),
        (lambda: random.randint(KEY, (), 0, 300, xp.uint8), "<= 256"),
        (lambda: random.randint(KEY, (), 0, 2.5), "integer"),
        (lambda: random.categorical(KEY, np.ones((2, 3)), shape=(5,)), "give a `shape`"),
        (lambda: random.categorical(KEY, np.ones(3), shape=4, replace=False), "need 4"),
        (lambda: random.categorical(KEY, np.ones(0)), "0 categories"),
        (lambda: random.categorical(KEY, 1.0), "axis"),
        (lambda: random.permutation(KEY, 2.5), "give an integer"),
        (lambda: gradwire.jit(random.permutation)(KEY, 5), "static_argnames"),
        (lambda: gradwire.jit(random.normal)(KEY, (2, 3)), "static_argnames"),
    ],
)
def test_an_error_says_what_to_change(call, advice):
    with pytest.raises(gradwire.GradwireError, match=re.escape(advice)):
        call()
