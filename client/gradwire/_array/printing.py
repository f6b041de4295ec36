"""An array's text. It is NumPy's, and only the elements that it shows are fetched."""

import numpy as np

from .._core import size_of
from .evaluation import read
from .operands import concatenate
from .values import Value, record


def _corners(x: Value, edge: int) -> Value:
    """The ends of each long axis, and one element between them for NumPy to leave out."""
    longest_first = sorted(enumerate(x.spec.shape), key=lambda each: -each[1])
    for axis, size in longest_first:
        if size > 2 * edge + 1:
            head = record("slice", x, axes=[axis], starts=[0], ends=[edge])
            tail = record("slice", x, axes=[axis], starts=[size - edge - 1], ends=[size])
            x = concatenate([head, tail], axis)
    return x


def to_text(x: Value, separator: str = " ", prefix: str = "") -> str:
    """What `np.array2string` gives, under the print options that are in force."""
    options = np.get_printoptions()
    threshold = options["threshold"]
    if x.data is None and size_of(x.spec) > threshold:
        x, threshold = _corners(x, options["edgeitems"]), 0
    data = read(x) if x.data is None else x.data
    return np.array2string(data, separator=separator, prefix=prefix, threshold=threshold)
