"""jit, which traces a function once and has the server store its program, and explain."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from .._core import (
    CallError,
    TensorSpec,
    TooLargeError,
    UnknownProgramError,
    UnknownTensorError,
    brief,
    bytes_of,
)
from .._core.errors import TracingError
from .._http.call import Work
from . import trees
from .array import Array
from .effects import Effects, call_directly, stand_in, strides_of
from .evaluation import carry_out, check_concrete, device_of, evaluate, finish, keep, settle
from .operands import from_host, to_dtype
from .outputs import is_array_like
from .pieces import large_unsent, send_ahead
from .programs import ProgramWriter, forget_kept, is_small, run_call
from .static import Static, is_hashable
from .tracing import is_tracing, record_call, trace
from .values import Habit, Value, clock

_MOST_PREFETCHED_BYTES = 4 << 20
MOST_SIGNATURES = 256  # that one function remembers

_Statics: TypeAlias = tuple[tuple[int | str, Static], ...]  # each with its position or name


def _argument(leaf: Any) -> Value:
    """A NumPy array is not copied, since it is sent before the call returns."""
    if isinstance(leaf, Array):
        return leaf._value
    if not is_array_like(leaf):
        raise TracingError(
            f"the argument {brief(leaf)} is not an array; name it in static_argnames, or give its "
            'field of a dataclass metadata={"static": True}'
        )
    return from_host(leaf, copy=False)


class Traced:
    """A function's program for one signature. Unless it `keeps`, large results come back too."""

    def __init__(
        self, f: Callable[[list[Value]], list[Value]], like: Sequence[Value], keeps: bool = True
    ) -> None:
        start = next(clock)
        inputs = [Value(each.spec, weak=each.weak) for each in like]
        self.body = trace(lambda: f(inputs), inputs)
        # An array from outside the function is an input, so that it is computed only once.
        program = self.program = ProgramWriter(
            self.body.outputs, lambda _, step: step.order > start
        )
        self.places = {program.inputs[v]: k for k, v in enumerate(inputs) if v in program.inputs}
        self.constants = {name: v for v, name in program.inputs.items() if name not in self.places}
        # Results that are one value have one name, so that none can delete another's tensor.
        self._names = [program.name(each) for each in self.body.outputs]
        self._results = dict(zip(self._names, self.body.outputs, strict=True))
        self._habits = {
            name: Habit() for name, each in self._results.items() if keeps and not is_small(each)
        }
        fetched = [name for name in self._results if name not in self._habits]
        self.text = {"steps": program.steps, "fetch": fetched, "keep": list(self._habits)}
        self.id: str | None = None
        self._stores = True
        self._is_placed = any(each.device for each in self.body.outputs)

    def device(self, arguments: Sequence[Value]) -> Any:
        return device_of([*arguments, *self.body.outputs])

    def inputs(self, arguments: Sequence[Value]) -> dict[str, Value]:
        return {name: arguments[k] for name, k in self.places.items()} | self.constants

    def ready(self, client: Any, inputs: Mapping[str, Value]) -> Work[None]:
        """Compute the inputs that are still steps, and keep the large constants on the server."""
        if any(v.step or (v.kept and v.kept.client is not client) for v in inputs.values()):
            yield from evaluate(client, list(inputs.values()))
        for each in self.constants.values():
            if each.kept is None and not is_small(each):
                yield from keep(client, each)

    def _likely_read(self) -> list[str]:
        """The kept results that were read after the last call. A read would cost a round trip."""
        names, room = [], _MOST_PREFETCHED_BYTES
        for name, habit in self._habits.items():
            if habit.was_read and (size := bytes_of(self._results[name].spec)) <= room:
                names.append(name)
                room -= size
            habit.was_read = False
        return names

    def run(
        self, client: Any, inputs: Mapping[str, Value], resends: bool = True
    ) -> Work[list[Value]]:
        yield from self.ready(client, inputs)
        fields: dict[str, Any] = {"also_fetch": likely} if (likely := self._likely_read()) else {}
        fields |= {"program": self.id} if self.id else {**self.text, "store": self._stores}
        try:
            reply = yield run_call(client, fields, inputs, bool(self.text["keep"]))
        except CallError as error:
            if isinstance(error, UnknownProgramError) and "program" in fields:
                self.id = None
            elif isinstance(error, TooLargeError) and likely:
                self._habits.clear()
            elif isinstance(error, TooLargeError) and error.field == "store":
                self._stores = False
            elif isinstance(error, TooLargeError) and (unsent := large_unsent(inputs.values())):
                yield from send_ahead(client, unsent)
            elif isinstance(error, UnknownTensorError) and resends and forget_kept(inputs.values()):
                resends = False
            else:
                raise self.program.located(error) from None
        else:
            self.id = reply.get("program", self.id)
            is_placed = self._is_placed or any(each.device for each in inputs.values())
            return self._values(client, client if is_placed else None, reply["outputs"])
        return (yield from self.run(client, inputs, resends))

    def _values(self, client: Any, device: Any, outputs: dict[str, Any]) -> list[Value]:
        values = {}
        for name, traced in self._results.items():
            values[name] = value = Value(traced.spec, device=device, default_device=client)
            settle(value, client, outputs[name])
            if value.kept:
                value.habit, value.prefetched = self._habits.get(name), outputs.get(f"{name}@DATA")
        return [values[name] for name in self._names]

    def record(self, arguments: Sequence[Value]) -> list[Value]:
        """The call as a step, which runs when its results are read."""
        copies = [
            from_host(v.host_array()) if v.data is not None and not v.is_held else v
            for v in arguments
        ]
        return record_call(self.body, copies)


class _Signature:
    """Parts a call's arguments into the static ones and the arrays."""

    def __init__(self, f: Callable[..., Any], names: Iterable[str], numbers: Iterable[int]) -> None:
        self._f, self.names, self.numbers = f, frozenset(names), tuple(numbers)
        self._keys: set[int | str] = {*self.names, *self.numbers}
        if not self._keys:
            return
        for field, given, kind in (("names", self.names, str), ("nums", self.numbers, int)):
            if wrong := [each for each in given if type(each) is not kind]:
                detail = f"static_arg{field} has {brief(wrong[0])}, which is no {kind.__name__}"
                raise TracingError(
                    f"{detail}; names go in static_argnames, positions in static_argnums"
                )
        parameters = inspect.signature(f).parameters.values()
        kinds = {each.kind for each in parameters}
        positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        unknown = self.names - {each.name for each in parameters}
        if unknown and inspect.Parameter.VAR_KEYWORD not in kinds:
            raise TracingError(f"static_argnames has {min(unknown)!r}, which is no parameter")
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            count = len(positional)
            if beyond := [k for k in self.numbers if not -count <= k < count]:
                detail = (
                    f"static_argnums has {beyond[0]}, but there are {count} positional parameters"
                )
                raise TracingError(detail)
            self._keys = {*self.names, *(k % count for k in self.numbers)}
        # An argument is static whether it is passed by position or by name.
        for spellings in enumerate(positional):
            if self._keys.intersection(spellings):
                self._keys.update(spellings)

    def split(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, _Statics]:
        """A tree of the arguments, with None for each static one, and then those."""
        if not self._keys:
            return (args, kwargs or None), ()
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        keys = self._keys | {k + len(args) for k in self.numbers if k < 0 and k in self._keys}
        static = tuple((key, Static(x)) for key, x in given.items() if key in keys)
        for key, _ in static:
            if not is_hashable(given[key]):
                raise TracingError(f"the static argument {key} must be hashable")
            given[key] = None
        return ([given[k] for k in range(len(args))], {k: given[k] for k in kwargs}), static

    def call(self, static: _Statics, tree: Any) -> Any:
        (args, kwargs), fixed = tree, {key: each.value for key, each in static}
        kwargs = {key: fixed.get(key, x) for key, x in (kwargs or {}).items()}
        return self._f(*(fixed.get(k, x) for k, x in enumerate(args)), **kwargs)

    def trace(
        self, static: _Statics, tree: Any, arguments: Sequence[Value]
    ) -> tuple[Traced, Effects]:
        (leaves, structure), effects = trees.flatten(tree), Effects()

        def run(inputs: list[Value]) -> list[Value]:
            stand_ins = list(map(stand_in, leaves, inputs))
            return effects.record(functools.partial(self.call, static), structure, stand_ins)

        return Traced(run, arguments), effects


def _several(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def jit(
    f: Callable[..., Any],
    static_argnames: str | Iterable[str] = (),
    static_argnums: int | Iterable[int] = (),
) -> Callable[..., Any]:
    """`f` as a program that the server stores. A call sends only its id and the arguments.

    `f` is traced once for each set of shapes, dtypes, LoDs and static arguments, and again if an
    array that it closes over has changed. One round trip computes all the results. Small ones come
    back with it, and the rest stay on the server. A static argument, given by its name or its
    position, reaches `f` as it is. It must be hashable.

    Example:
        @gradwire.jit
        def step(w, data):
            return w - 0.1 * gradwire.grad(loss)(w, data)
    """
    signature = _Signature(f, _several(static_argnames), _several(static_argnums))
    known: dict[Hashable, tuple[Traced, Effects]] = {}

    @functools.wraps(f)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        tree, static = signature.split(args, kwargs)
        if is_tracing():  # it becomes part of the outer program
            return call_directly(functools.partial(signature.call, static), tree)
        leaves, structure = trees.flatten(tree)
        arguments = [_argument(each) for each in leaves]
        kinds = [(v.spec.dtype, v.spec.shape, v.spec.lod, v.weak) for v in arguments]
        key = structure, static, *kinds, *map(strides_of, leaves)
        if (found := known.get(key)) is None or found[1].closure.is_stale():
            if found is None and len(known) >= MOST_SIGNATURES:
                known.pop(next(iter(known)), None)
            found = known[key] = signature.trace(static, tree, arguments)
        traced, effects = found
        if not effects.fits(tree, leaves):
            return call_directly(functools.partial(signature.call, static), tree)
        check_concrete(arguments)
        client = traced.device(arguments)
        if not client._is_async:
            computed = finish(client, traced.run(client, traced.inputs(arguments)))
        elif any(each.spec.lod for each in traced.body.outputs):  # which `record` would drop
            return call_directly(functools.partial(signature.call, static), tree)
        else:
            computed = traced.record(arguments)
        return effects.apply(tree, leaves, computed)

    wrapped._static = signature.names, signature.numbers  # type: ignore[attr-defined]
    return wrapped


def explain(f: Callable[..., Any], profile: bool = False) -> Callable[..., Any]:
    """A function that describes what `jit(f)` would run: its kernels, and the peak of memory.

    Nothing is computed or sent but the shapes, so a TensorSpec may stand for an argument. With
    `profile`, it runs as well, and each kernel has its time, its shapes and your lines of code.

    Example:
        print(gradwire.explain(gradwire.grad(loss), profile=True)(w, data))
    """
    signature = _Signature(f, *getattr(f, "_static", ((), ())))

    def described(leaf: Any) -> Value:
        if isinstance(leaf, TensorSpec):
            if profile:
                raise TracingError(
                    "a profile runs the function, so it needs arrays, not a TensorSpec"
                )
            return Value(
                TensorSpec(to_dtype(leaf.dtype), tuple(leaf.shape), tuple(map(tuple, leaf.lod)))
            )
        return _argument(leaf)

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        tree, static = signature.split(args, kwargs)
        arguments = [described(each) for each in trees.flatten(tree)[0]]
        traced = signature.trace(static, tree, arguments)[0]
        client, inputs = traced.device(arguments), traced.inputs(arguments)

        def describe() -> Work[Any]:
            shapes = {name: Value(each.spec) for name, each in inputs.items()}
            reply = yield run_call(client, {**traced.text, "explain": True}, shapes, False)
            return reply["explanation"]

        def measure() -> Work[Any]:
            check_concrete(arguments)
            yield from traced.ready(client, inputs)
            try:
                for _ in range(2):  # the first time, the system has yet to map the memory
                    reply = yield run_call(client, {**traced.text, "profile": True}, inputs, False)
            except CallError as error:
                raise traced.program.located(error) from None
            return traced.program.with_lines(reply["explanation"])

        return carry_out(client, measure() if profile else describe())

    return wrapped
