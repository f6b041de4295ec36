"""A stable sort of a long line in pieces, between which it can be stopped.

Runs of the line are sorted first. Evenly spaced samples of them then give splitters, which cut
every run at once into buckets of a bounded size. Each bucket is a merge of its parts.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]

# NumPy sorts this many elements in about 0.2 s. The second is for the 8-bit and 16-bit integers,
# for which it has a radix sort.
_PIECE, _RADIX_PIECE = 1 << 20, 1 << 24


def _piece(line: _Array) -> int:
    return _RADIX_PIECE if line.itemsize <= 2 else _PIECE


def is_long(line: _Array) -> bool:
    return len(line) > 4 * _piece(line)


def _cuts(runs: list[_Array], piece: int) -> _Array:
    """Where each bucket starts in each run, and where the last ends. None has over two pieces."""
    spacing = max(piece // len(runs), 1)
    samples = [run[::spacing] for run in runs]
    homes = np.repeat(np.arange(len(runs)), [len(each) for each in samples])
    places = np.concatenate([np.arange(0, len(run), spacing) for run in runs])
    values = np.concatenate(samples)
    chosen = np.argsort(values, kind="stable")[len(runs) :: len(runs)]
    homes, places, values = homes[chosen], places[chosen], values[chosen]
    cuts = []
    for k, run in enumerate(runs):
        # An element that equals a splitter comes before it if it does so in the line.
        before, after = (np.searchsorted(run, values, side) for side in ("left", "right"))
        cuts.append([0, *np.select([k < homes, k > homes], [after, before], places), len(run)])
    return np.array(cuts).T


def argsort_in_pieces(line: _Array, out: _Array, check: Callable[[], None]) -> None:
    piece, runs, orders = _piece(line), [], []
    for start in range(0, len(line), piece):
        check()
        run = line[start : start + piece]
        order = np.argsort(run, kind="stable")
        runs.append(run.take(order))
        orders.append(np.add(order, start, out=order))
    for starts, ends in pairwise(_cuts(runs, piece)):
        check()
        parts = [(k, slice(starts[k], ends[k])) for k in np.flatnonzero(ends > starts)]
        bucket = out[starts.sum() : ends.sum()]
        if parts:
            values = np.concatenate([runs[k][part] for k, part in parts])
            positions = np.concatenate([orders[k][part] for k, part in parts])
            positions.take(np.argsort(values, kind="stable"), out=bucket, mode="clip")
