"""Reading the body of /v1/run. All of it is validated before any step runs."""

import contextvars
import marshal
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gradwire._core import (
    BOOLEAN,
    FLOATS,
    Attribute,
    CallError,
    InvalidArgumentError,
    InvalidShapeError,
    MalformedBodyError,
    Node,
    TooLargeError,
    brief,
    check_differentiable,
    digest_of,
    full,
    gradients,
    tangents,
    tracking_origins,
)
from gradwire._wire import EncodedList, as_list, is_null, plain_reference

from ...compiler.explain import explain
from ...compiler.profiling import TimedPlan
from ..store.stored_programs import OwnPrograms
from .arguments import Arguments
from .programs import BoundProgram, Program, cached_program, compile_program
from .scope import Scope, check_known, field_of
from .steps import MAX_STEPS, Steps
from .versions import any_retired

_TEXT_FIELDS = ("steps", "loss", "out_grads", "tangents", "fetch", "keep")
_FLAGS = {name: Attribute(name, BOOLEAN, False, "") for name in ("store", "explain", "profile")}
_FIELDS = ("inputs", *_TEXT_FIELDS, "program", "also_fetch", *_FLAGS)
_TEXT_BYTES_PER_STEP = 64


def _loss_seeds(scope: Scope, document: Mapping[str, Any]) -> list[tuple[Node, Node]]:
    if is_null(document.get("loss")):
        return scope.pairs(document, "out_grads")
    if document.get("out_grads"):
        raise InvalidArgumentError("give loss or out_grads, not both", "out_grads")
    loss = scope.get(document["loss"], "loss")
    check_differentiable(loss.spec, "loss")
    if loss.shape or loss.dtype not in FLOATS:
        detail = f"loss is {loss.dtype} of shape {brief(loss.shape)}; it must be real and 0-d"
        raise InvalidShapeError(f"{detail}. Reduce it with sum or mean, or give out_grads", "loss")
    return [(loss, full(loss, 1))]


def _results(
    scope: Scope, document: Mapping[str, Any], fields: Mapping[str, str]
) -> dict[str, Node]:
    """The node for each name asked for. `fields` says where it was asked for."""
    modes: dict[str, tuple[Callable[..., list[Node]], list[tuple[Node, Node]], str]] = {
        "@GRAD": (gradients, _loss_seeds(scope, document), "loss or out_grads"),
        "@TANGENT": (tangents, scope.pairs(document, "tangents"), "tangents"),
    }
    scope.add_nodes(seed for _, seeds, _ in modes.values() for _, seed in seeds)
    forward = list(scope.order)
    results: dict[str, Node] = {}
    for suffix, (differentiate, seeds, needs) in modes.items():
        names = [name for name in fields if name.endswith(suffix)]
        wanted = [scope.get(name.removesuffix(suffix), fields[name]) for name in names]
        for name, node in zip(names, wanted, strict=True):
            if not seeds:
                raise InvalidArgumentError(f"{brief(name)} needs {needs}", fields[name])
            check_differentiable(node.spec, name[:60].removesuffix(suffix))
        if names:
            derivatives = differentiate(forward, seeds, wanted, scope.add_nodes)
            scope.add_nodes(derivatives)
            results |= dict(zip(names, derivatives, strict=True))
    return {name: results.get(name) or scope.get(name, field) for name, field in fields.items()}


def _wanted(document: Mapping[str, Any]) -> dict[str, str]:
    """Each name that is asked for, and whether in `fetch` or `keep`."""
    fields: dict[str, str] = {}
    for field in ("fetch", "keep"):
        names = field_of(document, field, list)
        if len(names) > 2 * MAX_STEPS:
            raise TooLargeError(
                f"{field} has {len(names)} names; the most is {2 * MAX_STEPS}", field
            )
        for name in as_list(names):
            if type(name) is not str:
                raise InvalidArgumentError(f"{field} contains {brief(name)}; expected names", field)
            if fields.setdefault(name, field) != field:
                raise InvalidArgumentError(f"{brief(name)} is both fetched and kept", field)
    return fields


def _compile(document: Mapping[str, Any], scope: Scope, arguments: Arguments) -> Program:
    steps = document.get("steps")
    steps = steps.decode() if type(steps) is EncodedList else field_of(document, "steps", list)
    fields = _wanted(document)
    scope.meter.expect(len(steps) + len(fields))
    varied = {name.removesuffix("@GRAD") for name in fields if name.endswith("@GRAD")}
    varied.update(field_of(document, "tangents", dict))
    Steps(scope, varied).add(steps, "steps")
    results = _results(scope, document, fields)
    fetch, keep = ({n: results[n] for n in fields if fields[n] == f} for f in ("fetch", "keep"))
    return compile_program(arguments, fetch, keep, scope.order)


def _text(document: Mapping[str, Any]) -> bytes:
    """All but the inputs. marshal serves only as a quick, exact way to bytes and back."""
    text = {name: document[name] for name in _TEXT_FIELDS if not is_null(document.get(name))}
    if type(text.get("steps")) is EncodedList:
        text["encoded steps"] = text.pop("steps").data
    try:
        return marshal.dumps(text, 2)
    except ValueError:  # the one ext type that msgpack decodes by itself
        raise MalformedBodyError("the program contains a timestamp, which no field takes") from None


def _document(text: bytes) -> dict[str, Any]:
    document: dict[str, Any] = marshal.loads(text)
    if "encoded steps" in document:
        document["steps"] = EncodedList(memoryview(document.pop("encoded steps")))
    return document


def _program(
    digest: bytes,
    document: Callable[[], Mapping[str, Any]],
    inputs: Mapping[str, Any],
    arguments: Arguments,
    profiles: bool = False,
) -> Program:
    """A program that has been seen before, with inputs of these shapes, is not read again."""
    for name, value in inputs.items():
        arguments.read(plain_reference(value), f"inputs.{name[:60]}")
        arguments.meter.add_nodes(1)
    kinds = [(name, isinstance(value, dict)) for name, value in inputs.items()]
    key = digest_of(digest + marshal.dumps((kinds, arguments.signature(), profiles), 2))
    if program := cached_program(key):
        with suppress(CallError):  # reading the steps says which of them is at fault
            for name, dtype in program.rereads:
                arguments.read(inputs[name], name, dtype)
            return program
    while True:  # a reload on the way could leave it with ops of two versions
        del arguments[len(inputs) :]
        arguments.meter.versions.clear()
        scope = Scope(arguments, inputs)
        # In a context of its own, since steps may set ON_NODE.
        with tracking_origins(with_steps=profiles):
            program = contextvars.copy_context().run(_compile, document(), scope, arguments)
        if len(program.versions) < 2 or not any_retired(program.versions):
            break
    program.rereads = tuple(scope.rereads)
    program.cache_as(key)
    return program


def read_run(
    document: Mapping[str, Any], arguments: Arguments, stored: OwnPrograms
) -> tuple[BoundProgram | None, dict[str, str]]:
    """The program, unless it is only to be explained, and the reply's fields but `outputs`."""
    check_known(document, _FIELDS)
    stores, explains, profiles = (x.read(document.get(k) or False) for k, x in _FLAGS.items())
    inputs, reply = field_of(document, "inputs", dict), {}
    if is_null(document.get("program")):
        digest = digest_of(text := _text(document))
        program = _program(digest, lambda: document, inputs, arguments, profiles)
    else:
        if extra := [name for name in _TEXT_FIELDS if not is_null(document.get(name))]:
            raise InvalidArgumentError(
                f"a stored program has its own {extra[0]}; send only inputs", extra[0]
            )
        digest, text = stored.find(field_of(document, "program", str))

        def recall() -> dict[str, Any]:
            arguments.meter.expect(len(text) // _TEXT_BYTES_PER_STEP)
            return _document(text)

        program = _program(digest, recall, inputs, arguments, profiles)
    if profiles:
        program = replace(program, plan=TimedPlan(program.plan), fetch={}, keep={})
    also_fetch = as_list(field_of(document, "also_fetch", list))
    bound = BoundProgram(program, arguments, also_fetch) if profiles or not explains else None
    if stores:
        reply["program"] = stored.add(digest, text)
    if explains or profiles:
        reply["explanation"] = explain(program.plan)
    return bound, reply


def read_program(document: Mapping[str, Any], arguments: Arguments | None = None) -> BoundProgram:
    """For a program that is neither stored nor explained."""
    check_known(document, ("inputs", *_TEXT_FIELDS))
    arguments = Arguments() if arguments is None else arguments
    inputs = field_of(document, "inputs", dict)
    program = _program(digest_of(_text(document)), lambda: document, inputs, arguments)
    return BoundProgram(program, arguments)
