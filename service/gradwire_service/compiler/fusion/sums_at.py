"""Sums at indices that a Fused kernel can take as it makes their terms, which are then not stored.

The gradient of a gather is such a sum. The rows are cut into *pieces*, each with a table of its
own, and the tables lie where the terms would. `Fused.sums_at` says what a backend is offered.
"""

from collections import defaultdict
from collections.abc import Iterable

from ...ir.kernels import Call, Fused, SumAt
from ...ir.views import FAULT, View
from ..instructions import Lowered
from ..job import Job

_FEWEST_PIECES, _MOST_PIECES = 4, 64
_ROWS_FOR_A_PIECE = 1024  # which is a whole block of a backend's, at least
# For each total of each piece, which has to be cleared and merged: at least, and at best.
_FEWEST_TERMS, _AMPLE_TERMS = 2, 8
_WORK_FOR_A_TERM = 2  # in one piece. A kernel with more would miss the threads that it gives up.
_ROOM_FOR_A_TOTAL = 384  # of a piece's other sums, which are in many lanes


def _writes_rows(kernel: Fused, place: int, terms: View) -> bool:
    """Whether one stage writes this output, with a row of the terms for each of its own."""
    writes = ((s, view) for s in kernel.stages for view in s.outputs if view.buffer == place)
    (stage, view), *others = writes
    rows = view.distinct
    is_whole = (rows.offset, rows.dtype, rows.size) == (terms.offset, terms.dtype, terms.size)
    in_order = rows.is_contiguous and terms.shape[:2] == (1, kernel.rows) and not terms.offset
    return is_whole and in_order and not others and not stage.crosses_rows


def _totals(calls: Iterable[Call]) -> int:
    return sum(call.outputs[0].size for call in calls)


def _pieces(kernel: Fused, by_output: list[list[Call]]) -> int:
    """Or 0, if the sums are better left apart."""
    calls = [call for each in by_output for call in each]
    terms = sum(call.inputs[0].size for call in calls)
    others = sum(s.outputs[0].distinct.size for s in kernel.stages if s.crosses_rows)
    most = min(
        max(terms // (_AMPLE_TERMS * _totals(calls)), _FEWEST_PIECES),
        *(each[0].inputs[0].nbytes // (8 * _totals(each)) for each in by_output),
        kernel.totals_room // (_ROOM_FOR_A_TOTAL * others) if others else _MOST_PIECES,
        kernel.rows // _ROWS_FOR_A_PIECE,
        _MOST_PIECES,
    )
    pieces = 1 << max(most.bit_length() - 1, 0)
    is_worth = pieces >= _FEWEST_PIECES and kernel.work <= _WORK_FOR_A_TERM * pieces * terms
    return pieces if is_worth else 0


class _Offers:
    def __init__(self, lowered: Lowered) -> None:
        self.kernels = [each.kernel for each in lowered.instructions]
        self._results = {view.buffer for view in lowered.results}
        self._readers: dict[int, list[int]] = defaultdict(list)
        self._last_writers: dict[int, int] = {}
        for at, kernel in enumerate(self.kernels):
            for view in kernel.inputs:
                self._readers[view.buffer].append(at)
            self._last_writers |= {view.buffer: at for view in kernel.outputs}

    def _sums_of(self, kernel: Fused, at: int, place: int) -> dict[int, Call]:
        """All that read an output, by their places among the kernels, if it can take them."""
        out, read = kernel.outputs[place - len(kernel.inputs)], {v.buffer for v in kernel.inputs}
        found = {}
        for k in self._readers[out.buffer]:
            if not (isinstance(call := self.kernels[k], Call) and call.name == "add_at"):
                return {}
            terms, indices, _ = call.inputs
            are_known = {indices.buffer, FAULT} <= read
            are_final = max(self._last_writers.get(v.buffer, 0) for v in (terms, indices)) == at
            if not (are_known and are_final and _writes_rows(kernel, place, terms)):
                return {}
            found[k] = call
        are_many = 0 < _FEWEST_PIECES * _FEWEST_TERMS * _totals(found.values()) <= out.size
        return found if are_many and out.buffer not in self._results else {}

    def offer(self, kernel: Fused, at: int) -> None:
        places = range(len(kernel.inputs), len(kernel.inputs) + len(kernel.outputs))
        found = {place: calls for place in places if (calls := self._sums_of(kernel, at, place))}
        if not (found and (pieces := _pieces(kernel, [[*c.values()] for c in found.values()]))):
            return
        inputs, sums = {view.buffer: k for k, view in enumerate(kernel.inputs)}, []
        for place, calls in found.items():
            start = 0
            for k, call in calls.items():
                indices, (out,) = call.inputs[1], call.outputs
                tables = View.of(place, out.dtype, (pieces, *out.shape[1:]))._replace(offset=start)
                indices = indices._replace(buffer=inputs[indices.buffer])
                sums.append(SumAt(tables, indices, inputs[FAULT], call.options))
                self.kernels[k] = call._replace(
                    options=(*call.options, ("tables", (start, pieces)))
                )
                start += tables.nbytes
        self.kernels[at] = kernel._replace(sums_at=tuple(sums))


def offer_sums_at(lowered: Lowered, job: Job) -> Lowered:
    lowered = lowered.with_bodies(lambda body: offer_sums_at(body, job))
    offers = _Offers(lowered)
    for at, kernel in enumerate(offers.kernels):
        job.progress()
        if isinstance(kernel, Fused):
            offers.offer(kernel, at)
    pairs = zip(lowered.instructions, offers.kernels, strict=True)
    return lowered._replace(instructions=[each._replace(kernel=kernel) for each, kernel in pairs])
