"""ONNX models, beside ONNX Runtime and PyTorch. Our times include the round trip.

python -m benchmarks.models.onnx_models [minilm] [resnet]
"""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from torch import nn

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import digits
from benchmarks.page import publish, table
from benchmarks.timing import medians

ROUNDS, PAUSE = 7, 0.15
rng = np.random.default_rng(0)


class MiniLM(nn.Module):
    """all-MiniLM-L6-v2 in PyTorch's own layers, with the weights of its ONNX file."""

    def __init__(self, path):
        super().__init__()
        graph = onnx.load(path).graph
        named = {w.name: torch.tensor(onnx.numpy_helper.to_array(w)) for w in graph.initializer}
        factors = (node.input[1] for node in graph.node if node.op_type == "MatMul")
        matrices = (named[name].T for name in factors if name in named)
        kinds = "word", "token_type", "position"
        self.tables = [named[f"embeddings.{kind}_embeddings.weight"] for kind in kinds]
        self.norm = [named[f"embeddings.LayerNorm.{part}"] for part in ("weight", "bias")]
        layer = nn.TransformerEncoderLayer(384, 12, 1536, 0, "gelu", 1e-12, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)
        for k, layer in enumerate(self.encoder.layers):
            own = {name.removeprefix(f"encoder.layer.{k}."): w for name, w in named.items()}
            biases = [own[f"attention.self.{part}.bias"] for part in ("query", "key", "value")]
            state = {
                "self_attn.in_proj_weight": torch.cat([next(matrices) for _ in biases]),
                "self_attn.in_proj_bias": torch.cat(biases),
            }
            dense = {"self_attn.out_proj": "attention.output", "linear1": "intermediate"}
            for ours, theirs in (dense | {"linear2": "output"}).items():
                state[f"{ours}.weight"] = next(matrices)
                state[f"{ours}.bias"] = own[f"{theirs}.dense.bias"]
            for ours, theirs in (("norm1", "attention.output"), ("norm2", "output")):
                state[f"{ours}.weight"] = own[f"{theirs}.LayerNorm.weight"]
                state[f"{ours}.bias"] = own[f"{theirs}.LayerNorm.bias"]
            layer.load_state_dict(state)

    def forward(self, input_ids, attention_mask, token_type_ids):
        words, types, positions = self.tables
        x = words[input_ids] + types[token_type_ids] + positions[: input_ids.shape[1]]
        x = nn.functional.layer_norm(x, (384,), *self.norm, 1e-12)
        return self.encoder(x, src_key_padding_mask=attention_mask == 0)


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        layers = nn.Conv2d(before, after, 3, stride, 1), nn.ReLU(), nn.Conv2d(after, after, 3, 1, 1)
        self.long = nn.Sequential(*layers)
        self.short = nn.Conv2d(before, after, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return torch.relu(self.long(x) + self.short(x))


def resnet():
    """ResNet-18 as it is exported, with its batch norms folded away. The weights are random."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)


def row(name, ours, runtime, theirs):
    """Each contender gives a NumPy array. ONNX Runtime has no gradients."""
    contenders = [each for each in (ours, runtime, theirs) if each]
    *found, wanted = (each() for each in contenders)
    for each in found:
        assert np.linalg.norm(each - wanted) < 1e-3 * np.linalg.norm(wanted), name
    first, *middle, last = map(digits, medians(contenders, ROUNDS, PAUSE))
    return [name, first, *(middle or [""]), last]


def values(name, path, module, inputs):
    model, session = gradwire.jit(gradwire.onnx.load(path)), onnxruntime.InferenceSession(path)
    tensors = list(map(torch.tensor, inputs.values()))
    return row(
        name,
        lambda: model(**inputs).numpy(),
        lambda: session.run(None, inputs)[0],
        torch.no_grad()(lambda: module(*tensors).numpy()),
    )


def minilm_rows():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    module = MiniLM(path).eval()
    for shape in ((1, 16), (1, 128), (32, 128)):
        ids = rng.integers(30522, size=shape)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        yield values("all-MiniLM-L6-v2, {} by {} tokens".format(*shape), path, module, inputs)


def resnet_rows():
    torch.manual_seed(0)
    module = resnet().eval().requires_grad_(False)
    x = rng.normal(size=(1, 3, 224, 224)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "resnet.onnx")
        torch.onnx.export(module, (torch.tensor(x),), path, input_names=["x"], dynamo=False)
        yield values("ResNet-18, one image", path, module, {"x": x})
        model = gradwire.onnx.load(path)
    ours = partial(gradwire.jit(gradwire.grad(lambda x: xp.sum(model(x) ** 2))), x)
    theirs = partial(torch.func.grad(lambda x: torch.sum(module(x) ** 2)), torch.tensor(x))
    yield row("Its gradient by the image", lambda: ours().numpy(), None, lambda: theirs().numpy())


def main(names):
    models = {"minilm": minilm_rows, "resnet": resnet_rows}
    with gradwire.local(device="cpu") as remote, gradwire.default_device(remote):
        rows = [each for name in names or models for each in models[name]()]
    publish("onnx", table(["Model", "gradwire, ms", "ONNX Runtime, ms", "PyTorch, ms"], rows))


if __name__ == "__main__":
    main(sys.argv[1:])
