"""The constructor of gradient ops, which share their validation."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from gradwire._dtypes import COMPLEX, FLOAT64, FLOATS, DType
from gradwire._errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, brief
from gradwire._tensors import TensorSpec

from .record import Input, Op, X

CHECKED_OUT = Input(
    "out", "The forward result; only checked.", ("Out",), required=False, shape_only=True
)
_OUT_GRAD = Input("out_grad", "The gradient of the forward result.", ("Out@GRAD",))
_DIFFERENTIABLE = FLOATS + COMPLEX


def _check_like(result: TensorSpec, given: TensorSpec, field: str) -> None:
    known = (a == b or -1 in (a, b) for a, b in zip(given.shape, result.shape, strict=False))
    if len(given.shape) != len(result.shape) or not all(known):
        detail = f"{field} has shape {brief(given.shape)}, but the forward result has"
        raise InvalidShapeError(f"{detail} {brief(result.shape)}", field)
    if given.dtype != result.dtype:
        detail = f"{field} is {given.dtype}, but the forward result is {result.dtype}"
        raise InvalidDTypeError(detail, field)


def gradient(
    forward: Op,
    *,
    formula: str,
    kernel: Callable[..., None],
    out_grad: Any,
    reads: tuple[Input, ...] = (X,),
    scratch: float = 0.0,
) -> Op:
    """The op that gives `forward`'s x_grad. `out_grad` completes the forward op's example."""

    def origin(x: TensorSpec | None, out: TensorSpec | None) -> tuple[TensorSpec, str]:
        if x is None and out is None:
            raise InvalidArgumentError(f"{forward.name}_grad needs out or x", "out")
        return (x, "x") if x else (out, "out")  # type: ignore[return-value]

    def result_of(x: TensorSpec, field: str, attributes: Mapping[str, Any]) -> TensorSpec:
        result = forward.infer(x=x, **attributes)
        for dtype, culprit in ((x.dtype, field), (result.dtype, "dtype")):
            if dtype not in _DIFFERENTIABLE:
                detail = f"{culprit} is {dtype}, and integer tensors have no gradient"
                raise InvalidDTypeError(f"{detail}; use a float dtype", culprit)
        return result

    def bare(
        x: TensorSpec | None = None, out: TensorSpec | None = None, **attributes: Any
    ) -> DType:
        return result_of(*origin(x, out), attributes).dtype if x or out else FLOAT64

    def infer(
        out_grad: TensorSpec,
        x: TensorSpec | None = None,
        out: TensorSpec | None = None,
        **attributes: Any,
    ) -> TensorSpec:
        like, field = origin(x, out)
        result = result_of(like, field, attributes)
        if out:
            _check_like(result, out, "out")
        _check_like(result, out_grad, "out_grad")
        lods = (each.lod for each in (like, out, out_grad) if each and each.lod)
        fitting = (lod for lod in lods if like.shape[:1] in ((lod[-1][-1],), (-1,)))
        return replace(like, lod=next(fitting, ()))

    return Op(
        name=f"{forward.name}_grad",
        aliases=tuple(f"{alias}_grad" for alias in forward.aliases),
        summary=f"The gradient of {forward.name}.",
        formula=formula,
        dtypes=tuple(dtype for dtype in forward.dtypes if dtype in _DIFFERENTIABLE),
        inputs=tuple(replace(each, bare=bare) for each in (*reads, _OUT_GRAD)),
        attributes=forward.attributes,
        output="x_grad",
        infer=infer,
        kernel=kernel,
        example={**forward.example, "out_grad": out_grad},
        scratch=scratch,
        samples=forward.samples,
        gradient_of=forward,
    )
