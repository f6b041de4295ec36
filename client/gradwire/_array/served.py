"""Recording a step of an op that only the server knows, such as one of its operator's own."""

from collections.abc import Callable, Mapping
from typing import Any

from .._client import arguments, calls
from .._client.tracing import OpCall
from .evaluation import Work
from .operands import to_value
from .values import Operand, Value, add_step


def record_served(
    client: Any, op: str, fields: Mapping[str, Any], wrap: Callable[[Value], Any]
) -> Work[Any]:
    """The server is asked which fields are attributes, and then for the shapes of the results."""
    operands: dict[str, Operand] = {
        name: to_value(x) for name, x in fields.items() if arguments.is_tensor(x)
    }

    def work() -> Work[Any]:
        names = {each["name"] for each in (yield calls.describe(op))["attributes"]}
        attributes = arguments.attributes({k: x for k, x in fields.items() if k in names})
        inputs = {
            name: operands.get(name) or (float(x) if type(x) in (int, float) else to_value(x))
            for name, x in fields.items()
            if name not in names and x is not None
        }
        shapes = {name: x.spec if isinstance(x, Value) else x for name, x in inputs.items()}
        specs = yield calls.infer_shapes(OpCall(op, shapes, attributes))
        results = add_step(op, inputs, attributes, {}, list(specs.values()))
        for each in results:
            each.device = each.device or client
        return calls.arranged(op, dict(zip(specs, map(wrap, results), strict=True)))

    return work()  # the arrays were captured already, though an AsyncClient starts the work later
