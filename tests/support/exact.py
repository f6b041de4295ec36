"""Exact values from mpmath, each with the error that docs/ops.md allows it.

A reference gives, for each element, (value, ULPs allowed, the number whose ULP is meant).
"""

import functools
import itertools
import math

import ml_dtypes
import mpmath as mp
import numpy as np

mp.mp.prec = 200


def is_double(dtype):
    return ml_dtypes.finfo(dtype).bits == 64


def _each(function, array):
    return np.fromiter(map(function, array.flat), object).reshape(array.shape)


def numbers(array):
    return _each(mp.mpmathify, np.array(array.tolist(), object).reshape(array.shape))


def ulps(got, value, scale, dtype):
    """The error of `got`. Infinity counts as the power of two after the largest finite number."""
    if mp.isnan(value) or mp.isnan(got):
        return 0 if mp.isnan(value) and mp.isnan(got) else math.inf
    info = ml_dtypes.finfo(dtype)
    top = mp.ldexp(1, int(info.maxexp))
    if np.dtype(dtype).kind != "c":
        got, value = (max(-top, min(top, mp.mpf(each))) for each in (got, value))
    binade = mp.frexp(min(abs(scale), top))[1] - 1 if scale else -math.inf
    return float(abs(got - value) / mp.ldexp(1, max(binade, int(info.minexp)) - int(info.nmant)))


def assert_accurate(got, expected):
    assert got.shape == expected.shape
    for index, (result, (value, allowed, scale)) in enumerate(
        zip(got.ravel().tolist(), expected.ravel(), strict=True)
    ):
        error = ulps(result, value, scale, got.dtype)
        assert error <= allowed, f"[{index}]: {result} for {value}, {error} ULP of {allowed}"


def assert_within_one_ulp(got, right):
    info = ml_dtypes.finfo(got.dtype)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(right))
    top, known = 2.0 ** int(info.maxexp), ~np.isnan(right)
    got, right = (np.clip(each[known].astype(np.float64), -top, top) for each in (got, right))
    binade = np.frexp(np.maximum(abs(right), float(info.smallest_normal)))[1] - 1
    assert np.max(abs(got - right) / 2.0 ** (binade - int(info.nmant))) <= 1
    np.testing.assert_array_equal(np.signbit(got), np.signbit(right))


def pointwise(function, ulps, scale=None, single=1):
    """The reference of an elementwise op: within `ulps` in float64, `single` in float32, else 1."""

    def reference(**arguments):
        allowed = {8: ulps, 4: single}.get(arguments["x"].dtype.itemsize, 1)

        def one(*operands):
            value = function(*operands)
            return value, allowed, scale(value, *operands) if scale else value

        arrays = np.broadcast_arrays(*map(numbers, arguments.values()))
        return np.fromiter(map(one, *(a.flat for a in arrays)), object).reshape(arrays[0].shape)

    return reference


def elementwise(function):
    def reference(x):
        double = is_double(x.dtype)
        return _each(lambda each: function(each, double), numbers(x))

    return reference


def _psi(x):
    if x > 0:
        return mp.digamma(x)
    return mp.nan if mp.isint(x) else mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x)


def _trigamma(x):
    if x > 0:
        return mp.polygamma(1, x) if x < 2**80 else 1 / x + 1 / (2 * x * x)
    return mp.inf if mp.isint(x) else (mp.pi / mp.sinpi(x)) ** 2 - _trigamma(1 - x)


@elementwise
def digamma(x, double):
    value = _psi(x)
    if double and x < 0:
        return value, 8, max(abs(value), abs(_psi(1 - x)), 1)
    return value, 4 if double else 1, value


@elementwise
def digamma_grad(x, double):
    value = _trigamma(x)
    return value, 8 if double else 1, value


_erfinv = functools.cache(mp.erfinv)


def _slope(out):
    return mp.sqrt(mp.pi) / 2 * mp.exp(out**2)


@elementwise
def erfinv(x, double):
    return _erfinv(x), 4 if double else 1, _erfinv(x)


@elementwise
def erfinv_grad(x, double):
    out = _erfinv(x)
    return _slope(out), 4 + 16 * out**2 if double else 1, _slope(out)


@elementwise
def erfinv_grad_from_out(out, double):
    return _slope(out), 4 if double else 1, _slope(out)


def polygamma(x, n):
    def scale(value, x):
        return value if x > 0 else mp.factorial(n) / abs(x - mp.nint(x)) ** (n + 1)

    return pointwise(lambda x: mp.polygamma(n, x), 4 + 2 * n, scale)(x=x)


def summing(accumulate, ulps):
    def reference(x, axis):
        allowed = ulps if is_double(x.dtype) else 1
        values, scales = (accumulate(numbers(each), axis) for each in (x, abs(x)))
        triples = zip(values.flat, [allowed] * values.size, scales.flat, strict=True)
        return np.fromiter(triples, object).reshape(values.shape)

    return reference


def _by_line(function, x, axes, keeps_axes):
    """Apply `function` to the lines of x that run along `axes`."""
    axes = [axis % x.ndim for axis in axes]
    ends = range(x.ndim - len(axes), x.ndim)
    moved = np.moveaxis(numbers(x), axes, ends)
    lines = moved.reshape(-1, math.prod(moved.shape[ends[0] :]))
    results = np.fromiter(itertools.chain(*map(function, lines)), object)
    if keeps_axes:
        return np.moveaxis(results.reshape(moved.shape), ends, axes)
    return results.reshape(moved.shape[: ends[0]])


_exp = functools.cache(mp.exp)


def _reduced_axes(x, axis):
    return range(x.ndim) if axis is None else np.atleast_1d(axis)


def logsumexp(x, axis=None):
    def line(values):
        *others, peak = sorted(values, key=float)
        out = peak + mp.log1p(mp.fsum(_exp(each - peak) for each in others))
        return [(out, 4, out if peak == 0 else max(abs(out), abs(peak), 1))]

    return _by_line(line, x, _reduced_axes(x, axis), keeps_axes=False)


def logsumexp_grad(x, axis=None):
    def line(values):
        peak = max(values, key=float)
        terms = [_exp(each - peak) for each in values]
        total = mp.fsum(terms)
        allowed = (8 + peak - each if mp.isfinite(each) else 0 for each in values)
        return [(t / total, a, t / total) for t, a in zip(terms, allowed, strict=True)]

    return _by_line(line, x, _reduced_axes(x, axis), keeps_axes=True)


def _scan(function, x, dim, reverse, ulps_per_element):
    def line(values):
        allowed = ulps_per_element * len(values) if is_double(x.dtype) else 1
        allowed *= 3 if x.dtype.kind == "c" else 1
        order = slice(None, None, -1 if reverse else 1)
        return [(value, allowed, scale) for value, scale in function(list(values[order]))][order]

    return _by_line(line, x.ravel() if dim is None else x, [dim or 0], keeps_axes=True)


def _products(values):
    return list(itertools.accumulate(values, mp.fmul, initial=mp.mpf(1)))


def cumprod(x, dim=None, exclusive=False, reverse=False):
    def line(values):
        products = _products(values)
        return [(each, each) for each in (products[:-1] if exclusive else products[1:])]

    return _scan(line, x, dim, reverse, 1)


def cumprod_grad(x, dim=None, exclusive=False, reverse=False):
    def sums(values):
        tails, tail = [], mp.mpf(0 if exclusive else 1)
        for value in reversed(values):
            tails.append(tail)
            tail = 1 + value * tail
        return [a * b for a, b in zip(_products(values), reversed(tails), strict=False)]

    def line(values):
        return zip(map(mp.conj, sums(values)), sums([abs(each) for each in values]), strict=True)

    return _scan(line, x, dim, reverse, 2).reshape(x.shape)


def _exactly(array):
    return _each(lambda value: (value, 0, value), numbers(array))


def diag(x, offset=0, padding_value=0):
    if x.ndim == 2:
        return _exactly(np.diagonal(x, offset))
    on_diagonal = np.diag(np.ones(x.size, bool), offset)
    return _exactly(np.where(on_diagonal, np.diag(x, offset), x.dtype.type(padding_value)))


def diag_grad(x, offset=0, padding_value=0):
    return _exactly(np.eye(*x.shape, offset) if x.ndim == 2 else np.ones(x.shape))
