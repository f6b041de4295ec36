"""ONNX models as functions of arrays. docs/own-ops.md lists the operators that are translated.

- _reading: a file as weights and steps. What is not supported is refused here.
- _model: the function, which checks its inputs and runs the steps.
- _rules: what a rule for an operator is. _elementwise, _layout, _layers and _windows have them.
"""

from importlib.util import find_spec as _find_spec
from os import PathLike as _PathLike

if _find_spec("onnx") is None:
    raise ModuleNotFoundError("ONNX needs an extra: pip install 'gradwire[onnx]'", name="onnx")

from . import _elementwise, _layers, _layout, _model, _reading, _windows  # noqa: F401

__all__ = ["load"]


def load(path: str | _PathLike[str]) -> _model.Model:
    """The model in an ONNX file, as a function of arrays that works under every transform.

    It takes its inputs by position or by name. It gives an array, or a dict if the model has
    several results. Its `inputs` and `outputs` hold their TensorSpecs, with -1 for a dynamic axis.
    An operator, attribute or dtype that is not supported raises InvalidArgumentError.

    Example:
        model = gradwire.onnx.load("model.onnx")
        slopes = gradwire.jit(gradwire.jacobian(model))(x)
    """
    return _reading.read(path)
