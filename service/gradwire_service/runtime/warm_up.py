"""Small calls that use the kernels, from each op's samples."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from gradwire._dtypes import DType
from gradwire._tensors import TensorSpec
from gradwire._wire.tensors import describe

from ..ops import OPS
from ..ops.record import Op, Sample
from .calls import outputs, prepare
from .plan import Program


def _random_tensor(spec: TensorSpec, sample: Sample) -> dict[str, object]:
    values = np.random.default_rng(0).uniform(*sample.values, spec.shape)
    return {**describe(spec), "data": values.astype(spec.dtype).tobytes()}


def _programs(op: Op, sample: Sample, dtype: DType) -> Iterator[Program]:
    x = TensorSpec(dtype, sample.shape)
    result = outputs(op.derived_from or op, {"x": describe(x), **sample.attributes})["out"].spec
    tensors = {i.name: _random_tensor(x if i.name == "x" else result, sample) for i in op.inputs}
    yield prepare(op, {**tensors, **sample.attributes})
    # An input that displaces another leads to a kernel of its own.
    for displacing in (each.unless for each in op.inputs if each.unless):
        yield prepare(op, {**tensors, **sample.attributes, displacing: None})


def sample_programs(dtypes: Iterable[DType]) -> list[tuple[str, Program]]:
    return [
        (f"{op.name} in {dtype}", program)
        for dtype, op in itertools.product(dtypes, OPS.values())
        if dtype in op.dtypes
        for sample in op.samples
        for program in _programs(op, sample, dtype)
    ]
