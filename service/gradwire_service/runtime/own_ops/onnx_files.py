"""An ONNX file as an op."""

from pathlib import Path

from gradwire._array import Definition


def definition(path: Path) -> Definition:
    """The op has the file's stem as its name. One result is `out`, and several keep their names."""
    from gradwire.onnx import load  # it needs an extra, which a server without such files lacks

    model = load(path)
    first, *others = model.outputs.values()
    return Definition(model, None, model.inputs, model.outputs if others else {"out": first})
