"""`gradwire.op`, and the tracing that a server does of such a function."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, TypeVar, overload

from numpy.typing import NDArray

from .._core import WEAK_SCALAR, TensorSpec, brief
from .._core.errors import TracingError
from .array import Array
from .closures import Closure
from .copies import HOLD
from .devices import DEFAULT
from .operands import to_value
from .outputs import is_array_like
from .programs import ProgramWriter
from .tracing import setting, trace
from .values import ON_STEP, Value

F = TypeVar("F", bound=Callable[..., Any])


class Definition(NamedTuple):
    function: Callable[..., Any]
    example: Mapping[str, Any] | None
    # If a model's file declares them, with -1 for a size that varies. The function then takes its
    # inputs as keywords.
    inputs: Mapping[str, TensorSpec] | None = None
    outputs: Mapping[str, TensorSpec] | None = None


_DEFINED: ContextVar[list[Definition] | None] = ContextVar("gradwire.defined_ops", default=None)


@overload
def op(function: F, /) -> F: ...
@overload
def op(*, example: Mapping[str, Any] | None = None) -> Callable[[F], F]: ...
def op(function: Any = None, /, *, example: Mapping[str, Any] | None = None) -> Any:
    """Have `gradwire serve --ops FILE` serve this function of arrays, with its gradient.

    Positional parameters are tensors, and keyword-only ones are attributes. The function itself is
    unchanged. `example` is the fields of one call, which the server tries at start and documents.

    Example:
        @gradwire.op(example={"x": [3.0, 4.0]})
        def length(x, *, scale: float = 1.0):
            return scale * xp.sqrt(xp.sum(x * x))
    """
    if function is None:
        return lambda function: op(function, example=example)  # type: ignore[call-overload]
    if not callable(function):
        raise TypeError("gradwire.op takes a function, or example= as a keyword")
    if (defined := _DEFINED.get()) is not None:
        defined.append(Definition(function, example))
    return function


class _NoServer:
    """The default device within a server, which must not become the client of another."""

    _is_async, session, url = False, "", ""

    def _send(self, call: Any) -> NoReturn:
        raise TracingError("an op's code cannot read an array's values; compute constants in NumPy")


@contextmanager
def collecting_ops() -> Iterator[list[Definition]]:
    """Gives a list of the ops that are defined within the block."""
    defined: list[Definition] = []
    with setting(_DEFINED, defined), setting(DEFAULT, _NoServer()):
        yield defined


class Recording(NamedTuple):
    """A function as the steps of a program."""

    steps: list[dict[str, Any]]
    inputs: dict[str, str]  # for the name of each argument that is read, its parameter
    constants: dict[str, NDArray[Any]]
    results: dict[str, tuple[str, TensorSpec]]  # for each key, its name among the steps


def record_function(
    f: Callable[[dict[str, Array]], Any],
    specs: Mapping[str, TensorSpec],
    on_step: Callable[[], None],
    hold: Callable[[NDArray[Any]], NDArray[Any]],
) -> Recording:
    """`on_step` is called for each step that is recorded, and may raise to stop.

    `hold` is given each large NumPy array as it is used, and gives one that keeps those values.
    """
    inputs = {
        name: Value(TensorSpec(spec.dtype, spec.shape), weak=spec == WEAK_SCALAR)
        for name, spec in specs.items()
    }
    results: dict[str, Value] = {}

    def run() -> list[Value]:
        found = f({name: Array(value) for name, value in inputs.items()})
        for key, each in (found if isinstance(found, Mapping) else {"out": found}).items():
            if not (isinstance(key, str) and key and is_array_like(each)):
                given = f"{type(each).__name__} for {brief(key)}"
                raise TracingError(f"it returned a {given}; return an array, or a dict of them")
            results[key] = to_value(each)
        if not results:
            raise TracingError("it returned an empty dict")
        return list(results.values())

    with (
        setting(DEFAULT, _NoServer()),
        setting(ON_STEP, on_step),
        setting(HOLD, hold),
        Closure() as closure,
    ):
        program = ProgramWriter(trace(run, list(inputs.values())).outputs)
    closure.refuse_assignments("an op", "assign to a .copy()")
    given = {program.inputs[v]: name for name, v in inputs.items() if v in program.inputs}
    constants = {name: v.data for v, name in program.inputs.items() if v.data is not None}
    if len(given) + len(constants) < len(set(program.inputs.values())):
        raise TracingError("it uses an array that is on a server; use a NumPy array")
    named = {key: (program.name(value), value.spec) for key, value in results.items()}
    return Recording(program.steps, given, constants, named)
