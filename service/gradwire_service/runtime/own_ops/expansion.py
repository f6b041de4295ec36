"""An operator's function as nodes. It is traced once for each signature."""

import contextvars
import itertools
from collections.abc import Mapping
from typing import Any

from gradwire._array import Recording, record_function
from gradwire._core import (
    CallError,
    InvalidArgumentError,
    Node,
    TensorSpec,
    TooLargeError,
    digest_of,
    fingerprint,
)

from ...compiler.cache import CACHE
from ..reading.arguments import Arguments
from ..reading.meter import Meter
from ..reading.programs import embed
from ..reading.scope import Scope
from ..reading.steps import MAX_STEPS, Steps
from .signatures import DeclaredSignature, Signature

# What code raises for arguments that do not suit it. Anything else is a fault of the function.
_REFUSALS = ArithmeticError, AssertionError, LookupError, NotImplementedError, TypeError, ValueError
_MOST_RECORDED = 4 * MAX_STEPS  # with the steps that no result needs
_STEP_BYTES, _MOST_CHARACTERS = 2048, 500


def plain(node: Node) -> Node:
    """With no LoD, and with a dtype of its own even if it is a bare number."""
    return node.described(TensorSpec(node.dtype, node.shape))


class Expansion:
    def __init__(self, recording: Recording) -> None:
        self._steps, self._inputs = recording.steps, recording.inputs
        self._constants = {name: embed(data) for name, data in recording.constants.items()}
        self._names = {key: name for key, (name, _) in recording.results.items()}
        self.specs = {key: spec for key, (_, spec) in recording.results.items()}

    def __call__(self, inputs: Mapping[str, Node], meter: Meter, label: str) -> dict[str, Node]:
        """`label` is what an error calls each step."""
        scope = Scope(Arguments(meter=meter), {})
        given = {name: plain(inputs[parameter]) for name, parameter in self._inputs.items()}
        for name, node in (given | self._constants).items():
            scope.assign(name, node, name)
        # In a context of its own, since steps may set ON_NODE.
        contextvars.copy_context().run(Steps(scope, set(), label).add, self._steps, label)
        return {key: scope.get(name, key) for key, name in self._names.items()}


def expansion(
    name: str,
    signature: Signature | DeclaredSignature,
    specs: Mapping[str, TensorSpec],
    attributes: Mapping[str, Any],
    meter: Meter,
) -> Expansion:
    key = digest_of(f"traced {name}{fingerprint(dict(specs))}{fingerprint(attributes)}".encode())
    found: Expansion | None = CACHE.get(key)
    if found:
        return found
    meter.expect_slow_work()
    recorded = itertools.count(1)

    def on_step() -> None:
        meter.add_nodes(1)
        if next(recorded) > _MOST_RECORDED:
            raise TooLargeError(f"it takes over {_MOST_RECORDED} steps; a long loop needs scan")

    try:
        recording = record_function(lambda given: signature.call(given, attributes), specs, on_step)
    except _REFUSALS as error:
        kind = (
            type(error) if isinstance(error, CallError) and error.status else InvalidArgumentError
        )
        cause = str(error)[:_MOST_CHARACTERS] or f"it raised {type(error).__name__}"
        raise kind(f"{name}: {cause}") from error
    except SystemExit as error:
        raise RuntimeError(f"{name} tried to exit") from error
    held = sum(data.nbytes for data in recording.constants.values())
    meter.add_bytes(held)
    CACHE.put(key, found := Expansion(recording), _STEP_BYTES * next(recorded) + held)
    return found
