"""An ONNX file as weights and steps. All that is not supported is refused here, by name."""

import inspect
import math
import typing
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from .._core import COMPLEX, DTYPES, DType, TensorSpec, brief
from .._core.errors import InvalidArgumentError
from ._model import OF_SHAPES, Branches, Graph, Model, Step
from ._rules import RULES, Tensor

OLDEST_OPSET, NEWEST_OPSET = 11, 29
_STANDARD = "", "ai.onnx"  # two names of one domain
_DTYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(each): each
    for each in DTYPES.values()
    if each not in COMPLEX
}

# What a value depends on: a constant is its array, and the others are one of these.
_SHAPES, _VALUES = "the inputs' shapes", "the inputs' values"
_Scope: typing.TypeAlias = ChainMap[str, Any]


@contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, DecodeError, onnx.defs.SchemaError) as error:
        raise InvalidArgumentError(f"{what}: {error}") from None


def _dtype(code: int) -> DType:
    if code not in _DTYPES:
        raise ValueError(f"the dtype {onnx.TensorProto.DataType.Name(code)} is not supported")
    return _DTYPES[code]


def _spec(value: onnx.ValueInfoProto) -> TensorSpec:
    with _naming(value.name):
        if not value.type.tensor_type.HasField("shape"):
            raise ValueError("a model's inputs and results must be tensors of a declared rank")
        sizes = value.type.tensor_type.shape.dim
        shape = tuple(max(n.dim_value, -1) if n.HasField("dim_value") else -1 for n in sizes)
        return TensorSpec(_dtype(value.type.tensor_type.elem_type), shape)


def _frozen(array: NDArray[Any]) -> NDArray[Any]:
    """In row-major order, over memory that nothing can write to. A server then needs no copy."""
    if array.flags.writeable or not array.flags.c_contiguous:
        return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
    return array


def _check_literal(parameter: inspect.Parameter, value: Any) -> None:
    allowed = typing.get_args(parameter.annotation)
    if typing.get_origin(parameter.annotation) is Literal and value not in allowed:
        only = ", ".join(map(repr, allowed))
        raise ValueError(f"{parameter.name}={brief(value)} is not supported, only {only}")


def _names_read(graph: onnx.GraphProto) -> set[str]:
    inner = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
    names = {name for node in graph.node for name in node.input if name}
    return names.union((each.name for each in graph.output), *map(_names_read, inner))


class _Reader:
    def __init__(self, path: Path, opset: int, names_read: set[str]) -> None:
        self._path, self._opset, self._names_read = path, opset, names_read

    def _external(self, tensor: onnx.TensorProto, size: int) -> bytes:
        where = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = where.get("location", ""), int(where.get("offset", 0))
        file: Path = self._path.parent / location
        # A model that is a link, as in a hub's cache, may have its weights beside its target.
        folders = self._path.parent.resolve(), self._path.resolve().parent
        if not any(map(file.resolve().is_relative_to, folders)):
            raise ValueError(f"its data is at {location!r}, outside the model's folder")
        if file.exists() and not file.is_file():
            raise ValueError(f"its data is at {location!r}, which is not a file")
        with file.open("rb") as stream:
            if int(where.get("length", size)) != size or offset + size > file.stat().st_size:
                raise ValueError(f"{location!r} does not have its {size} bytes at {offset}")
            stream.seek(offset)
            return stream.read(size)

    def _array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        with _naming(f"the tensor {tensor.name!r}"):
            dtype = _dtype(tensor.data_type)
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"it has the shape {list(tensor.dims)}")
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return _frozen(onnx.numpy_helper.to_array(tensor))
            data = self._external(tensor, math.prod(tensor.dims) * dtype.itemsize)
            return np.frombuffer(data, dtype).reshape(tensor.dims)

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self._array(value)
        if attribute.name == "to":
            return _dtype(value)
        return value.decode() if isinstance(value, bytes) else value

    def _step(self, node: onnx.NodeProto, label: str, scope: _Scope) -> Step:
        schema, rule = onnx.defs.get_schema(node.op_type, self._opset), RULES[node.op_type]
        oldest = onnx.defs.get_schema(node.op_type, max(self._opset, OLDEST_OPSET)).since_version
        if not oldest <= schema.since_version <= NEWEST_OPSET:
            known = f"export with an opset from {OLDEST_OPSET} to {NEWEST_OPSET}"
            raise ValueError(f"its version in opset {self._opset} is not supported; {known}")
        parameters = rule.signature.parameters
        for place, name in enumerate(node.output):
            if place >= rule.most_results and name in self._names_read:
                raise ValueError(f"its result {place}, {name!r}, is not supported")
        given = {k: a.default_value for k, a in schema.attributes.items() if a.default_value.type}
        given |= {each.name: each for each in node.attribute}
        if unknown := given.keys() - (parameters.keys() & schema.attributes.keys()):
            raise ValueError(f"the attribute {min(unknown)} is not supported")
        attributes = {name: self._attribute(each) for name, each in given.items()}
        facts = {"version": schema.since_version, "results": len(list(filter(None, node.output)))}
        attributes |= {name: facts[name] for name in facts if name in parameters}
        for name, value in attributes.items():
            _check_literal(parameters[name], value)
        inputs = list(node.input)
        while inputs and not inputs[-1]:
            inputs.pop()
        if not schema.min_input <= len(inputs) <= schema.max_input:
            raise ValueError(f"it cannot have {len(inputs)} inputs")
        positional = [each for each in parameters.values() if each.kind < each.KEYWORD_ONLY][1:]
        if positional and positional[-1].kind is inspect.Parameter.VAR_POSITIONAL:
            positional += positional[-1:] * len(inputs)
        if unread := [name for name in inputs[len(positional) :] if name]:
            raise ValueError(f"its input {unread[0]!r} is not supported")
        try:
            rule.signature.bind(np, *inputs, **attributes)
        except TypeError as error:
            raise ValueError(error) from None
        is_tensor = [each.annotation in (Tensor, each.empty) for each in positional[: len(inputs)]]
        for name, parameter, takes_array in zip(inputs, positional, is_tensor, strict=False):
            if name and not takes_array:
                _check_literal(parameter, _static(name, scope))
        return Step(node.op_type, label, rule, inputs, is_tensor, attributes, list(node.output))

    def _branches(self, node: onnx.NodeProto, scope: _Scope) -> Branches:
        _static(node.input[0], scope)
        bodies = {each.name: each.g for each in node.attribute}
        scopes = {name: scope.new_child() for name in ("then_branch", "else_branch")}
        yes, no = (self.graph(bodies[name], inner) for name, inner in scopes.items())
        for name, a, b in zip(node.output, yes.outputs, no.outputs, strict=True):
            sources = scopes["then_branch"][a], scopes["else_branch"][b]
            scope[name] = _VALUES if any(each is _VALUES for each in sources) else _SHAPES
        return Branches(node.input[0], yes, no, list(node.output))

    def graph(self, graph: onnx.GraphProto, scope: _Scope) -> Graph:
        """Nodes that read only constants are computed here, once."""
        if graph.sparse_initializer:
            raise ValueError("sparse initializers are not supported")
        scope.update((each.name, self._array(each)) for each in graph.initializer)
        steps: list[Step | Branches] = []
        for number, node in enumerate(graph.node):
            label = f"node {repr(node.name) if node.name else number} ({node.op_type})"
            with _naming(label):
                if node.domain not in _STANDARD or node.op_type not in (*RULES, "If"):
                    name = f"{node.domain}.{node.op_type}".lstrip(".")
                    raise ValueError(f"the operator {name} is not supported")
                if missing := [name for name in node.input if name and name not in scope]:
                    raise ValueError(f"nothing before it gives {missing[0]!r}")
                if node.op_type == "If":
                    steps.append(self._branches(node, scope))
                    continue
                step = self._step(node, label, scope)
            sources = [scope[name] for name in step.inputs if name]
            if step.rule.folds and all(isinstance(each, np.ndarray) for each in sources):
                found = step.run(scope, None)
                if all(isinstance(each, np.ndarray) for each in found.values()):
                    scope.update((name, _frozen(each)) for name, each in found.items())
                    continue
            folds = step.rule.folds and not any(each is _VALUES for each in sources)
            scope.update(
                dict.fromkeys(node.output, _SHAPES if folds or step.op in OF_SHAPES else _VALUES)
            )
            steps.append(step)
        outputs = [each.name for each in graph.output]
        if missing := [name for name in outputs if name not in scope]:
            raise ValueError(f"nothing gives the result {missing[0]!r}")
        needed = set(outputs).union(
            *(each.inputs if isinstance(each, Step) else self._names_read for each in steps)
        )
        own = scope.maps[0].items()
        constants = {k: each for k, each in own if isinstance(each, np.ndarray) and k in needed}
        return Graph(constants, steps, outputs)


def _static(name: str, scope: _Scope) -> Any:
    """The numbers in a value that must be known while tracing, if they are known already."""
    if scope[name] is _VALUES:
        raise ValueError(f"{name!r} depends on {_VALUES}; it may depend only on {_SHAPES}")
    return scope[name] if scope[name] is _SHAPES else scope[name].tolist()


def read(path: str | PathLike[str]) -> Model:
    file = Path(path)
    with _naming(file.name):
        model = onnx.load_model_from_string(file.read_bytes())
        if not model.graph.output:
            raise ValueError("it is not an ONNX model, or has no results")
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        opset = max((n.version for n in model.opset_import if n.domain in _STANDARD), default=0)
        if opset > onnx.defs.onnx_opset_version():
            raise ValueError(f"opset {opset} is not supported by this version of the onnx package")
        weights = {each.name for each in model.graph.initializer}
        inputs = {each.name: _spec(each) for each in model.graph.input if each.name not in weights}
        reader = _Reader(file, opset, _names_read(model.graph))
        graph = reader.graph(model.graph, ChainMap(dict.fromkeys(inputs, _VALUES)))
        outputs = {each.name: _spec(each) for each in model.graph.output}
    return Model(
        file.stem, model.doc_string or f"The ONNX model {file.name}.", graph, inputs, outputs
    )
