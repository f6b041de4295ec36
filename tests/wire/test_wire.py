"""The codecs, against each other and against the stock libraries."""

import gc
import json
import weakref

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from gradwire import CallError, TensorSpec
from gradwire._core import MAX_FIELDS, Tensor
from gradwire._wire import chunks, json_format, msgpack_format, read_tensor
from gradwire._wire.chunks import CHUNK_BYTES
from support.samples import DTYPES


@st.composite
def tensors(draw):
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    shape = draw(hnp.array_shapes(min_dims=0, min_side=0, max_dims=4, max_side=4))
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), dtype).reshape(shape)
    lod = ()
    if shape and draw(st.booleans()):
        lod = ((0, *sorted(draw(st.lists(st.integers(0, shape[0]), max_size=3))), shape[0]),)
    return Tensor(TensorSpec(dtype, shape, lod), data)


documents = st.dictionaries(st.text(max_size=40), tensors(), max_size=3)
anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.sampled_from([*DTYPES, "NaN", "AAAA"])
    | st.binary(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["dtype", "shape", "data", "lod"]), inner)
    ),
)


@given(documents)
def test_msgpack_round_trips_as_aligned_views_that_stock_msgpack_reads(document):
    body = np.frombuffer(b"".join(msgpack_format.encode(document)), np.uint8).copy()
    decoded, stock = msgpack_format.decode(body.data), msgpack.unpackb(body.data)
    for name, sent in document.items():
        received = read_tensor(decoded[name], name)
        assert received.spec == sent.spec
        assert received.data.tobytes() == stock[name]["data"] == sent.data.tobytes()
        if sent.data.size:
            assert np.shares_memory(received.data, body)
            assert (received.data.ctypes.data - body.ctypes.data) % max(8, sent.data.itemsize) == 0


@given(documents)
def test_json_round_trips_exactly_and_is_strict_json(document):
    body = b"".join(json_format.encode(document))
    json.loads(body, parse_constant=pytest.fail)
    decoded = json_format.decode(body)
    for name, sent in document.items():
        received = read_tensor(decoded[name], name)
        assert received.spec == sent.spec
        assert repr(received.data.tolist()) == repr(sent.data.tolist())


@given(anything)
def test_any_value_is_a_tensor_or_is_refused(value):
    body = memoryview(msgpack.packb({"x": value}))
    try:
        tensor = read_tensor(msgpack_format.decode(body)["x"], "x")
    except CallError:
        return
    assert tensor.data is None or tensor.data.shape == tensor.spec.shape


@given(tensors(), st.data())
def test_a_cut_body_is_refused(tensor, data):
    for codec in (msgpack_format, json_format):
        body = b"".join(codec.encode({"x": tensor}))
        with pytest.raises(CallError):
            codec.decode(memoryview(body)[: data.draw(st.integers(0, len(body) - 1))])


@given(st.lists(st.sampled_from([0, 5, 70_000, CHUNK_BYTES + 1]), max_size=5))
def test_chunks_keep_the_bytes_and_are_bounded(sizes):
    parts = [bytes([number]) * size for number, size in enumerate(sizes)]
    assert b"".join(chunks(parts)) == b"".join(parts)
    assert all(len(chunk) <= CHUNK_BYTES for chunk in chunks(parts))


def test_the_codec_lets_go_of_a_buffer_without_the_garbage_collector():
    data = np.ones(3)
    gc.disable()
    try:
        parts = msgpack_format.encode({"x": Tensor(TensorSpec(data.dtype, data.shape), data)})
        body = np.frombuffer(b"".join(parts), np.uint8)
        msgpack_format.decode(body.data)
        watched = weakref.ref(data), weakref.ref(body)
        del data, parts, body
        assert [reference() for reference in watched] == [None, None]
    finally:
        gc.enable()


@given(anything, st.integers(0, 10), st.data())
def test_a_damaged_body_is_read_as_stock_msgpack_reads_it_or_is_refused(value, depth, data):
    for _ in range(depth):
        value = {"x": value}
    body = bytearray(msgpack.packb(value))
    for at in data.draw(st.lists(st.integers(0, len(body) - 1), max_size=2)):
        body[at] = data.draw(st.integers(0, 255))
    try:
        document = msgpack_format.decode(
            memoryview(body), data.draw(st.none() | st.integers(1, 40))
        )
    except CallError:
        return
    stock = msgpack.unpackb(body, ext_hook=lambda *_: None)
    assert msgpack.packb(document) == msgpack.packb(stock)  # which compares NaNs and views


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"\x82\xa1x\x01\xa1x\x02", "more than once"),
        (b"\x81\xc4\x01x\x01", "must be strings"),
        (b"\x81\x80\x01", "must be strings"),
        (b"\x81\xa1x" * 9 + b"\x01", "nested"),
        (b"\xdc\x30\x00" * 1000 + bytes(13_000), "middle of a value"),
        (b"\x81\xa1x\xd4\x05\x00", "ext type"),
        (b"\x81\xa1x\xdd\xff\xff\xff\xff", "middle of a value"),
        (msgpack.packb(dict.fromkeys(map(str, range(MAX_FIELDS + 1)))), "fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_decode_keeps_the_limits(body, words):
    with pytest.raises(CallError, match=words):
        msgpack_format.decode(memoryview(body))
