"""Small calls that compile the five ops' kernels at start-up, and that check a GPU."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradwire._core import BFLOAT16, FLOAT16, GRADIENTS, OPS, DType, Op, TensorSpec
from gradwire._wire import describe

from .reading.arguments import Arguments
from .reading.calls import infer, prepare
from .reading.documents import read_program
from .reading.programs import BoundProgram


class Sample(NamedTuple):
    """A shape of x, with attributes, and the range that the values are drawn from."""

    shape: tuple[int, ...]
    attributes: Mapping[str, Any] = {}
    values: tuple[float, float] = (-1, 1)


_NEAR_ONE = (0.98, 1.02)
# Between them, these use each kernel of an op and of its gradient.
SAMPLES = {
    "digamma": [Sample((5000,))],
    "erfinv": [Sample((5000,))],
    "logsumexp": [
        Sample((70, 300), {"axis": 1}),
        Sample((300, 70), {"axis": 0}),
        Sample((300, 3), {"axis": 1}),
        Sample((20000,)),
    ],
    "diag": [Sample((40,), {"offset": 1})],
    "cumprod": [
        Sample((20, 300), {"dim": 1}, _NEAR_ONE),
        Sample((40, 300), {"dim": 0, "exclusive": True, "reverse": True}, _NEAR_ONE),
        Sample((20000,), {}, _NEAR_ONE),
    ],
}


def _tensor(values: NDArray[Any]) -> dict[str, object]:
    return {**describe(TensorSpec(values.dtype, values.shape)), "data": values.tobytes()}


def _random_tensor(spec: TensorSpec, within: tuple[float, float]) -> dict[str, object]:
    return _tensor(np.random.default_rng(0).uniform(*within, spec.shape).astype(spec.dtype))


def _programs(op: Op, sample: Sample, dtype: DType) -> Iterator[BoundProgram]:
    x = TensorSpec(dtype, sample.shape)
    forward = {"x": describe(x), **sample.attributes}
    result = infer(op.derived_from or op, forward, Arguments())["out"]
    tensors = {
        each.name: _random_tensor(x if each.name == "x" else result, sample.values)
        for each in op.inputs
    }
    yield prepare(op, {**tensors, **sample.attributes})
    # An input that displaces another leads to a kernel of its own.
    for displacing in (each.unless for each in op.inputs if each.unless):
        yield prepare(op, {**tensors, **sample.attributes, displacing: None})


def sample_programs(dtypes: Iterable[DType]) -> list[tuple[str, BoundProgram]]:
    return [
        (f"{op.name} in {dtype}", program)
        for dtype, (name, samples) in itertools.product(dtypes, SAMPLES.items())
        for op, sample in itertools.product((OPS[name], GRADIENTS[OPS[name]]), samples)
        if dtype in op.dtypes
        for program in _programs(op, sample, dtype)
    ]


def _step(out: str, op: str, attrs: Mapping[str, Any] = {}, **inputs: Any) -> dict[str, Any]:
    return {"op": op, "inputs": inputs, "attrs": dict(attrs), "out": out}


def _body(*steps: dict[str, Any]) -> dict[str, Any]:
    """From the carry w to the last step's result."""
    return {"inputs": ["w"], "steps": list(steps), "outputs": [steps[-1]["out"]]}


def _loop(op: str, *steps: dict[str, Any], **fields: Any) -> list[dict[str, Any]]:
    return [{"op": op, "inputs": {"init": ["y"]}, "body": _body(*steps), "out": ["end"], **fields}]


def _fused_samples() -> Iterator[tuple[str, tuple[int, int], list[dict[str, Any]]]]:
    """What each checks, the shape of x, and the steps from x and from y, which is like a row."""
    scale = _step("scaled", "multiply", x="x", y="y")
    along_rows = _step("end", "logsumexp", {"axis": 1}, x="scaled")
    yield "a fused kernel of short rows", (8_201, 8), [scale, along_rows]
    yield "a fused kernel of long rows", (22, 3_001), [scale, along_rows]
    top = _step("top", "max", {"axis": 1, "keepdim": True}, x="x")
    terms = _step("terms", "multiply", x="x", y="top")
    across = _step("end", "sum", {"axis": 0}, x="terms")
    yield "a fused sum across rows", (8_201, 8), [top, terms, across]
    products = _step("products", "cumprod", {"dim": 1}, x="scaled")
    gradient = _step("end", "cumprod_grad", {"dim": 1}, x="scaled", out_grad="products")
    yield "a fused cumprod with its gradient", (130, 509), [scale, products, gradient]
    take = _step("taken", "take", {"axis": 1}, x="x", indices="order")
    yield "a fused gather", (8_201, 8), [take, _step("end", "multiply", x="taken", y="y")]
    roll = _step("rolled", "xp.roll", {"shifts": [3]}, x="w")
    swap = _step("next", "subtract", x="y", y="rolled")
    yield "a scan in one kernel", (1, 70), _loop("scan", roll, swap, attrs={"length": 1_030})
    test = _body(_step("top", "max", x="w"), _step("more", "less", x="top", y=50))
    grow = _step("next", "add", x="rolled", y="y")
    yield "a while_loop in one kernel", (1, 70), _loop("while_loop", roll, grow, cond=test)
    body = [
        _step("scaled", "multiply", x="x", y="w"),
        _step("rows", "logsumexp", {"axis": 1}, x="scaled"),
        _step("mean", "mean", x="rows"),
        _step("next", "add", x="w", y="mean"),
    ]
    yield "a loop of launches", (8_201, 8), _loop("scan", *body, attrs={"length": 3})


def _fused(dtype: DType) -> Iterator[tuple[str, BoundProgram]]:
    """Each has just the work at which fusion starts, and as few kinds of kernel as it can."""
    for name, shape, steps in _fused_samples():
        specs = {"x": TensorSpec(dtype, shape), "y": TensorSpec(dtype, shape[1:])}
        inputs = {key: _random_tensor(spec, _NEAR_ONE) for key, spec in specs.items()}
        inputs["order"] = _tensor(np.array([3, -1, 0, 0, 5, -7, 2, 4]))
        document = {"inputs": inputs, "steps": steps, "fetch": ["end"]}
        yield f"{name} in {dtype}", read_program(document)


def _calls(dtype: DType) -> Iterator[tuple[str, dict[str, Any]]]:
    """Ops and their fields, for the kinds of single kernel that the samples do not reach."""

    def drawn(*shape: int) -> NDArray[Any]:
        """Near 1 and below digamma's root, so that nothing cancels or overflows."""
        return np.random.default_rng(0).uniform(0.8, 1.2, shape).astype(dtype)

    indices = np.random.default_rng(0).integers(-20, 20, 300).tolist()
    yield "digamma", {"x": drawn(70_001)}
    yield "logsumexp", {"x": drawn(9, 10, 11), "axis": [0, 2]}
    yield "cumprod", {"x": drawn(5, 70, 3), "dim": 1}
    yield "matmul", {"x": drawn(30, 20), "y": drawn(20, 10)}
    yield "matmul", {"x": drawn(3, 8, 20), "y": drawn(20, 10)}
    yield "matmul", {"x": drawn(20), "y": drawn(20)}
    yield "take", {"x": drawn(3, 20, 5), "indices": indices, "axis": 1}
    yield "take_grad", {"x": drawn(20), "out_grad": drawn(300), "indices": indices}
    yield "scatter_add", {"x": drawn(50, 5), "y": drawn(3, 5), "indices": [7, -1, 7]}
    # Between them these need Thrust, cuSOLVER, and CuPy's compiler with CUDA's headers.
    yield "argsort", {"x": (x := drawn(12, 12))}
    yield "cholesky", {"x": x + x.T + 30 * np.eye(12, dtype=dtype)}
    yield "complex_function", {"x": x + 1j * x.T, "function": "asinh"}


def gpu_programs(dtypes: Sequence[DType]) -> list[tuple[str, BoundProgram]]:
    """Calls for the kinds of GPU kernel that the samples do not reach, and for its libraries."""
    calls = [call for dtype in dtypes for call in _calls(dtype)]
    # Short fractions, whose sums are exact in float32 but not in 16 bits.
    x, y = np.random.default_rng(0).integers(1, 100, (2, 72, 72)) / 16
    for narrow in (FLOAT16, BFLOAT16) if dtypes else ():
        calls.append(("matmul", {"x": x.astype(narrow), "y": y.astype(narrow)}))
    programs = []
    for name, given in calls:
        fields = {key: _tensor(x) if isinstance(x, np.ndarray) else x for key, x in given.items()}
        programs.append((f"{name} in {given['x'].dtype}", prepare(OPS[name], fields)))
    return [*programs, *(each for dtype in dtypes for each in _fused(dtype))]
