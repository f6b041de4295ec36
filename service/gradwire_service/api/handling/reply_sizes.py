"""What a reply will take, which is checked and reserved before anything is computed."""

from collections.abc import Collection, Iterable, Mapping

from gradwire._core import TensorSpec, TooLargeError, brief, bytes_of, size_of
from gradwire._wire import count_offsets

from ...settings import Settings
from ..transport.formats import Format

ENTRY_BYTES = 768  # to write one tensor's dtype, shape and id
_CHARACTER_BYTES = 2 * 12  # JSON escapes some characters as two \uXXXX


def _values(specs: Iterable[TensorSpec]) -> int:
    return sum(size_of(spec) * (2 if spec.dtype.kind == "c" else 1) for spec in specs)


def check_fits(
    fetched: Collection[TensorSpec],
    format: Format,
    settings: Settings,
    described: Collection[TensorSpec] = (),
) -> None:
    """The reply has the data of the `fetched` tensors, and the LoD of the `described` ones too."""
    offsets = sum(map(count_offsets, fetched)) + sum(map(count_offsets, described))
    with_lod = f", counting {offsets} LoD offsets" if offsets else ""
    if (size := sum(map(bytes_of, fetched)) + 8 * offsets) > settings.max_result_bytes:
        largest = max(fetched or described, key=bytes_of)
        raise TooLargeError(
            f"the result, with {largest.dtype} of shape {brief(largest.shape)}, would take {size} "
            f"bytes{with_lod}; the limit is {settings.max_result_bytes:d} "
            "(GRADWIRE_MAX_RESULT_BYTES)"
        )
    if format is Format.JSON and (values := _values(fetched) + offsets) > settings.max_json_values:
        raise TooLargeError(
            f"the result would have {values} values{with_lod}; the limit in JSON is "
            f"{settings.max_json_values} (GRADWIRE_MAX_JSON_VALUES). Ask for binary data with "
            f"Accept: {Format.MSGPACK.value}"
        )


def lod_bytes(spec: TensorSpec) -> int:
    """The most that the LoD takes in either format, with the copy made on the way out."""
    return 2 * sum(len(level) * (len(str(level[-1])) + 1) for level in spec.lod)


def description_bytes(specs: Mapping[str, TensorSpec]) -> int:
    """The most that all but the data of these named tensors takes while a reply is written."""
    size = 0
    for name, spec in specs.items():
        size += ENTRY_BYTES + _CHARACTER_BYTES * len(name) + (lod_bytes(spec) if spec.lod else 0)
    return size


def json_bytes(specs: Iterable[TensorSpec]) -> int:
    """The most that the tensors' values take as JSON, with the copy made on the way out."""
    return 2 * 26 * _values(specs)
