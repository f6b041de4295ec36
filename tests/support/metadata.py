"""A caller of /v2 that knows a model only by its metadata, as perf_analyzer does."""

import numpy as np
import tritonclient.http as triton
from tritonclient.utils import triton_to_np_dtype


def assert_called_by_metadata(client, model):
    """With no parameters, the listed inputs give the listed outputs."""
    metadata, inputs = client.get_model_metadata(model), []
    for each in metadata["inputs"]:
        size = 4 if (model, each["name"]) == ("concat_grad", "out_grad") else 2
        shape = [size] * len(each["shape"])
        values = np.eye(2) if len(shape) == 2 else np.ones(shape)  # so that a matrix has an inverse
        array = values.astype(triton_to_np_dtype(each["datatype"]))
        given = triton.InferInput(each["name"], shape, each["datatype"])
        inputs.append(given.set_data_from_numpy(array))
    outputs = client.infer(model, inputs).get_response()["outputs"]
    assert metadata["outputs"] == [
        {"name": each["name"], "datatype": each["datatype"], "shape": [-1] * len(each["shape"])}
        for each in outputs
    ]
