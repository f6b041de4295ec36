"""`by_sequence`: an op along axis 0, within each sequence of the last LoD level.

A LoD's offsets are data, so a graph reads them as a parameter.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..autodiff import check_like, gradients
from ..dtypes import BOOL, FLOAT64, INT64, INTEGERS
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import PARAMETER, Node, ancestry, apply, build, constant
from ..masks import Gradient, expanded
from ..record import REGISTRY, Input, Op, X, backward
from ..tensors import Level, TensorSpec
from .chain_rule import scaled, wide
from .elementwise import conjugate
from .joining import along
from .masking import masked
from .segments import Segments
from .shapes import resolve_axis


def _last_level(x: Node, field: str, axes: tuple[int, ...]) -> Level:
    if not x.spec.lod or not isinstance(level := x.spec.lod[-1], Level):
        raise InvalidShapeError("by_sequence needs an x that has a LoD", "x")
    if any(resolve_axis(axis, len(x.shape), field) for axis in axes):
        detail = f"{field} is {brief(axes)}, but by_sequence works along axis 0"
        raise InvalidArgumentError(detail, field)
    return level


def _boundaries(level: Level) -> Node:
    """For each row, and for the place after the last, how many sequences have just ended."""
    spec = TensorSpec(INT64, (level.sequences + 1,))
    ends = along(build(PARAMETER, {}, {"spec": spec, "source": level}), 0, 1, None)
    ones = constant(1).broadcast(ends.shape, FLOAT64)
    return apply("_add_at", ones, ends, shape=(level.end + 1,), axis=0).astype(INT64)


def _segments(level: Level) -> Segments:
    return Segments(apply("cumsum", along(_boundaries(level), 0, None, -1)), level.sequences)


def _with_rows(x: Node, level: Level) -> Node:
    """The shape route may not have been told how many there are."""
    return x if x.shape[0] != -1 else x.described(replace(x.spec, shape=(level.end, *x.shape[1:])))


def _reduction(combine: Callable[[Segments, Node], Node]) -> Callable[..., Node]:
    def expand(x: Node, axis: tuple[int, ...] | None, reduce_all: bool, **_: Any) -> Node:
        level = _last_level(x, "axis", axis or ())
        if reduce_all:
            raise InvalidArgumentError("give reduce_all or by_sequence, not both", "reduce_all")
        out = combine(_segments(level), _with_rows(x, level))
        return out.described(replace(out.spec, lod=x.spec.lod[:-1]))

    return expand


def _softmax(x: Node, axis: int, **_: Any) -> Node:
    level = _last_level(x, "axis", () if axis == -1 else (axis,))
    out = _segments(level).softmax(_with_rows(x, level))
    return out.described(replace(out.spec, lod=x.spec.lod))


# A scan along axis 0 that starts again at each row of `starts`. `kind` is cumsum, cumprod, or
# recurrence: out = x out + y.
_SCAN = Op(
    name="_segmented_scan",
    inputs=(Input("boundaries", ""), X, Input("y", "", required=False)),
    infer=lambda x, **_: TensorSpec(x.dtype, x.shape),
)


def _scan(kind: str, boundaries: Node, reverse: bool, *operands: Node) -> Node:
    return apply("_segmented_scan", boundaries, *operands, kind=kind, reverse=reverse)


def _shifted(x: Node, boundaries: Node, reverse: bool, fill: float) -> Node:
    """Each row's predecessor in the direction of a scan, or `fill` where a sequence starts."""
    if x.shape[0] < 1:
        return x
    filler = constant(fill).broadcast((1, *x.shape[1:]), x.dtype) if -1 not in x.shape else x
    parts = (along(x, 0, 1, None), filler) if reverse else (filler, along(x, 0, None, -1))
    starts = along(boundaries, 0, *((1, None) if reverse else (None, -1)))
    starts = starts.reshape((x.shape[0], *[1] * (len(x.shape) - 1)))
    return apply("where", starts, along(filler, 0, 0, 1), apply("concat", *parts))


def _tails(g: Gradient, out: Node) -> Gradient:
    """What each step's result is worth, with all that follow from it."""
    boundaries, back = out["boundaries"], not out.attributes["reverse"]
    used = g.used and _scan("cumsum", boundaries, back, wide(expanded(g.used, out.shape)))
    if out.attributes["kind"] == "cumsum":
        return Gradient(_scan("cumsum", boundaries, back, g.value), used)
    factors = _shifted(conjugate(masked(out["x"], used, infinities=True)), boundaries, back, 0)
    return Gradient(_scan("recurrence", boundaries, back, factors, g.value), used)


_SCAN.rules["y"] = _tails


@backward(_SCAN, "x")
def _scan_by_x(g: Gradient, out: Node) -> Gradient:
    if (kind := out.attributes["kind"]) == "cumsum":
        return _tails(g, out)
    before = _shifted(out, out["boundaries"], out.attributes["reverse"], kind == "cumprod")
    return scaled(_tails(g, out), before, out.dtype)


def _cumulative(kind: str) -> Callable[..., Node]:
    def expand(x: Node, dim: int | None, exclusive: bool, reverse: bool, **attributes: Any) -> Node:
        level = _last_level(x, "dim", () if dim is None else (dim,))
        result = apply(kind, x, dim=0, dtype=attributes["dtype"])
        if -1 in x.shape:
            return result
        boundaries, terms = _boundaries(level).astype(BOOL), x.astype(result.dtype)
        terms = terms if terms.dtype in INTEGERS else wide(terms)
        if exclusive:
            terms = _shifted(terms, boundaries, reverse, kind == "cumprod")
        return _scan(kind, boundaries, reverse, terms).astype(result.dtype).described(result.spec)

    return expand


def _gradient(forward: Callable[..., Node]) -> Callable[..., Node]:
    def expand(x: Node, out_grad: Node, out: Node | None = None, **attributes: Any) -> Node:
        result = forward(x, **attributes)
        for field, given in (("out", out or result), ("out_grad", out_grad)):
            check_like(result.spec, "the forward result", given.spec, field)
        return x if -1 in x.shape else gradients(ancestry([result]), [(result, out_grad)], [x])[0]

    return expand


_FORMS = {name: _reduction(getattr(Segments, name)) for name in ("logsumexp", "sum", "mean")}
_FORMS |= {"softmax": _softmax, **{name: _cumulative(name) for name in ("cumsum", "cumprod")}}
_FORMS |= {f"{name}_grad": _gradient(_FORMS[name]) for name in ("logsumexp", "cumprod")}
for _name, _expand in _FORMS.items():
    _op = REGISTRY[_name]
    _op.variants["by_sequence"] = Op(
        name=f"_{_name}_by_sequence", inputs=_op.inputs, expand=_expand
    )
