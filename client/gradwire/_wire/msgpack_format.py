"""msgpack documents. Tensor data is neither copied into the envelope nor out of it."""

import struct
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from .._core.errors import GradwireError, MalformedBodyError, TooLargeError
from .._core.fields import MAX_FIELDS, map_of_pairs, too_many_fields, unique_map
from .._core.tensors import LoD, Tensor
from .chunks import BLOCK, Buffer
from .tensors import KeptDescription, describe, is_listing

MEDIA_TYPE = "application/msgpack"
MAX_BIN_BYTES = (1 << 32) - 1

_BIN_HEADERS = {0xC4: struct.Struct(">xB"), 0xC5: struct.Struct(">xH"), 0xC6: struct.Struct(">xI")}
_BIN8, _BIN32 = struct.Struct(">BB"), struct.Struct(">BI")
_MAPS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_ARRAYS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_WALKED = _MAPS | _ARRAYS | _BIN_HEADERS.keys()
_UNDEFINED, _RECORD = (0, b"\0"), 0x72  # ext types of JavaScript's msgpackr
_MAX_DEPTH = 8
_BUFFER_BYTES = 2048
_COPIED_BYTES = 1 << 16
# A tensor is packed with two empty bins, `pad` and `data`, which are then written over.
_DATA_KEY = msgpack.packb("data")
_EMPTY_TAIL = _BIN8.size + len(_DATA_KEY) + _BIN8.size
_DATA_PREFIX = _BIN8.size + len(_DATA_KEY) + _BIN32.size


def _pack_lod(lod: LoD) -> bytes:
    packer = msgpack.Packer(buf_size=_BUFFER_BYTES)  # type: ignore[call-arg]
    pieces = [packer.pack_array_header(len(lod))]
    for level in lod:
        pieces.append(packer.pack_array_header(len(level)))
        for start in range(0, len(level), BLOCK):
            block = level[start : start + BLOCK]
            pieces.append(packer.pack(block)[len(packer.pack_array_header(len(block))) :])
    return b"".join(pieces)


class _Writer:
    def __init__(self) -> None:
        self.parts: list[Buffer] = []
        self._written = 0
        self._lods: dict[int, bytes] = {}  # by identity, since many results may share one
        self._packer = msgpack.Packer(autoreset=False, buf_size=_BUFFER_BYTES)  # type: ignore[call-arg]

    def flush(self) -> None:
        if packed := self._packer.bytes():
            self.parts.append(packed)
            self._written += len(packed)
            self._packer.reset()

    def write(self, value: Any) -> None:
        if isinstance(value, dict):
            self._packer.pack_map_header(len(value))
            for key, item in value.items():
                self._packer.pack(key)
                self.write(item)
        elif isinstance(value, Tensor):
            if value.data is None:
                self._write_fields(describe(value.spec))
            else:
                self._write_tensor(describe(value.spec), value.data)
        elif isinstance(value, KeptDescription):
            self._write_fields({"id": value.id, **describe(value.spec)})
        elif is_listing(value):
            self._packer.pack_array_header(len(value))
            for item in value:
                self.write(item)
        else:
            self._packer.pack(value)

    def _write_fields(self, fields: dict[str, Any]) -> None:
        # A caller's LoD may be anything, for the server to judge. A valid one is a tuple.
        if type(lod := fields.get("lod")) is not tuple:
            self._packer.pack(fields)
            return
        if id(lod) not in self._lods:
            self._lods[id(lod)] = _pack_lod(lod)
        self._packer.pack_map_header(len(fields))
        for key, item in fields.items():
            self._packer.pack(key)
            if key == "lod":
                self.flush()
                self.parts.append(self._lods[id(lod)])
                self._written += len(self.parts[-1])
            else:
                self._packer.pack(item)

    def _write_tensor(self, fields: dict[str, Any], data: NDArray[Any]) -> None:
        size = data.nbytes
        if size > MAX_BIN_BYTES:
            raise TooLargeError(f"a tensor of {size} bytes is past msgpack's 4 GiB")
        fields["pad"] = fields["data"] = b""
        self._write_fields(fields)
        head = self._packer.bytes()[:-_EMPTY_TAIL]
        self._packer.reset()
        # PyTorch crashes on complex128 that is aligned to only 8 bytes.
        pad = -(self._written + len(head) + _DATA_PREFIX) % max(8, data.itemsize)
        head += _BIN8.pack(0xC4, pad) + bytes(pad) + _DATA_KEY + _BIN32.pack(0xC6, size)
        self.parts += head, data.ravel().view(np.uint8).data
        self._written += len(head) + size


def encode(document: dict[str, Any] | Tensor | KeptDescription) -> list[Buffer]:
    writer = _Writer()
    writer.write(document)
    writer.flush()
    return writer.parts


def _read_extension(code: int, data: bytes) -> None:
    """Read msgpackr's `undefined` as null, and refuse every other ext type."""
    if (code, data) == _UNDEFINED:
        return
    advice = "give msgpackr useRecords: false" if code == _RECORD else "send tensor data as a bin"
    raise MalformedBodyError(f"ext type {code} is not accepted; {advice}")


class EncodedList(NamedTuple):
    """A list that has not been decoded, since its bytes may be enough to know it by."""

    data: memoryview

    def decode(self) -> tuple[Any, ...]:
        return tuple(decode(self.data))


class _Reader:
    """Walks the maps, so that their bins can be views, and leaves everything else to msgpack."""

    def __init__(self, body: memoryview, envelope_limit: int, deferred: str | None) -> None:
        self.body, self._deferred = body, deferred
        self.end = min(len(body), envelope_limit)  # moves on by the length of each bin
        self._fields = 0
        self._restart(0)

    def _restart(self, at: int) -> None:
        self._origin = self._fed = at
        self._unpacker = msgpack.Unpacker(
            self, read_size=_BUFFER_BYTES, max_buffer_size=0, ext_hook=_read_extension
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

    def _listed_map(self, pairs: Any) -> dict[str, Any]:
        self._fields += 1
        if self._fields > MAX_FIELDS:
            raise too_many_fields()
        return map_of_pairs(pairs)

    def values(self, count: int, depth: int) -> list[Any]:
        values = []
        for _ in range(count):
            at = self._origin + self._unpacker.tell()
            if at >= self.end:
                raise msgpack.OutOfData
            marker = self.body[at]
            if marker not in _WALKED:
                values.append(self._unpacker.unpack())
            elif marker in _MAPS:
                values.append(self._map(depth))
            elif marker not in _ARRAYS:
                values.append(self._bin(at))
            else:
                # msgpack allocates whatever length a list claims, so first see that it is there.
                self._unpacker.skip()
                data = self.body[at : self.position]
                defers = depth == 1 and len(values) % 2 and values[-1] == self._deferred
                values.append(EncodedList(data) if defers else self._list(data))
        return values

    def _map(self, depth: int) -> dict[str, Any]:
        if depth == _MAX_DEPTH:
            raise MalformedBodyError(f"maps are nested more than {_MAX_DEPTH} deep")
        size = self._unpacker.read_map_header()
        allowed = min(size, MAX_FIELDS - self._fields)
        self._fields += allowed
        entries = self.values(2 * allowed, depth + 1)
        if allowed < size:
            raise too_many_fields()
        return unique_map(entries[::2], entries[1::2])

    def _bin(self, at: int) -> memoryview:
        header = _BIN_HEADERS[self.body[at]]
        start, (size,) = at + header.size, header.unpack_from(self.body, at)
        self.end = min(len(self.body), self.end + size)
        if start + size > self.end:
            raise msgpack.OutOfData
        if start + size <= self._fed:
            self._unpacker.skip()
        else:
            self._restart(start + size)
        return self.body[start : start + size]

    def _list(self, data: memoryview) -> Any:
        return msgpack.unpackb(
            data,
            use_list=False,
            ext_hook=_read_extension,
            object_pairs_hook=self._listed_map,
        )


def decode(body: memoryview, envelope_limit: int | None = None, deferred: str | None = None) -> Any:
    """The document, with its lists as tuples and the bins in its maps as views of `body`.

    A list in the top-level field that `deferred` names is left as an EncodedList.
    """
    reader = _Reader(body, envelope_limit or len(body), deferred)
    try:
        (document,) = reader.values(1, 0)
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


def load(body: memoryview) -> Any:
    """A server's reply. It needs no limits, and copying a small one is quicker than walking it."""
    return msgpack.unpackb(body, use_list=False) if len(body) <= _COPIED_BYTES else decode(body)
