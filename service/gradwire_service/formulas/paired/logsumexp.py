"""logsumexp and its gradient. The terms are the usual ones, and their sum is a packed pair."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradwire._core import FLOAT32, DType

from ..elementary import power_of_two
from ..elements import Words, encode
from ..exponentials import Exponentials, is_moderate
from ..polynomials import Precision
from ..reductions import Reduction, Total, logsumexp_grad_of, logsumexp_of
from ..summation import pairwise
from ..symbolic import Value, at_least, fma, rarely, where
from .pairs import Pair, log


def _merge(a: Total, b: Total) -> Total:
    return a[0] + b[0], (Pair.unpack(a[1]) + Pair.unpack(b[1])).normalised().pack(), a[2]


@dataclass(frozen=True)
class _PairedExponentials(Exponentials):
    """A sum is all in its first word."""

    def add(self, high: Value, low: Value, terms: Sequence[Value]) -> tuple[Value, Value]:
        return (Pair.unpack(high) + pairwise(terms)).normalised().pack(), low

    def rounded(self, high: Value, low: Value) -> Value:
        return Pair.unpack(high).rounded()

    def lower(self, high: Value, low: Value, power: Value) -> tuple[Value, Value]:
        return Pair.unpack(high).scaled(power_of_two(at_least(power, -127))).pack(), low


def logsumexp(dtype: DType, out: DType) -> Reduction:
    terms = _PairedExponentials(dtype, FLOAT32)

    def finish(wide_peak: Value, total: Total) -> Words:
        peak, found = wide_peak.astype(FLOAT32), Pair.unpack(total[1])
        moderate = where(is_moderate(peak), peak, 0)
        own = terms.direct(moderate, moderate)
        counted = fma(total[0].astype(FLOAT32) - 1, own, found.rounded())
        rest = rarely(terms.counts_ties(peak), counted, (found - own).rounded()) / own
        logarithm = where(rest >= 0, log(Precision.SINGLE, Pair.of(rest) + 1).high, rest)
        return encode(out, (peak + logarithm,))

    return replace(logsumexp_of(terms, out), finish=finish, merge=_merge)


def logsumexp_grad(dtype: DType, out: DType) -> Reduction:
    return replace(logsumexp_grad_of(_PairedExponentials(dtype, FLOAT32), out), merge=_merge)
