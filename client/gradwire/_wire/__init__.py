"""The wire formats, shared by the client and the server.

A document is a tree of maps, lists and scalars. On the way out, its maps may also hold `Tensor`s,
`KeptDescription`s and lists of those. The server imports only the names that are listed here.
"""

from .._core.fields import NUMBER_NAMES, as_list, is_null, unboxed
from . import json_format, msgpack_format
from .chunks import Buffer, chunks
from .json_format import write_values
from .msgpack_format import MAX_BIN_BYTES, EncodedList
from .tensors import (
    KeptDescription,
    check_size,
    count_offsets,
    describe,
    plain_reference,
    read_lod,
    read_tensor,
)
