"""digamma as a model of Triton's Python backend, which spares it PyTriton's proxy."""

import triton_python_backend_utils as backend
from fastest import digamma


class TritonPythonModel:
    def execute(self, requests):
        inputs = (backend.get_input_tensor_by_name(each, "x").as_numpy() for each in requests)
        return [backend.InferenceResponse([backend.Tensor("out", digamma(x))]) for x in inputs]
