"""logsumexp and its gradient. The terms are the usual ones, and their sum is a packed pair."""

import math
from dataclasses import dataclass, replace

from gradwire._core import FLOAT32, DType

from ..chain_rule import masked
from ..elementary import power_of_two
from ..elements import Words, decode, encode
from ..exponentials import Exponentials
from ..polynomials import Precision
from ..reductions import Reduction, Spreading, Total, logsumexp_grad_of, logsumexp_of
from ..symbolic import Value, at_least, constant, fma, rarely, where
from .pairs import Pair, log

_SHIFT = 78  # so that 2^48 terms do not overflow
_CUTOFF = -141


def _merge(a: Total, b: Total) -> Total:
    return a[0] + b[0], (Pair.unpack(a[1]) + Pair.unpack(b[1])).normalised().pack(), a[2]


@dataclass(frozen=True)
class _PairedExponentials(Exponentials):
    """A sum is all in its first word."""

    def add(self, high: Value, low: Value, term: Value) -> tuple[Value, Value]:
        return (Pair.unpack(high) + term).normalised().pack(), low

    def lower(self, high: Value, low: Value, power: Value) -> tuple[Value, Value]:
        return Pair.unpack(high).scaled(power_of_two(at_least(power, -127))).pack(), low


def _terms(dtype: DType) -> Exponentials:
    return _PairedExponentials(dtype, FLOAT32, _SHIFT, _CUTOFF)


def logsumexp(dtype: DType, out: DType) -> Reduction:
    terms = _terms(dtype)

    def finish(wide_peak: Value, total: Total) -> Words:
        peak, found = wide_peak.astype(FLOAT32), Pair.unpack(total[1])
        own, others = terms.direct(peak, peak), at_least(total[0] - 1, 0).astype(FLOAT32)
        counted = fma(found.rounded(), 2.0**-_SHIFT, others)
        rest = rarely(terms.counts_ties(peak), counted, (found - own).rounded() / own)
        logarithm = where(rest >= 0, log(Precision.SINGLE, Pair.of(rest) + 1).high, rest)
        return encode(out, (peak + logarithm,))

    return replace(logsumexp_of(terms, out), finish=finish, merge=_merge)


def logsumexp_grad(dtype: DType, out: DType) -> Reduction:
    terms = _terms(dtype)

    def weigh(peak: Value, total: Total, out_grad: Words) -> Words:
        """out_grad / total may underflow, so a power of two is kept apart unless it is large."""
        (grad,), lift = decode(out, out_grad), 2.0**48
        is_large, found = abs(grad) > 1, Pair.unpack(total[1]).rounded()
        grad = where(peak.astype(FLOAT32) > -math.inf, grad, grad * 0)
        weight = where(is_large, grad / found, grad * lift / (found * 2.0**-_SHIFT))
        rest = where(is_large, constant(1, FLOAT32), 2.0**-_SHIFT / lift)
        return Pair(weight, masked(rest, out_grad=decode(out, out_grad)[0])).pack(), constant(0)

    def share(term: Words, factors: Words) -> Words:
        both = Pair.unpack(factors[0])
        return encode(out, (masked(term[0] * both.high * both.low, both.low),))

    return replace(logsumexp_grad_of(terms, out), finish=Spreading(weigh, share), merge=_merge)
