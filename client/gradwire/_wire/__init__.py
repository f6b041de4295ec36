"""The wire formats, shared by the client and the server.

A document is a tree of maps, lists and scalars. On the way out, its maps may also hold `Tensor`s,
`KeptTensor`s and lists of `KeptTensor`s. The server imports only the names that are listed here.
"""

from . import json_format, msgpack_format
from .chunks import CHUNK_BYTES, Buffer, chunks
from .json_format import write_values
from .msgpack_format import MAX_BIN_BYTES, EncodedList
from .tensors import KeptTensor, check_size, count_offsets, describe, read_tensor

__all__ = [
    "CHUNK_BYTES",
    "MAX_BIN_BYTES",
    "Buffer",
    "EncodedList",
    "KeptTensor",
    "check_size",
    "chunks",
    "count_offsets",
    "describe",
    "json_format",
    "msgpack_format",
    "read_tensor",
    "write_values",
]
