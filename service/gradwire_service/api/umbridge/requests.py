"""The protocol's requests. Each operation is rewritten as an ordinary call of an op."""

from collections.abc import Mapping, Sequence
from typing import Any

from gradwire._core import (
    COMPLEX,
    DIFFERENTIABLE,
    FORWARD_OPS,
    REQUIRED,
    WEAK_SCALAR,
    CallError,
    Input,
    InvalidArgumentError,
    InvalidShapeError,
    TensorSpec,
    brief,
    nearest,
    size_of,
    unknown_field,
    whole,
)
from gradwire._wire import as_list, describe, is_null, unboxed

from ...compiler.cache import CACHE
from ...runtime.reading import calls, derivatives
from ...runtime.reading.arguments import Arguments
from ...runtime.reading.calls import TracedOp
from ...runtime.reading.meter import Meter
from ...runtime.reading.programs import BoundProgram

_FIELDS = "name", "config", "input", "outWrt", "inWrt", "inWrt1", "inWrt2", "sens", "vec"
_SPEC_BYTES = 1024


class ModelNotFoundError(CallError):
    code, status = "model_not_found", 400


class UnsupportedFeatureError(CallError):
    code, status = "unsupported_feature", 400


def _is_model(op: TracedOp) -> bool:
    """The protocol has only real vectors, whose sizes it must tell beforehand."""
    inputs, results = op.input_specs.values(), op.result_specs.values()
    is_sized = bool(inputs) and not any(-1 in each.shape for each in inputs)
    return is_sized and not any(each.dtype in COMPLEX for each in (*inputs, *results))


def models() -> dict[str, TracedOp]:
    return {op.name: op for op in FORWARD_OPS if isinstance(op, TracedOp) and _is_model(op)}


def _find(known: Mapping[str, TracedOp], name: Any) -> TracedOp:
    if type(name) is not str:
        raise InvalidArgumentError(f"name is {brief(name)}; expected the name of a model")
    if name not in known:
        rule = (
            "A model is an operator's op with real tensors, whose example or file fixes their sizes"
        )
        offer = f". {nearest(name, known)}" if known else ""
        raise ModelNotFoundError(f"there is no model {brief(name)}. {rule}{offer}")
    return known[name]


def _tensor(value: Any, spec: TensorSpec, field: str) -> Any:
    """A flat vector, as a tensor of /v1. MATLAB sends a vector of one as a bare number."""
    if value is None:
        raise InvalidArgumentError(f"the request needs {field}")
    if len(values := as_list(value)) != (size := size_of(spec)):
        raise InvalidShapeError(f"{field} has {len(values)} values; expected {size}")
    if spec == WEAK_SCALAR and type(values[0]) in (int, float):
        return values[0]
    return {"dtype": spec.dtype.name, "shape": spec.shape, "data": values}


class Request:
    """A request that names a model. An operation's method gives the program for it."""

    def __init__(
        self, known: Mapping[str, TracedOp], document: Mapping[str, Any], meter: Meter
    ) -> None:
        self.op = _find(known, unboxed(document.get("name")))
        self._document, self._meter = document, meter
        for name in document:
            if name not in _FIELDS:
                raise unknown_field(name, _FIELDS)

    def has_derivatives(self) -> bool:
        sides = self.op.input_specs.values(), self.op.result_specs.values()
        return all(any(each.dtype in DIFFERENTIABLE for each in side) for side in sides)

    def _attributes(self) -> dict[str, Any]:
        """Clients ask for sizes with no config, so the example supplies what has no default."""
        op, config = self.op, self._document.get("config")
        config = {} if is_null(config) or config == [] else config  # R's empty list
        if not isinstance(config, dict):
            raise InvalidArgumentError(f"config is {brief(config)}; expected a map of attributes")
        for name in config:
            if name not in op.defaults:
                raise unknown_field(name, op.defaults or ["(none)"], "config")
        return {k: op.example[k] for k, x in op.defaults.items() if x is REQUIRED} | config

    def results(self) -> dict[str, TensorSpec]:
        """Their sizes may depend on the config."""
        op, attributes = self.op, self._attributes()
        key = f"results of {op.name}{attributes}", op.version
        specs: dict[str, TensorSpec] | None = CACHE.get(key)
        if specs is None:
            inputs = {k: 0 if x == WEAK_SCALAR else describe(x) for k, x in op.input_specs.items()}
            specs = calls.infer(op, inputs | attributes, Arguments(None, self._meter))
            CACHE.put(key, specs, len(key[0]) + _SPEC_BYTES * len(specs))
        return specs

    def _inputs(self) -> dict[str, Any]:
        specs, given = self.op.input_specs, self._document.get("input")
        if not isinstance(given, list) or len(given) != len(specs):
            sizes = [size_of(each) for each in specs.values()]
            detail = f"input is {brief(given)}; expected a list of vectors, of sizes {sizes}"
            raise InvalidShapeError(detail)
        pairs = enumerate(zip(specs, given, strict=True))
        return {name: _tensor(x, specs[name], f"input[{k}]") for k, (name, x) in pairs}

    def _choice(self, field: str, specs: Mapping[str, TensorSpec]) -> str:
        """The name of the input or the result that a derivative is by or of."""
        if not self.has_derivatives():
            raise UnsupportedFeatureError(f"{self.op.name} has no derivatives")
        index = whole(unboxed(given := self._document.get(field)))
        if index is None or not 0 <= index < len(specs):
            detail = f"{field} is {brief(given)}; expected an index from 0 to {len(specs) - 1}"
            raise InvalidArgumentError(detail)
        if specs[name := list(specs)[index]].dtype not in DIFFERENTIABLE:
            detail = f"{field} is {index}, but {name} is {specs[name].dtype}, and has no derivative"
            raise InvalidArgumentError(detail)
        return name

    def _sens(self) -> dict[str, Any]:
        key = self._choice("outWrt", results := self.results())
        return {f"{key}_grad": _tensor(self._document.get("sens"), results[key], "sens")}

    def _vec(self, field: str) -> dict[str, Any]:
        name = self._choice(field, specs := self.op.input_specs)
        return {f"{name}_tangent": _tensor(self._document.get("vec"), specs[name], "vec")}

    def _prepare(
        self, record: TracedOp, fields: Mapping[str, Any], only: Sequence[str] = ()
    ) -> BoundProgram:
        document = {**self._inputs(), **self._attributes(), **fields}
        return calls.prepare(record, document, Arguments(None, self._meter), only=only)

    def _derivative(
        self, route: str, partners: dict[str, Any], output: str, wrt: str | None = None
    ) -> BoundProgram:
        record = derivatives.record(self.op, route, [Input(k, "") for k in partners], (), {})
        chosen = {record.attributes[-1].name: wrt} if wrt else {}
        return self._prepare(record, partners | chosen, [output])

    def evaluate(self) -> BoundProgram:
        return self._prepare(self.op, {})

    def gradient(self) -> BoundProgram:
        name = self._choice("inWrt", self.op.input_specs)
        return self._derivative("grad", self._sens(), f"{name}_grad", name)

    def apply_jacobian(self) -> BoundProgram:
        tangent, key = self._vec("inWrt"), self._choice("outWrt", self.results())
        return self._derivative("jvp", tangent, f"{key}_tangent")

    def apply_hessian(self) -> BoundProgram:
        name = self._choice("inWrt1", self.op.input_specs)
        return self._derivative("hvp", self._sens() | self._vec("inWrt2"), f"{name}_hvp", name)
