"""Tensors in .npy and .json files."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.dtypes import BFLOAT16
from .._core.errors import CallError, InvalidArgumentError
from .._core.tensors import LoDTensor, Tensor, TensorSpec
from .._wire import json_format
from .._wire.tensors import read_tensor


def is_npy(path: Path) -> bool:
    if path.suffix.lower() not in (".npy", ".json"):
        raise InvalidArgumentError(f"{path} must be a .npy or a .json file")
    return path.suffix.lower() == ".npy"


def load(path: Path, field: str) -> Any:
    """An array, a TensorSpec if the file has no data, or a list if it names no dtype."""
    if is_npy(path):
        try:
            return np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise InvalidArgumentError(f"{path} is not a .npy file of numbers: {error}") from None
    try:
        value = json_format.decode(path.read_bytes())
        tensor = read_tensor(value, field)
    except CallError as error:
        raise type(error)(f"{path}: {error}", field) from None
    if tensor.data is None:
        return tensor.spec
    if tensor.spec.lod:
        return LoDTensor(tensor.data, tensor.spec.lod)
    return tensor.data if isinstance(value, dict) else tensor.data.tolist()


def save(path: Path | None, array: NDArray[Any]) -> None:
    """Write to `path`, or as JSON to standard output."""
    lod = tuple(map(tuple, array.lod)) if isinstance(array, LoDTensor) else ()
    if path and is_npy(path):
        if array.dtype == BFLOAT16:
            raise InvalidArgumentError(".npy has no bfloat16; write the result to a .json file")
        if lod:
            print(f"gradwire: .npy has no LoD, so {path} holds only the values", file=sys.stderr)
        with path.open("wb") as file:
            np.save(file, array)
        return
    text = b"".join(json_format.encode(Tensor(TensorSpec(array.dtype, array.shape, lod), array)))
    if path:
        path.write_bytes(text + b"\n")
    else:
        print(text.decode())
