"""The derivatives that a call can ask of an op, each as a record of its own.

They are written over the op's forward record, so they serve built-in ops and the operator's alike.
Only a built-in op's `grad` and `jvp` are not made here, since the SDK needs those too.
"""

import contextvars
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from gradwire._core import (
    COMPLEX,
    DIFFERENTIABLE,
    GRADIENTS,
    JVPS,
    ON_NODE,
    TEXT,
    Attribute,
    AttributeType,
    Function,
    Input,
    InvalidArgumentError,
    InvalidDTypeError,
    Node,
    Op,
    TensorSpec,
    brief,
    check_differentiable,
    check_like,
    find_derived,
    find_op,
    full,
    is_taken,
    jacobian,
    jvp,
    nearest,
    vjp,
)
from gradwire._wire import as_list

from .calls import TracedOp, results_of
from .meter import Meter

Nodes = Mapping[str, Node]


def _read_names(value: Any, field: str) -> tuple[str, ...] | None:
    names = as_list(value)
    return tuple(dict.fromkeys(names)) if set(map(type, names)) == {str} else None


_NAME = {"type": "string"}
_NAMES = AttributeType(
    "an input's name, or a list of them",
    {"anyOf": [_NAME, {"type": "array", "items": _NAME, "minItems": 1}]},
    _read_names,
    "str | Sequence[str]",
)
_OF = Attribute("of", TEXT, None, "The result to differentiate, if several are floats.")


def _wrt(default: str) -> Attribute:
    return Attribute("wrt", _NAMES, None, f"What to differentiate by. If null, {default}.")


_FIRST = _wrt("the first float input")
# For each route: what its summary calls it, and the attributes that it adds to the op's.
_ROUTES = {
    "grad": ("The gradient", (_wrt("every float input"),)),
    "jvp": ("The directional derivative", ()),
    "value_and_grad": ("The results and the gradient", (_FIRST,)),
    "jacobian": ("The results and the Jacobian", (_FIRST, _OF)),
    "hessian": ("The results, the gradient and the Hessian", (_FIRST,)),
    "hvp": ("A Hessian-vector product", (_wrt("the inputs that have a tangent"),)),
}
# The routes whose replies have the op's results too, and what they add for each input.
WITH_RESULTS = {
    "value_and_grad": ("grad",),
    "jacobian": ("jacobian",),
    "hessian": ("grad", "hessian"),
    "hvp": ("grad", "hvp"),
}


def _floats(nodes: Nodes, whose: str) -> list[str]:
    if names := [name for name, node in nodes.items() if node.dtype in DIFFERENTIABLE]:
        return names
    raise InvalidDTypeError(f"every {whose} is an integer tensor, and has no gradient")


def _check_known(name: str, known: Collection[str], detail: str, field: str) -> None:
    if name not in known:
        raise InvalidArgumentError(f"{detail}. {nearest(name, known)}", field[:60])


def _named(names: Sequence[str], suffix: str, nodes: Sequence[Node]) -> dict[str, Node]:
    return {f"{name}_{suffix}": node for name, node in zip(names, nodes, strict=True)}


def _plain(node: Node) -> Node:
    return node.described(TensorSpec(node.dtype, node.shape))


class _Call:
    """One call of a derivative of `op`. There is a method for each route."""

    def __init__(
        self, op: Op, nodes: Nodes, attributes: Mapping[str, Any], meter: Meter, label: str
    ) -> None:
        own = {name: attributes[name] for name in op.defaults}
        self._forward = partial(results_of, op, attributes=own, meter=meter, label=label)
        self._inputs = {each.name: nodes[each.name] for each in op.inputs if each.name in nodes}
        self._others = {name: node for name, node in nodes.items() if name not in self._inputs}
        self._options = {k.rstrip("_"): (k, x) for k, x in attributes.items() if k not in own}

    @cached_property
    def results(self) -> dict[str, Node]:
        """A derivative builds the same nodes again, so the two share their work."""
        return self._forward(self._inputs)

    def _wrt(self, default: Sequence[str]) -> Sequence[str]:
        field, names = self._options["wrt"]
        for name in names or ():
            _check_known(name, self._inputs, f"{field} has {brief(name)}, which is no input", field)
            check_differentiable(self._inputs[name].spec, name)
        return names or default

    def _first(self) -> list[str]:
        return _floats(self._inputs, "input")[:1]

    def _partners(self, suffix: str, values: Nodes, whose: str) -> dict[str, Node]:
        """The call's gradients or tangents, by their values' names and in their dtypes."""
        found = {}
        for field, node in self._others.items():
            if (name := field.removesuffix(suffix)) == field:
                continue
            _check_known(name, values, f"{brief(field)} is for no {whose}", field)
            check_differentiable(spec := values[name].spec, name)
            fits = node.dtype not in COMPLEX or spec.dtype in COMPLEX
            found[name] = _plain(node).astype(spec.dtype) if fits else node
            check_like(spec, f"the {whose} {name}", found[name].spec, field)
        if not found:
            fields = [name + suffix for name in _floats(values, whose)]
            detail = f"the call needs the tensor {' or '.join(fields)}"
            raise InvalidArgumentError(detail, fields[0])
        return found

    def _seeds(self) -> dict[str, Node]:
        """The results' gradients. That of a lone 0-d result is 1, unless the call gives it."""
        key, *more = _floats(self.results, "result")
        if more or self.results[key].shape or any(k.endswith("_grad") for k in self._others):
            return self._partners("_grad", self.results, "result")
        return {key: full(self.results[key], 1)}

    def _function(self, inputs: Nodes, names: Sequence[str], keys: Sequence[str]) -> Function:
        """The results `keys`, as a function of the inputs `names`."""

        def f(primals: list[Node]) -> list[Node]:
            results = self._forward({**inputs, **dict(zip(names, primals, strict=True))})
            return [results[key] for key in keys]

        return f

    def _gradient(self, names: Sequence[str], wrt: Sequence[str], seeds: Nodes) -> Function:
        """The gradients by the inputs `wrt`, as a function of the inputs `names`."""

        def f(primals: list[Node]) -> list[Node]:
            inputs = self._inputs | dict(zip(names, primals, strict=True))
            forward = self._function(inputs, wrt, list(seeds))
            return vjp(forward, [inputs[name] for name in wrt], [*seeds.values()])[len(seeds) :]

        return f

    def _primals(self, names: Sequence[str]) -> list[Node]:
        return [self._inputs[name] for name in names]

    def grad(self) -> dict[str, Node]:
        seeds = self._partners("_grad", self.results, "result")
        wrt = self._wrt(_floats(self._inputs, "input"))
        return _named(wrt, "grad", self._gradient([], wrt, seeds)([]))

    def jvp(self) -> dict[str, Node]:
        tangents = self._partners("_tangent", self._inputs, "input")
        names, keys = list(tangents), _floats(self.results, "result")
        f = self._function(self._inputs, names, keys)
        found = jvp(f, self._primals(names), [*tangents.values()])
        return _named(keys, "tangent", found[len(keys) :])

    def value_and_grad(self) -> dict[str, Node]:
        wrt = self._wrt(self._first())
        return _named(wrt, "grad", self._gradient([], wrt, self._seeds())([]))

    def jacobian(self) -> dict[str, Node]:
        wrt, keys = self._wrt(self._first()), _floats(self.results, "result")
        field, key = self._options["of"]
        if key is not None:
            _check_known(key, keys, f"{field} is {brief(key)}, which is no float result", field)
        elif len(keys) > 1:
            raise InvalidArgumentError(f"the call needs {field}: one of {', '.join(keys)}", field)
        f = self._function(self._inputs, wrt, [key or keys[0]])
        return _named(wrt, "jacobian", jacobian(f, self._primals(wrt))[1:])

    def hessian(self) -> dict[str, Node]:
        if len(wrt := self._wrt(self._first())) > 1:
            detail = "a Hessian is by one input; hvp gives mixed derivatives"
            raise InvalidArgumentError(detail, self._options["wrt"][0])
        gradient, hessian = jacobian(self._gradient(wrt, wrt, self._seeds()), self._primals(wrt))
        return _named(wrt, "grad", [gradient]) | _named(wrt, "hessian", [hessian])

    def hvp(self) -> dict[str, Node]:
        tangents = self._partners("_tangent", self._inputs, "input")
        wrt = self._wrt(names := list(tangents))
        f = self._gradient(names, wrt, self._seeds())
        found = jvp(f, self._primals(names), [*tangents.values()])
        return _named(wrt, "grad", found[: len(wrt)]) | _named(wrt, "hvp", found[len(wrt) :])


def _trace(
    op: Op, route: str, nodes: Nodes, attributes: Mapping[str, Any], meter: Meter, label: str
) -> dict[str, Node]:
    meter.expect_slow_work()
    ON_NODE.set(ON_NODE.get() or meter.cancellation.check)
    call = _Call(op, nodes, attributes, meter, label)
    found: dict[str, Node] = getattr(call, route)()
    if op.group == "own":  # its function sees no LoD
        found = {name: _plain(node) for name, node in found.items()}
    if route not in WITH_RESULTS:
        return found
    if both := found.keys() & call.results.keys():
        detail = f"{op.name} has a result named {min(both)}, a name that the {route} route needs"
        raise InvalidArgumentError(detail)
    return call.results | found


def _free_name(op: Op, option: Attribute) -> Attribute:
    """An op's own parameter keeps its name, and the route's then ends in an underscore."""
    while option.name in op.spellings:
        option = replace(option, name=f"{option.name}_")
    return option


def record(
    op: Op, route: str, partners: Sequence[Input], outputs: Sequence[str], example: Any
) -> TracedOp:
    """One route of `op`. `partners` are the gradients and tangents that it takes."""
    (what, options), name = _ROUTES[route], f"{op.name}_{route}"
    fields: dict[str, Any] = {
        # Caches and OpenAPI go by the name, and an operator's op may be called f_jacobian.
        "name": f"{route}.of.{op.name}" if route in WITH_RESULTS and is_taken(name) else name,
        "summary": f"{what} of {op.name}.",
        "formula": "",
        "dtypes": op.dtypes if op.group == "own" else GRADIENTS[op].dtypes,
        "inputs": (*op.inputs, *partners),
        "attributes": (*op.attributes, *(_free_name(op, each) for each in options)),
        "outputs": tuple(outputs),
        "example": example,
        "derived_from": op,
        "trace": lambda *call: contextvars.copy_context().run(_trace, op, route, *call),
        "takes_any_gradient": op.group == "own" and route not in ("jvp", "jacobian"),
    }
    return replace(op, **fields) if isinstance(op, TracedOp) else TracedOp(**fields)


def _partners_of(derived: Op, suffix: str) -> list[Input]:
    """They are optional here, and take the dtypes of their values."""
    assert derived.derived_from
    own = derived.derived_from.spellings
    found = (each for each in derived.inputs if each.name.endswith(suffix) and each.name not in own)
    return [replace(each, required=False, list_dtype=None) for each in found]


def with_results(route: str, grad: Op) -> TracedOp:
    """The record of one of `WITH_RESULTS`, for the op whose gradient is `grad`.

    It is cheap to make, so no table holds it, and it never outlives its op's version.
    """
    op = grad.derived_from
    assert op
    partners, example = _partners_of(grad, "_grad"), grad.example
    if route == "hvp":
        partners += _partners_of(JVPS[op], "_tangent")
        example = {**example, **JVPS[op].example}
    elif route == "jacobian":
        keys = [each.name.removesuffix("_grad") for each in partners]
        of = {_free_name(op, _OF).name: keys[0]} if len(keys) > 1 else {}
        partners, example = [], op.example and {**op.example, **of}
    names = [each.removesuffix("_grad") for each in grad.outputs]
    added = [f"{name}_{suffix}" for suffix in WITH_RESULTS[route] for name in names]
    return record(op, route, partners, [*op.outputs, *added], example)


def find_record(name: str) -> Op:
    """An op, or any of its derivatives, by a name such as `digamma_hessian`."""
    for route in () if is_taken(name) else WITH_RESULTS:
        if (forward := name.removesuffix(f"_{route}")) != name and is_taken(forward):
            return with_results(route, find_derived(GRADIENTS, forward))
    return find_op(name)


def with_wrt(op: Op, document: Mapping[str, Any]) -> tuple[Op, Mapping[str, Any]]:
    """The record and the fields of a call, which may give `wrt` to a built-in op's gradient."""
    forward = op.derived_from
    if "wrt" not in document or not forward or forward.group == "own":
        return op, document
    if op is not GRADIENTS[forward]:
        return op, document
    names = _FIRST.read(document["wrt"])
    if names is None or tuple(f"{name}_grad" for name in names) == op.outputs:
        return op, {name: value for name, value in document.items() if name != "wrt"}
    return record(forward, "grad", _partners_of(op, "_grad"), op.outputs, op.example), document
