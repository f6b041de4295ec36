"""Steps as the text of a program, and the call that runs it."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._calls import routes
from .._core import CallError, InvalidArgumentError, Tensor, bytes_of
from .._core.errors import IndexingError, LinAlgError, OutOfRangeError
from .._http.call import Call
from .._wire import msgpack_format
from .values import Body, Step, Value, lineage

SMALL_BYTES = 1 << 12  # a result up to this size comes back with the reply, and is not kept


def _input_names(values: Iterable[Value]) -> dict[Value, str]:
    """Uses of one NumPy array, which share their data, share a name too."""
    names: dict[object, str] = {}

    def name(value: Value) -> str:
        is_use = value.data is not None and value.kept is None and not value.is_held
        return names.setdefault(id(value.data) if is_use else value, f"a{len(names)}")

    return {value: name(value) for value in values}


class ProgramWriter:
    """Writes the steps that some values need, and gives each value its name among them.

    Names count from 0, so one function gives the same text each time, and its plan is reused.
    """

    def __init__(
        self, results: Iterable[Value], inside: Callable[[Value, Step], bool] | None = None
    ) -> None:
        """A value whose step is not `inside` is an input."""
        steps, self.origins = lineage(results, inside)
        self.inputs = _input_names(value for value, step in self.origins.items() if step is None)
        self._names: dict[Value | Step, str] = {**self.inputs}  # type: ignore[dict-item]
        self._count = 0
        self._by_path: dict[str, Step] = {}  # as an error's `field` names them
        self.steps = self._write(steps, "steps")

    def _new_name(self, named: Value | Step) -> str:
        self._count += 1
        self._names[named] = name = f"v{self._count}"
        return name

    def name(self, value: Any) -> Any:
        if type(value) is not Value:
            return value if isinstance(value, float) else [self.name(each) for each in value]
        if value in self._names:
            return self._names[value]
        step: Any = self.origins.get(value) or value.step
        return self._names[step] + (f".{value.index}" if len(step.results) > 1 else "")

    def _write_body(self, body: Body, path: str) -> dict[str, Any]:
        inputs = [self._new_name(each) for each in body.inputs]
        steps = self._write(body.steps, f"{path}.steps")
        return {"inputs": inputs, "steps": steps, "outputs": self.name(body.outputs)}

    def _write(self, steps: Sequence[Step], path: str) -> list[dict[str, Any]]:
        written = []
        for k, step in enumerate(steps):
            text = {"op": step.op, "inputs": {key: self.name(v) for key, v in step.inputs.items()}}
            text |= {"attrs": step.attributes} if step.attributes else {}
            text |= {
                key: self._write_body(b, f"{path}[{k}].{key}") for key, b in step.bodies.items()
            }
            self._by_path[f"{path}[{k}]"] = step
            name, count = self._new_name(step), len(step.results)
            text["out"] = name if count == 1 else [f"{name}.{n}" for n in range(count)]
            written.append(text)
        return written

    def with_lines(self, profile: str) -> str:
        """With the user's files and lines in place of each list of steps."""

        def lines(paths: re.Match[str]) -> str:
            places = sorted({self._by_path[path].line for path in paths[0].split(", ")})
            return "; ".join(
                f"{Path(file).name}:{','.join(str(line) for _, line in own)}"
                for file, own in itertools.groupby(places, lambda place: place[0])
            )

        return re.sub(r"(?<= from )steps\[.*", lines, profile)

    def located(self, error: CallError) -> CallError:
        """The error with the user's line, and of the type that NumPy has for its fault."""
        checked = [error.field or ""]  # of a step that the server derived
        if step := self._by_path.get(error.field or ""):
            checked, (file, line) = step.checked, step.line
            detail = re.sub(r"^steps[^:,]*[:,] ", "", str(error))
            error.args = (f"{file}, line {line}: {detail}",)
        of_indices = any(name.startswith("indices") for name in checked)
        if type(error) is InvalidArgumentError and (of_indices or checked == ["x"]):
            fault: CallError = (IndexingError if of_indices else LinAlgError)(str(error))
            if step and step.out_of_range:
                fault = OutOfRangeError(f"{file}, line {line}: {step.out_of_range}")
            vars(fault).update(vars(error))
            return fault
        return error


def is_small(value: Value) -> bool:
    return bytes_of(value.spec) <= SMALL_BYTES


def run_call(
    client: Any, fields: Mapping[str, Any], inputs: Mapping[str, Value], keeps: bool
) -> Call[Any]:
    """Its result is the reply, with an array or a kept tensor for each of the outputs."""
    encoded = {
        name: each.kept.reference if each.kept else Tensor(each.spec, each.data)
        for name, each in inputs.items()
    }
    used = [each.kept for each in inputs.values() if each.kept]
    # The call goes to the replica that has its inputs, so that is where its results will be.
    session = used[0].session if used else client.session

    def finish(reply: Any) -> Any:
        reply["outputs"] = {
            name: routes.read_kept(client, session, x) if "id" in x else routes.read_array(x)
            for name, x in reply.get("outputs", {}).items()
        }
        return reply

    body = msgpack_format.encode({"inputs": encoded, **fields})
    headers = routes.session_headers(session, keeps=keeps) if used or keeps else {}
    return Call("POST", "/v1/run", finish, body, headers, used, urgent=True)


def forget_kept(values: Iterable[Value]) -> bool:
    """For after the server has lost a tensor. True if any of these can be sent or made again."""
    copies = [each for each in values if each.kept and (each.data is not None or each.recipe)]
    for each in copies:
        each.step, each.recipe, each.kept = each.recipe, None, None
    return bool(copies)
