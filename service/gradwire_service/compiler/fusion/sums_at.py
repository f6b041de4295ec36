"""Sums at indices that a Fused kernel can take as it makes their terms, which are then not stored.

The gradient of a gather is such a sum. The rows are cut into *pieces*, each with a table of its
own, and the tables lie where the terms would. `Fused.sums_at` says what a backend is offered.
"""

from collections.abc import Iterable

from ...ir.kernels import Call, Fused, SumAt, tables_of, with_views
from ...ir.views import View
from ..instructions import Lowered
from ..job import Job
from .dependencies import users_of
from .rows import within_rows

_FEWEST_PIECES, _MOST_PIECES, _ROWS_FOR_A_PIECE = 4, 64, 256
# For each total of each piece, which has to be cleared and merged: at least, and at best.
_FEWEST_TERMS, _AMPLE_TERMS = 2, 8
_WORK_FOR_A_TERM = 2  # in one piece. A kernel with more would miss the threads that it gives up.
_ROOM_FOR_A_TOTAL = 384  # of a piece's other sums, which are in many lanes


def _writes_rows(kernel: Fused, whole: View) -> bool:
    """Whether it writes all of this contiguous view's buffer, and each row only its own part."""
    place = len(kernel.inputs) + [view.buffer for view in kernel.outputs].index(whole.buffer)
    writes = [(s, x.distinct) for s in kernel.stages for x in s.outputs if x.buffer == place]
    rows = whole.packed((kernel.rows, whole.size // kernel.rows))
    in_rows = all(not stage.crosses_rows and within_rows(x, rows) for stage, x in writes)
    return in_rows and not whole.offset and sum(x.size for _, x in writes) == whole.size


def _totals(calls: Iterable[Call]) -> int:
    """With the gaps between the tables."""
    return sum(tables_of(0, 1, call.outputs[0]).strides[0] for call in calls)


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


def _also_reading(kernel: Fused, views: Iterable[View]) -> Fused:
    """With the buffers of these views among its own."""
    known = {view.buffer for view in (*kernel.inputs, *kernel.outputs)}
    more = {x.buffer: x._replace(offset=0) for x in views if x.buffer not in known}.values()

    def moved(view: View) -> View:
        return view._replace(buffer=view.buffer + len(more)) if view.buffer >= 0 else view

    stages = (with_views(stage, moved) for stage in kernel.stages)
    return kernel._replace(stages=tuple(stages), inputs=(*more, *kernel.inputs))


class _Offers:
    def __init__(self, lowered: Lowered) -> None:
        self.kernels = [each.kernel for each in lowered.instructions]
        self._lowered, (self._readers, self._writers) = lowered, users_of(lowered)
        self._lasting = {*lowered.arguments, *(view.buffer for view in lowered.results)}

    def _can_take(self, kernel: Fused, at: int, call: Call, buffer: int) -> bool:
        """Each block of rows must have its own terms, and by its end their indices."""
        if call.name != "add_at":
            return False
        terms, indices, _ = call.inputs
        is_whole = terms.buffer == buffer and terms.nbytes == self._lowered.sizes[buffer]
        if not is_whole or terms.shape[0] > 1 or indices.size % kernel.rows:
            return False
        writers = self._writers[indices.buffer]
        are_ready = max(writers, default=-1) < at
        are_made = writers == [at] and indices.buffer != buffer and _writes_rows(kernel, indices)
        return (are_ready or are_made) and _writes_rows(kernel, terms)

    def _sums_of(self, kernel: Fused, at: int, buffer: int) -> dict[int, Call]:
        """All that read an output, by their places among the kernels, if it can take them."""
        found = {}
        for k in self._readers[buffer]:
            call = self.kernels[k]
            if not (isinstance(call, Call) and self._can_take(kernel, at, call, buffer)):
                return {}
            found[k] = call
        fewest = _FEWEST_PIECES * _FEWEST_TERMS * _totals(found.values())
        are_many = all(call.inputs[0].size >= fewest for call in found.values())
        is_own = self._writers[buffer] == [at] and buffer not in self._lasting
        return found if are_many and is_own else {}

    def offer(self, kernel: Fused, at: int) -> None:
        found = [*filter(None, (self._sums_of(kernel, at, x.buffer) for x in kernel.outputs))]
        if not (found and (pieces := _pieces(kernel, [[*each.values()] for each in found]))):
            return
        needed = (view for each in found for call in each.values() for view in call.inputs)
        kernel, sums = _also_reading(kernel, needed), []
        places = {view.buffer: k for k, view in enumerate((*kernel.inputs, *kernel.outputs))}
        for calls in found:
            start = 0
            for k, call in calls.items():
                terms, indices, fault = (x._replace(buffer=places[x.buffer]) for x in call.inputs)
                tables = tables_of(terms.buffer, pieces, *call.outputs)._replace(offset=start)
                indices = indices.packed((kernel.rows, indices.size // kernel.rows))
                sums.append(SumAt(tables, indices, fault.buffer, call.options))
                self.kernels[k] = call._replace(options=(*call.options, ("tables", tables)))
                start += pieces * tables.strides[0] * tables.dtype.itemsize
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
