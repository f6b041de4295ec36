"""Compilation of the common kernels, by running each op's samples."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from gradwire._dtypes import DType
from gradwire._tensors import TensorSpec
from gradwire._wire.tensors import describe

from ..ops import OPS
from ..ops.record import Op, Sample
from .calls import Call, prepare


def _random_tensor(spec: TensorSpec, sample: Sample) -> dict[str, object]:
    values = np.random.default_rng(0).uniform(*sample.values, spec.shape)
    return {**describe(spec), "data": values.astype(spec.dtype).tobytes()}


def _calls(op: Op, sample: Sample, dtype: DType) -> Iterator[Call]:
    x = TensorSpec(dtype, sample.shape)
    shapes = {"x": describe(x), **sample.attributes}
    result = prepare(op.gradient_of or op, shapes, shapes_only=True).result
    tensors = {
        each.name: _random_tensor(x if each.name == "x" else result, sample) for each in op.inputs
    }
    yield prepare(op, {**tensors, **sample.attributes})
    # An input that displaces another leads to a kernel of its own.
    for displacing in (each.unless for each in op.inputs if each.unless):
        yield prepare(op, {**tensors, **sample.attributes, displacing: None})


def sample_calls(dtypes: Iterable[DType]) -> list[Call]:
    return [
        call
        for dtype, op in itertools.product(dtypes, OPS.values())
        if dtype in op.dtypes
        for sample in op.samples
        for call in _calls(op, sample, dtype)
    ]
