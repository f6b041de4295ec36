"""An operator's function as nodes. It is traced once for each signature."""

import contextvars
import itertools
import weakref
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
from ..reading.scope import Scope
from ..reading.steps import MAX_STEPS, Steps
from ..reading.weights import WEIGHTS, Weight
from .constants import constant_node
from .signatures import DeclaredSignature, Signature

# What code raises for arguments that do not suit it. Anything else is a fault of the function.
_REFUSALS = ArithmeticError, AssertionError, LookupError, NotImplementedError, TypeError, ValueError
_MOST_RECORDED = 4 * MAX_STEPS  # with the steps that no result needs
_STEP_BYTES, _MOST_CHARACTERS = 2048, 500
# Each function keeps the weights of its first trace, whatever becomes of that trace in the cache.
_FIRST_WEIGHTS = weakref.WeakKeyDictionary[object, set[Weight]]()


def plain(node: Node) -> Node:
    """With no LoD, and with a dtype of its own even if it is a bare number."""
    return node.described(TensorSpec(node.dtype, node.shape))


class Expansion:
    def __init__(self, recording: Recording, weights: set[Weight], meter: Meter) -> None:
        self.weights, self.versions = weights, frozenset(meter.versions)
        self._steps, self._inputs = recording.steps, recording.inputs
        self._constants = {k: constant_node(x, weights) for k, x in recording.constants.items()}
        self._names = {key: name for key, (name, _) in recording.results.items()}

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
    key = signature, digest_of(f"{fingerprint(dict(specs))}{fingerprint(attributes)}".encode())
    found: Expansion | None = CACHE.get(key)
    if found:
        return found
    meter.expect_slow_work()
    recorded, weights = itertools.count(1), set[Weight]()

    def on_step() -> None:
        meter.add_nodes(1)
        if next(recorded) > _MOST_RECORDED:
            raise TooLargeError(f"it takes over {_MOST_RECORDED} steps; a long loop needs scan")

    try:
        recording = record_function(
            lambda given: signature.call(given, attributes),
            specs,
            on_step,
            lambda array: WEIGHTS.hold(array, weights).view,
        )
    except _REFUSALS as error:
        kind = (
            type(error) if isinstance(error, CallError) and error.status else InvalidArgumentError
        )
        cause = str(error)[:_MOST_CHARACTERS] or f"it raised {type(error).__name__}"
        raise kind(f"{name}: {cause}") from error
    except SystemExit as error:
        raise RuntimeError(f"{name} tried to exit") from error
    found = Expansion(recording, weights, meter)
    for each in _FIRST_WEIGHTS.setdefault(signature, weights):
        each.keepers.add(signature)
    CACHE.put(key, found, _STEP_BYTES * (next(recorded) + len(recording.constants)))
    return found
