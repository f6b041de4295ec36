"""Results, written to files or standard output."""

import argparse
import csv
import sys
import zipfile
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .._calls.arguments import lod_of
from .._core.dtypes import BFLOAT16
from .._core.errors import InvalidArgumentError
from .._core.tensors import Tensor, TensorSpec
from .._wire import json_format

FORMATS = "json", "npy", "npz", "csv", "tsv"
_DELIMITERS = {"csv": ",", "tsv": "\t"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, help="default: JSON on standard output")
    parser.add_argument("--output-format", choices=FORMATS, help="default: by its name")


def _format_of(path: Path | None) -> str:
    format = path.suffix[1:].lower() if path else "json"
    if format not in FORMATS:
        raise InvalidArgumentError(
            f"{path} must end in one of .{', .'.join(FORMATS)}, unless --output-format is given"
        )
    return format


def from_options(options: argparse.Namespace) -> tuple[Path | None, str]:
    """The file to write, or None for standard output, and its format."""
    path = None if options.output == Path("-") else options.output
    return path, options.output_format or _format_of(path)


def _check(name: str, array: NDArray[Any], format: str) -> None:
    if format in ("npy", "npz") and array.dtype == BFLOAT16:
        raise InvalidArgumentError(f".{format} has no bfloat16; write the result to a .json file")
    if format in _DELIMITERS and (array.ndim > 2 or array.dtype.kind == "c"):
        raise InvalidArgumentError(
            f"{name} is {array.dtype} of shape {array.shape}, but a table holds real numbers on "
            "at most two axes; write it to a .npy or a .json file"
        )
    if format != "json" and lod_of(array):
        print(f"gradwire: .{format} has no LoD, so it holds only the values", file=sys.stderr)


def _write_text(file: IO[str], array: NDArray[Any], format: str) -> None:
    if format == "json":
        tensor = Tensor(TensorSpec(array.dtype, array.shape, lod_of(array)), array)
        print(b"".join(json_format.encode(tensor)).decode(), file=file)
    else:
        rows = np.asarray(array if array.ndim == 2 else array.reshape(-1, 1))
        writer = csv.writer(file, delimiter=_DELIMITERS[format], lineterminator="\n")
        writer.writerows(row.tolist() for row in rows)


def _write_archive(file: IO[bytes], results: Mapping[str, NDArray[Any]]) -> None:
    """Write a .npz file. np.savez would take a result named `file` for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _write(path: Path | None, results: Mapping[str, NDArray[Any]], format: str) -> None:
    if format in ("npy", "npz"):
        with path.open("wb") if path else nullcontext(sys.stdout.buffer) as binary:
            if format == "npz":
                _write_archive(binary, results)
            else:
                np.save(binary, next(iter(results.values())))
    else:
        with path.open("w") if path else nullcontext(sys.stdout) as text:
            for array in results.values():
                _write_text(text, array, format)


def save(path: Path | None, results: Mapping[str, NDArray[Any]], format: str) -> None:
    """With no `path`, write to standard output."""
    for name, array in results.items():
        _check(name, array, format)
    if len(results) == 1 or format == "npz" or (format == "json" and not path):
        _write(path, results, format)
    elif path:  # out.npy becomes out.x_grad.npy and out.y_grad.npy
        for name, array in results.items():
            _write(path.with_suffix(f".{name}{path.suffix}"), {name: array}, format)
    else:
        raise InvalidArgumentError(
            f"{' and '.join(results)} each need a .{format} file of their own; give -o"
        )
