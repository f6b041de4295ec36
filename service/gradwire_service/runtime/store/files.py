"""One tensor as one file that `np.load` opens.

What .npy has no place for follows the data, where NumPy does not look: the line `gradwire`, and
then a JSON map of the format's `version`, the `dtype`, the `lod`, the `maker` and a `checksum`.
NumPy sees bfloat16 as two opaque bytes. A plain .npy file, which ends with its data, is read too.
"""

import json
import os
import stat
import tokenize
import warnings
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
import xxhash
from numpy.lib import format as npy
from numpy.typing import NDArray

from gradwire._core import BFLOAT16, DTYPES, MAX_RANK, CallError, DType, TensorSpec, bytes_of
from gradwire._wire import check_size, read_lod

VERSION = 1
_MARK = b"\ngradwire\n"
_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_MOST_TRAILER_BYTES = 1 << 28
_PIECE_BYTES = 1 << 24

Bytes = NDArray[np.uint8]


class BadFile(Exception):
    """The file holds no whole tensor. The message says why, as the end of a sentence about it."""


class Stamp(NamedTuple):
    """What changes whenever a file is replaced or written to."""

    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)

    @property
    def modified(self) -> str:
        return datetime.fromtimestamp(self.modified_ns / 1e9, UTC).isoformat(
            timespec="microseconds"
        )


def _as_stored(dtype: DType) -> DType:
    return np.dtype("V2") if dtype == BFLOAT16 else dtype


def _checksum(spec: TensorSpec) -> xxhash.xxh3_128:
    """It covers the spec, and is then given the data."""
    return xxhash.xxh3_128(json.dumps([spec.dtype.name, spec.shape, spec.lod]).encode())


def write_tensor(file: BinaryIO, spec: TensorSpec, maker: str, data: Iterable[Bytes]) -> None:
    header = {"descr": _as_stored(spec.dtype).str, "fortran_order": False, "shape": spec.shape}
    npy.write_array_header_1_0(file, header)
    checksum = _checksum(spec)
    for piece in data:
        checksum.update(piece.data)
        file.write(piece.data)
    fields = {"version": VERSION, "dtype": spec.dtype.name, "lod": spec.lod, "maker": maker}
    file.write(_MARK + json.dumps({**fields, "checksum": checksum.hexdigest()}).encode())


class TensorFile:
    """An open file. It goes on giving the same tensor after its name is replaced or removed."""

    def __init__(self, path: Path) -> None:
        """Raises BadFile or OSError."""
        # Without O_NONBLOCK, opening a pipe would wait for a writer.
        self._file = os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")
        self.maker: str | None = None  # a plain file has none
        self._checksum: str | None = None
        try:
            if not stat.S_ISREG((status := os.fstat(self._file.fileno())).st_mode):
                raise BadFile("is not a regular file")
            self.stamp = Stamp.of(status)
            self.spec = self._read_description()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    @property
    def has_changed(self) -> bool:
        """Whether it has been written to, or has lost its name."""
        try:
            status = os.fstat(self._file.fileno())
        except OSError:  # on NFS, once another machine has removed it
            return True
        return not status.st_nlink or Stamp.of(status) != self.stamp

    def _read_description(self) -> TensorSpec:
        try:
            with warnings.catch_warnings(action="ignore"):  # about headers from Python 2
                reader = _HEADER_READERS[npy.read_magic(self._file)]
                shape, self._by_columns, self._stored = reader(self._file)
            check_size(shape, "it")
        except (KeyError, SyntaxError, TypeError, ValueError, tokenize.TokenError):
            raise BadFile("is not a whole .npy file of numbers") from None
        if len(shape) > MAX_RANK or min(shape, default=0) < 0 or self._stored.hasobject:
            raise BadFile("is not a .npy file of numbers, with a rank of at most 32")
        self._start = self._file.tell()
        end = self._start + bytes_of(TensorSpec(self._stored, shape))
        if self.stamp.size < end:
            raise BadFile(f"is incomplete: it has {self.stamp.size} of {end} bytes")
        if self.stamp.size > end:
            self._file.seek(end)
            return self._read_trailer(shape)
        if self._stored.name not in DTYPES:
            raise BadFile(f"has the dtype {self._stored.name}; use one of {', '.join(DTYPES)}")
        return TensorSpec(DTYPES[self._stored.name], shape)

    def _read_trailer(self, shape: tuple[int, ...]) -> TensorSpec:
        if self._file.read(len(_MARK)) != _MARK:
            raise BadFile("is damaged, or has other data after its array")
        try:
            fields = json.loads(self._file.read(_MOST_TRAILER_BYTES))
            if fields["version"] > VERSION:
                raise BadFile(f"has format {fields['version']}, which needs a newer gradwire")
            dtype, lod = DTYPES[fields["dtype"]], read_lod(fields["lod"], shape, "it")
            self.maker, self._checksum = str(fields["maker"]), str(fields["checksum"])
        except (CallError, KeyError, RecursionError, TypeError, ValueError):
            raise BadFile("is damaged: its description cannot be read") from None
        if self._by_columns or self._stored != _as_stored(dtype):
            raise BadFile("is damaged: its two descriptions disagree")
        return TensorSpec(dtype, shape, lod)

    def pieces(self) -> Iterable[Bytes]:
        """The stored bytes, a few at a time. After the last, they are known to be right."""
        buffer = np.empty(min(_PIECE_BYTES, size := bytes_of(self.spec)), np.uint8)
        return self._fill(buffer[: size - start] for start in range(0, size, _PIECE_BYTES))

    def _fill(self, targets: Iterable[Bytes]) -> Iterable[Bytes]:
        checksum, position = _checksum(self.spec), self._start
        for target in targets:
            done = os.preadv(self._file.fileno(), [target.data], position)
            if done < target.size:
                raise BadFile("was cut short while it was being read")
            checksum.update(target.data)
            position += done
            yield target
        if self._checksum is None:  # so only its stamp can show a change
            if Stamp.of(os.fstat(self._file.fileno())) != self.stamp:
                raise BadFile("was being written while it was read")
        elif checksum.hexdigest() != self._checksum:
            raise BadFile("is damaged: its checksum does not match its data")

    def read(self, allocate: Callable[[int], Bytes]) -> NDArray[Any]:
        """The tensor in row-major order, in memory that `allocate` gives."""
        spec, memory = self.spec, allocate(size := bytes_of(self.spec))
        for _ in self._fill(memory[at : at + _PIECE_BYTES] for at in range(0, size, _PIECE_BYTES)):
            pass
        array = memory.view(spec.dtype)
        if not self._stored.isnative:
            array.byteswap(inplace=True)
        if self._by_columns:
            return array.reshape(spec.shape, order="F").copy()
        return array.reshape(spec.shape)
