"""What a tensor is counted as, in memory and on the disk."""

from gradwire._core import TensorSpec, bytes_of
from gradwire._wire import count_offsets

OFFSET_BYTES = 40  # a Python integer, and its place in a tuple
_ENTRY_BYTES = 1024
_BLOCK_BYTES = 4096
_DESCRIPTION_BYTES, _WRITTEN_OFFSET_BYTES = 1024, 17  # the most, in a file


def entry_bytes(spec: TensorSpec) -> int:
    """The memory that the store needs to know of a tensor, wherever its data is."""
    return _ENTRY_BYTES + OFFSET_BYTES * count_offsets(spec) if spec.lod else _ENTRY_BYTES


def in_blocks(size: int) -> int:
    return size + -size % _BLOCK_BYTES


def disk_bytes(spec: TensorSpec) -> int:
    lod = _WRITTEN_OFFSET_BYTES * count_offsets(spec) if spec.lod else 0
    return in_blocks(bytes_of(spec) + _DESCRIPTION_BYTES + lod)
