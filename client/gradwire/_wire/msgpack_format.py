"""msgpack documents. Tensor data is neither copied into the envelope nor out of it."""

import struct
from typing import Any

import msgpack
import numpy as np

from .._errors import GradwireError, MalformedBodyError, TooLargeError
from .._tensors import Tensor
from . import Buffer
from .fields import MAX_FIELDS, too_many_fields, unique_map
from .tensors import describe

MEDIA_TYPE = "application/msgpack"
MAX_BIN_BYTES = (1 << 32) - 1

_BIN_HEADERS = {0xC4: struct.Struct(">xB"), 0xC5: struct.Struct(">xH"), 0xC6: struct.Struct(">xI")}
_BIN32 = struct.Struct(">BI")
_MAPS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_ARRAYS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_MAX_DEPTH = 8
_PAD_KEY, _DATA_KEY = msgpack.packb("pad"), msgpack.packb("data")
_DATA_PREFIX = len(_PAD_KEY) + 2 + len(_DATA_KEY) + 5  # with the headers of a bin8 and a bin32


class _Writer:
    def __init__(self) -> None:
        self.parts: list[Buffer] = []
        self._written = 0
        self._packer = msgpack.Packer()

    def _put(self, *pieces: Buffer) -> None:
        self.parts.extend(pieces)
        self._written += sum(map(len, pieces))

    def write(self, value: Any) -> None:
        pack, map_header = self._packer.pack, self._packer.pack_map_header
        if isinstance(value, dict):
            self._put(map_header(len(value)))
            for key, item in value.items():
                self._put(pack(key))
                self.write(item)
        elif not isinstance(value, Tensor):
            self._put(pack(value))
        elif value.data is None:
            self._put(pack(describe(value.spec)))
        elif value.data.nbytes > MAX_BIN_BYTES:
            raise TooLargeError(f"a tensor of {value.data.nbytes} bytes is past msgpack's 4 GiB")
        else:
            fields = describe(value.spec)
            self._put(
                map_header(len(fields) + 2), *(pack(x) for pair in fields.items() for x in pair)
            )
            # PyTorch crashes on complex128 that is aligned to only 8 bytes.
            pad = pack(bytes(-(self._written + _DATA_PREFIX) % max(8, value.data.itemsize)))
            self._put(_PAD_KEY, pad, _DATA_KEY, _BIN32.pack(0xC6, value.data.nbytes))
            self._put(value.data.reshape(-1).view(np.uint8).data)


def encode(document: dict[str, Any] | Tensor) -> list[Buffer]:
    writer = _Writer()
    writer.write(document)
    return writer.parts


def _refuse_extension(code: int, data: bytes) -> None:
    raise MalformedBodyError(f"ext type {code} is not accepted; send tensor data as a bin")


class _Reader:
    """Walks the maps, so that their bins can be views, and leaves everything else to msgpack."""

    def __init__(self, body: memoryview, envelope_limit: int) -> None:
        self.body = body
        self.end = min(len(body), envelope_limit)  # moves on by the length of each bin
        self._fields = 0
        self._restart(0)

    def _restart(self, at: int) -> None:
        self._origin = self._fed = at
        self._unpacker = msgpack.Unpacker(
            self, read_size=2048, max_buffer_size=0, ext_hook=_refuse_extension
        )

    @property
    def position(self) -> int:
        return self._origin + self._unpacker.tell()

    def close(self) -> int:
        """Give the position, and break the cycle with the unpacker that would keep `body` alive."""
        position = self.position
        del self._unpacker
        return position

    def read(self, size: int) -> bytes:
        start, self._fed = self._fed, min(self._fed + size, self.end)
        return bytes(self.body[start : self._fed])

    def _map(self, pairs: Any) -> dict[str, Any]:
        self._count()
        return unique_map(pairs)

    def _count(self) -> None:
        self._fields += 1
        if self._fields > MAX_FIELDS:
            raise too_many_fields()

    def value(self, depth: int = 0) -> Any:
        at = self.position
        if at >= self.end:
            raise msgpack.OutOfData
        marker = self.body[at]
        if marker in _MAPS:
            if depth == _MAX_DEPTH:
                raise MalformedBodyError(f"maps are nested more than {_MAX_DEPTH} deep")
            size = self._unpacker.read_map_header()
            pairs = []
            for _ in range(size):
                self._count()
                pairs.append((self._key(), self.value(depth + 1)))
            return unique_map(pairs)
        if marker in _BIN_HEADERS:
            start = at + _BIN_HEADERS[marker].size
            (size,) = _BIN_HEADERS[marker].unpack_from(self.body, at)
            self.end = min(len(self.body), self.end + size)
            if start + size > self.end:
                raise msgpack.OutOfData
            self._restart(start + size)
            return self.body[start : start + size]
        if marker in _ARRAYS:
            # msgpack allocates whatever length a list claims, so first see that it is all there.
            self._unpacker.skip()
            return msgpack.unpackb(
                self.body[at : self.position],
                use_list=False,
                ext_hook=_refuse_extension,
                object_pairs_hook=self._map,
            )
        return self._unpacker.unpack()

    def _key(self) -> str:
        key = self.value(_MAX_DEPTH)
        if not isinstance(key, str):
            raise MalformedBodyError("the keys of a map must be strings")
        return key


def decode(body: memoryview, envelope_limit: int | None = None) -> Any:
    """The document, with its lists as tuples and the bins in its maps as views of `body`."""
    reader = _Reader(body, envelope_limit or len(body))
    try:
        document = reader.value()
    except GradwireError:
        raise
    except (msgpack.OutOfData, struct.error):
        if reader.end < len(body):
            raise TooLargeError(
                f"the body has more than {envelope_limit} bytes outside bins "
                "(GRADWIRE_MAX_ENVELOPE_BYTES); send tensor data as binary, in a bin"
            ) from None
        raise MalformedBodyError("the msgpack body ends in the middle of a value") from None
    except UnicodeDecodeError:
        raise MalformedBodyError("a msgpack string is not UTF-8; binary data needs a bin") from None
    except (ValueError, OverflowError) as error:
        reason = str(error) or type(error).__name__
        raise MalformedBodyError(f"the body is not valid msgpack: {reason}") from None
    finally:
        position = reader.close()
    if position < len(body):
        advice = "; for JSON, set Content-Type: application/json" if body[0] == ord("{") else ""
        raise MalformedBodyError(f"the body goes on after its first msgpack value{advice}")
    return document
