"""digamma as a Tesseract."""

from fastest import digamma
from pydantic import BaseModel
from tesseract_core.runtime import Array, Float32


class InputSchema(BaseModel):
    x: Array[(None,), Float32]


class OutputSchema(BaseModel):
    out: Array[(None,), Float32]


def apply(inputs: InputSchema) -> OutputSchema:
    return OutputSchema(out=digamma(inputs.x))
