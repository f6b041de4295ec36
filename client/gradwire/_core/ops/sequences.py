"""`by_sequence`: an op along axis 0, within each sequence of the last LoD level.

A LoD's offsets are data, so a graph reads them as a parameter.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..dtypes import BOOL, FLOAT64, INT64, INTEGERS
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import PARAMETER, Node, ancestry, apply, build, constant
from ..primitives.elementwise.chain_rule import wide
from ..primitives.layout import along
from ..primitives.scans import segmented, shifted
from ..primitives.segments import Segments
from ..record import REGISTRY, Op
from ..shapes import resolve_axis
from ..tensors import Level, TensorSpec
from ..transforms.autodiff import check_like, gradients, isolated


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
    return apply("_add_at", ones, ends, size=level.end + 1, axis=0).astype(INT64)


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


def _cumulative(kind: str) -> Callable[..., Node]:
    def expand(x: Node, dim: int | None, exclusive: bool, reverse: bool, **attributes: Any) -> Node:
        level = _last_level(x, "dim", () if dim is None else (dim,))
        result = apply(kind, x, dim=0, dtype=attributes["dtype"])
        if -1 in x.shape:
            return result
        boundaries, terms = _boundaries(level).astype(BOOL), x.astype(result.dtype)
        terms = terms if terms.dtype in INTEGERS else wide(terms)
        if exclusive:
            terms = shifted(terms, boundaries, reverse, kind == "cumprod")
        out = segmented(kind, boundaries, reverse, terms)
        return out.astype(result.dtype).described(result.spec)

    return expand


def _gradient(forward: Callable[..., Node]) -> Callable[..., Any]:
    def expand(x: Node, out_grad: Node, out: Node | None = None, **attributes: Any) -> Node:
        result = forward(x, **attributes)
        for field, given in (("out", out or result), ("out_grad", out_grad)):
            check_like(result.spec, "the forward result", given.spec, field)
        return x if -1 in x.shape else gradients(ancestry([result]), [(result, out_grad)], [x])[0]

    return isolated(expand)


_FORMS = {name: _reduction(getattr(Segments, name)) for name in ("logsumexp", "sum", "mean")}
_FORMS |= {"softmax": _softmax, **{name: _cumulative(name) for name in ("cumsum", "cumprod")}}
_FORMS |= {f"{name}_grad": _gradient(_FORMS[name]) for name in ("logsumexp", "cumprod")}
for _name, _expand in _FORMS.items():
    _op = REGISTRY[_name]
    _op.variants["by_sequence"] = Op(
        name=f"_{_name}_by_sequence", inputs=_op.inputs, expand=_expand
    )
