"""What the backends' routines for Call kernels share."""

from gradwire._core import InvalidArgumentError


def outside_axis(index: int, size: int, label: str) -> InvalidArgumentError:
    detail = f"indices contains {index}, which is outside an axis of size {size}"
    return InvalidArgumentError(f"{label}: {detail}" if label else detail, label or "indices")
