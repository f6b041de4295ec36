"""Tensors from files and standard input."""

import argparse
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .._core.errors import CallError, InvalidArgumentError, MalformedBodyError, brief
from .._core.fields import nearest
from .._core.tensors import LoDTensor
from .._wire import json_format, msgpack_format
from .._wire.tensors import FIELDS, read_tensor
from . import tables

_FORMATS = "npy", "npz", "json", "msgpack", "csv", "tsv"
# A file, or standard input, with a colon and then the part of it to read.
_WITH_PART = re.compile(r"(.*?\.[A-Za-z]\w{1,6}|-?):([^/\\].*)")
_UNNAMED = ""  # the key of a file's tensor, if that has no name


def _format_of(content: bytes) -> str:
    """For a pipe, or a file whose name does not say."""
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return "npy"
    if content.startswith(b"PK\3\4"):
        return "npz"
    if re.match(rb"[\x81-\x8f][\xa1-\xbf]", content):  # a map, and then its first key
        return "msgpack"
    return "json" if re.match(rb"(\xef\xbb\xbf|\xff\xfe)?\s*[\[{]", content) else "csv"


@contextmanager
def _numpy_errors(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidArgumentError(f"{what}: {error}") from None


def _archive(file: Any) -> Mapping[str, Any]:
    """A .npz file, of which only the arrays that are used get inflated."""
    with _numpy_errors("not a .npz file"):
        archive = np.lib.npyio.NpzFile(file)
    assert archive.zip
    if not all(name.endswith(".npy") for name in archive.zip.namelist()):
        raise InvalidArgumentError("a ZIP archive that is not .npz; save a spreadsheet as CSV")
    return archive


def _array(file: Path | io.BytesIO) -> Any:
    with _numpy_errors("not a .npy file of numbers"):
        if isinstance(file, Path):
            return np.lib.format.open_memmap(file, "r")
        return np.lib.format.read_array(file)


def _json(content: bytes) -> Any:
    try:
        return json_format.decode(content)
    except MalformedBodyError:
        # An op's several results are printed one to a line, with no names.
        lines = content.strip().splitlines()
        if len(lines) < 2 or not all(line.startswith(b'{"dtype"') for line in lines):
            raise
        return {str(number): json_format.decode(line) for number, line in enumerate(lines, 1)}


def _by_name(document: Any) -> Mapping[str, Any]:
    """A document is one tensor, or a reply or request that names its tensors."""
    if not isinstance(document, dict) or not document or document.keys() & FIELDS:
        return {_UNNAMED: document}
    if isinstance(reason := document.get("detail", document.get("error")), str):
        raise InvalidArgumentError(f"this is a reply that reports an error: {reason!r}")
    outputs = document.get("outputs", document)
    if not isinstance(outputs, dict):
        raise InvalidArgumentError("expected the map of outputs that /v1/run gives")
    return outputs


def _tensor(value: Any, field: str) -> Any:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, dict) and "id" in value:
        raise InvalidArgumentError(f"the tensor stayed on the server; fetch {brief(value['id'])}")
    tensor = read_tensor(value, field)
    if tensor.data is None:
        return tensor.spec
    if tensor.spec.lod:
        return LoDTensor(tensor.data, tensor.spec.lod)
    return tensor.data if isinstance(value, dict) else tensor.data.tolist()


def _choose(names: Sequence[str], part: str | None, field: str, path: str) -> str:
    if not names:
        raise InvalidArgumentError("there is no tensor in it")
    if part is None:
        if field in names or len(names) == 1:
            return field if field in names else names[0]
        detail = f"it holds {brief(names)}; choose one for {field}, as in {path}:{names[0]}"
        raise InvalidArgumentError(detail)
    if names == [_UNNAMED]:
        raise InvalidArgumentError(f"its one tensor has no name; leave out :{part}")
    if part not in names:
        raise InvalidArgumentError(f"it has no {brief(part)}. {nearest(part, names)}")
    return part


@dataclass
class _File:
    path: str  # "-" is standard input

    @cached_property
    def content(self) -> bytes:
        return sys.stdin.buffer.read() if self.path == "-" else Path(self.path).read_bytes()

    @cached_property
    def format(self) -> str:
        suffix = Path(self.path).suffix[1:].lower()
        return suffix if suffix in _FORMATS else _format_of(self.content)

    @property
    def is_table(self) -> bool:
        return self.format in ("csv", "tsv")

    @cached_property
    def tensors(self) -> Mapping[str, Any]:
        if self.format == "json":
            return _by_name(_json(self.content))
        if self.format == "msgpack":
            return _by_name(msgpack_format.decode(memoryview(self.content)))
        on_disk = self.path != "-" and Path(self.path).is_file()
        file = Path(self.path) if on_disk else io.BytesIO(self.content)
        return _archive(file) if self.format == "npz" else {_UNNAMED: _array(file)}


class Inputs:
    """Reads arguments such as `x.npy`, `data.npz:x`, `table.csv:a,b` and `-`, each file once."""

    def __init__(self, table_options: tables.Options) -> None:
        self._table_options = table_options
        self._files: dict[str, _File] = {}

    @contextmanager
    def _open(self, argument: str) -> Iterator[tuple[_File, str | None]]:
        """The file, and the part of it that is asked for. An error within names the file."""
        match = None if Path(argument).exists() else _WITH_PART.fullmatch(argument)
        path, part = (match[1] or "-", match[2]) if match else (argument, None)
        try:
            yield self._files.setdefault(path, _File(path)), part
        except CallError as error:
            raise type(error)(f"{'standard input' if path == '-' else path}: {error}") from None

    def names(self, argument: str) -> list[str]:
        """Those of the tensors in an archive or a reply, unless the argument chooses one."""
        with self._open(argument) as (file, part):
            return [] if part or file.is_table else list(file.tensors)

    def load(self, argument: str, field: str) -> Any:
        """An array, a TensorSpec if the file has no data, or a list if it names no dtype."""
        with self._open(argument) as (file, part):
            if file.is_table:
                table = tables.read(file.content, file.format, part, self._table_options)
                return table if table.dtype == bool else table.tolist()
            name = _choose(list(file.tensors), part, field, file.path)
            with _numpy_errors(f"{brief(name)} is not an array of numbers"):
                value = file.tensors[name]
            return _tensor(value, field)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--csv-decimal", choices=[".", ","], metavar="MARK", help="the tables' decimal mark: . or ,"
    )
    parser.add_argument(
        "--csv-skip", type=_count, metavar="N", help="lines to skip at the top of each table"
    )
    parser.add_argument(
        "--csv-labels", type=_count, metavar="N", help="columns to skip on the left of each table"
    )


def from_options(options: argparse.Namespace) -> Inputs:
    return Inputs(tables.Options(options.csv_decimal, options.csv_skip, options.csv_labels))


def hide_dashes(arguments: Sequence[str]) -> list[str]:
    """argparse would take values such as -1,-2 and -:x for flags.

    The first is joined to its flag with "=". The second becomes :x, which means the same.
    """
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1].startswith("--") and re.match(r"-(\d|\.|[iI]nf)", argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument[1:] if argument.startswith("-:") else argument)
    return joined
