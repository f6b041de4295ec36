"""What the backends' routines for Call kernels share."""

from gradwire._core import InvalidArgumentError

from ..lowering.kernels import Call

_OUTSIDE = "indices contains {index}, which is outside an axis of size {size}"


def outside_axis(index: int, size: int, kernel: Call) -> InvalidArgumentError:
    options, bits = dict(kernel.options), 8 * kernel.inputs[1].dtype.itemsize
    if options.get("signed") and index >> (bits - 1):  # the kernel read it as unsigned
        index -= 1 << bits
    detail, label = options.get("refusal", _OUTSIDE).format(index=index, size=size), kernel.label
    return InvalidArgumentError(f"{label}: {detail}" if label else detail, label or "indices")
