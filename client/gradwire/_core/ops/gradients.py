"""The constructor of the five main ops' gradients, each of which has a kernel of its own."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..dtypes import FLOAT64, DType
from ..errors import InvalidArgumentError
from ..graph import Node
from ..masks import Gradient, Rule, given
from ..primitives.elementwise.chain_rule import Mode, chained
from ..primitives.elementwise.families import elementwise
from ..record import Input, Op, Primitive, X
from ..tensors import TensorSpec
from ..transforms.autodiff import DIFFERENTIABLE, check_differentiable, check_like

CHECKED_OUT = Input(
    "out", "The forward result; only checked.", ("Out",), required=False, shape_only=True
)
OUT_GRAD = Input("out_grad", "The gradient of the forward result.", ("Out@GRAD",))


def gradient(
    forward: Op,
    expand: Callable[..., Node],
    *,
    formula: str,
    out_grad: Any,
    reads: tuple[Input, ...] = (X,),
) -> Op:
    """`forward`'s gradient, where an out_grad of 0 means "not used".

    `out_grad` completes the forward op's example.
    """

    def origin(x: TensorSpec | None, out: TensorSpec | None) -> tuple[TensorSpec, str]:
        if x is None and out is None:
            raise InvalidArgumentError(f"{forward.name}_grad needs out or x", "out")
        return (x, "x") if x else (out, "out")  # type: ignore[return-value]

    def result_of(x: TensorSpec, field: str, attributes: Mapping[str, Any]) -> TensorSpec:
        assert forward.infer is not None
        result: TensorSpec = forward.infer(x=x, **attributes)
        check_differentiable(x, field)
        check_differentiable(result, "dtype")
        return result

    def list_dtype(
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
            check_like(result, "the forward result", out, "out")
        check_like(result, "the forward result", out_grad, "out_grad")
        lods = (each.lod for each in (like, out, out_grad) if each and each.lod)
        fitting = (lod for lod in lods if like.shape[:1] in ((lod[-1][-1],), (-1,)))
        return replace(like, lod=next(fitting, ()))

    return Op(
        name=f"{forward.name}_grad",
        aliases=tuple(f"{alias}_grad" for alias in forward.aliases),
        summary=f"The gradient of {forward.name}.",
        formula=formula,
        dtypes=tuple(dtype for dtype in forward.dtypes if dtype in DIFFERENTIABLE),
        inputs=tuple(replace(each, list_dtype=list_dtype) for each in (*reads, OUT_GRAD)),
        attributes=forward.attributes,
        outputs=("x_grad",),
        infer=infer,
        expand=expand,
        example={**forward.example, "out_grad": out_grad},
        derived_from=forward,
    )


def elementwise_gradient(name: str, product: Primitive, **attributes: Any) -> None:
    """A primitive of x and out_grad with the value of `product`, from chain_rule.py, and its rules.

    It needs no mask, since an out_grad of 0 is its own.
    """

    def rule(by: str, h: Gradient, grad: Node) -> Gradient:
        g, fields = given(grad["out_grad"]), {"dtype": grad.dtype, "mode": Mode.REVERSE}
        same = chained(product, [grad["x"]], g, **fields, **attributes).value
        own: Rule = product.rules[by]
        return own(h, same)

    rules: dict[str, Rule] = {by: partial(rule, by) for by in ("x", "out_grad")}
    elementwise(name, inputs=(X, OUT_GRAD), infer=lambda x, out_grad: x, rules=rules)
