"""The protocol's routes. Its conformity tests forbid any further field in a reply."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import numpy as np
from starlette.responses import JSONResponse, Response

from gradwire._core import GradwireError, Tensor, size_of
from gradwire._wire import write_values

from ...runtime.reading.meter import Meter
from ...runtime.reading.programs import BoundProgram
from ..handling import bodies
from ..handling.computing import compute
from ..handling.context import RequestContext
from ..handling.decoding import decode
from ..handling.replies import StreamedReply
from ..handling.reply_sizes import check_fits, json_bytes
from ..transport.formats import Format
from .requests import Request, models

T = TypeVar("T")

_LARGEST = np.finfo(np.float64).max


class InvalidOutputError(GradwireError):
    code, status = "invalid_output", 500


async def _read(context: RequestContext, parse: Callable[[Request], T], suffix: str | None) -> T:
    """The body is JSON, whatever its Content-Type. `suffix` ends the op's name in the metrics."""
    body, known = await bodies.receive(context, True, "(GRADWIRE_MAX_JSON_BYTES)"), models()

    def read(meter: Meter) -> T:
        request = Request(known, decode(body, Format.JSON, context.settings), meter)
        context.note_version(request.op.version)
        if suffix is not None:
            context.record.op = request.op.name + suffix
        return parse(request)

    return await context.parse(read, len(body), len(body))


async def info(context: RequestContext) -> Response:
    return JSONResponse({"protocolVersion": 1.0, "models": list(models())})


async def model_info(context: RequestContext) -> Response:
    has = await _read(context, Request.has_derivatives, None)
    derivatives = dict.fromkeys(["Gradient", "ApplyJacobian", "ApplyHessian"], has)
    return JSONResponse({"support": {"Evaluate": True, **derivatives}})


async def input_sizes(context: RequestContext) -> Response:
    specs = await _read(context, lambda request: request.op.input_specs, None)
    return JSONResponse({"inputSizes": list(map(size_of, specs.values()))})


async def output_sizes(context: RequestContext) -> Response:
    specs = await _read(context, Request.results, None)
    return JSONResponse({"outputSizes": list(map(size_of, specs.values()))})


def _text(results: Mapping[str, Tensor], is_derivative: bool) -> Iterator[str]:
    """The C++ client cannot parse an infinity, so a value becomes the largest double."""
    yield '{"output":' if is_derivative else '{"output":['
    for number, (name, result) in enumerate(results.items()):
        values = np.asarray(result.data, np.float64).reshape(-1)
        if (wrong := ~np.isfinite(values) if is_derivative else np.isnan(values)).any():
            at = wrong.argmax()
            raise InvalidOutputError(f"{name}[{at}] is {values[at]}, which UM-Bridge cannot carry")
        yield ",[" if number else "["
        yield from write_values(values.clip(-_LARGEST, _LARGEST))
        yield "]"
    yield "}" if is_derivative else "]}"


async def operate(
    prepare: Callable[[Request], BoundProgram], suffix: str, context: RequestContext
) -> Response:
    """`suffix` is that of the derivative which the operation is, if it is one."""
    program = await _read(context, prepare, suffix)
    check_fits(program.fetch.values(), Format.JSON, context.settings)
    size = json_bytes(program.fetch.values())
    results = await compute(context, program, size)

    def write() -> Response:
        parts = [piece.encode() for piece in _text(results, bool(suffix))]
        return StreamedReply(parts, Format.JSON.value)

    return await context.convert(write, size)
