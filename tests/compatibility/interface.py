"""Describes the public interface as JSON. release.json is what this printed at commit 01cee91,
less `RemoteTensor`, `ops`, `function` and `value_and_grad`, which the changelog replaces.

Run it with a server's URL as its argument.
"""

import inspect
import json
import re
import subprocess
import sys

import httpx

import gradwire

_TRANSFORMS = "jit", "grad", "value_and_grad", "vjp", "jvp", "scan", "while_loop", "checkpoint"


def parameters(function):
    """Its signature with no annotations, such as "x, axis=None, *, reduce_all=False"."""
    signature = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature([each for each in plain if each.name != "self"]))[1:-1]


def functions(owner):
    members = {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}
    return {name: parameters(each) for name, each in members.items() if inspect.isroutine(each)}


def signatures():
    classes = gradwire.Client, gradwire.AsyncClient, gradwire.LoDTensor, gradwire.TensorSpec
    return {
        "gradwire": {each.__name__: parameters(each) for each in (*classes, gradwire.local)},
        "transforms": {name: parameters(getattr(gradwire, name)) for name in _TRANSFORMS},
        "Client": functions(gradwire.Client),
    }


def errors():
    members = {name: getattr(gradwire, name) for name in gradwire.__all__ if name.endswith("Error")}
    return {
        name: [f"code={error.code}", f"status={error.status}"]
        + [base.__name__ for base in error.__mro__[1:-3]]
        for name, error in members.items()
    }


def flags(command):
    arguments = [sys.executable, "-m", "gradwire", *command.split(), "--help"]
    return sorted(
        set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", subprocess.check_output(arguments, text=True)))
    )


def op_fields(entry):
    """What a caller may send to an op, and what comes back."""
    fields = [*entry["inputs"], *entry["attributes"]]
    return [
        *(f"op alias {name}" for name in entry["aliases"]),
        *(name for each in fields for name in (each["name"], *each["aliases"])),
        *(
            f"{each['name']}={json.dumps(each['default'])}"
            for each in entry["attributes"]
            if not each["required"]
        ),
        *(f"gives {name}" for name in entry["outputs"]),
        *entry["dtypes"],
    ]


def names(url):
    """Sets of names, to which a later version may only add."""
    with httpx.Client(base_url=url, trust_env=False) as http:
        paths, metrics = http.get("/openapi.json").json()["paths"], http.get("/metrics").text
        ops, limits = http.get("/v1/ops").json()["ops"], http.get("/v1/info").json()["limits"]
    return {
        "exports": gradwire.__all__,
        "array_api": gradwire.array_api.__all__,
        **errors(),
        "gradwire serve": flags("serve"),
        "routes": [f"{method.upper()} {path}" for path in paths for method in paths[path]],
        "limits": list(limits),
        "metrics": re.findall(r"^# TYPE (gradwire_\w+(?<!_created) \w+)", metrics, re.M),
        "catalogue": list(ops[0]),
        **{entry["name"]: op_fields(entry) for op in ops for entry in (op, op["grad"]) if entry},
    }


def _lines(mapping):
    return (
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in mapping.items()) + "\n}"
    )


if __name__ == "__main__":
    owners = ",\n".join(f'"{owner}": {_lines(each)}' for owner, each in signatures().items())
    print(f'{{"signatures": {{\n{owners}\n}},\n"names": {_lines(names(sys.argv[1]))}}}')
