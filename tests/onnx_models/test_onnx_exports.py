"""What PyTorch exports agrees with PyTorch, in value, gradient and Hessian-vector product."""

import functools
import warnings

import numpy as np
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import gradwire
import gradwire.array_api as xp


def mlp():
    layers = nn.Linear(6, 40), nn.Tanh(), nn.Linear(40, 40), nn.LayerNorm(40), nn.SiLU()
    return nn.Sequential(*layers, nn.Dropout(), nn.Linear(40, 3), nn.LogSoftmax(-1))


def convolutional():
    norm = nn.BatchNorm2d(4)
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(), norm, nn.MaxPool2d(3, 2, ceil_mode=True)),
        *(nn.Conv2d(4, 6, (2, 3), (1, 2), 2, dilation=2, groups=2), nn.Softplus()),
        *(nn.AvgPool2d(2, 1, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3)),
    )


def upsampling():
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.Mish()),
        *(nn.ConvTranspose2d(4, 8, 3, 2, 1, 1, groups=2), nn.PixelShuffle(2), nn.Hardswish()),
        *(nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.Upsample(scale_factor=2)),
    )


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 40, activation="gelu", batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, x):
        is_padding = x[..., 0] > 1  # a mask that depends on the input
        return self.layers(x, src_key_padding_mask=is_padding).mean(1)


# Each has the shape that is exported, and then the one that is used.
MODELS = {
    "mlp": (mlp, (2, 6), (5, 6)),
    "convolutional": (convolutional, (2, 2, 8, 8), (3, 2, 10, 9)),
    "upsampling": (upsampling, (2, 2, 4, 4), (3, 2, 4, 4)),
    "encoder": (Encoder, (2, 5, 8), (3, 5, 8)),
}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    @functools.cache
    def exported(name, dynamo, opset):
        make, shape, used = MODELS[name]
        torch.manual_seed(0)
        module, path = make().eval(), tmp_path_factory.mktemp(name) / "model.onnx"
        varying = [k for k, n in enumerate(shape) if n != used[k]]
        if dynamo:
            options = {"dynamic_shapes": [dict.fromkeys(varying, torch.export.Dim.DYNAMIC)]}
        else:
            options = {"dynamic_axes": {"x": {k: f"size{k}" for k in varying}}}
        options |= {"dynamo": dynamo, "opset_version": opset, "input_names": ["x"]}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, (torch.randn(shape),), path, verbose=False, **options)
        return module.double(), gradwire.onnx.load(path)

    return exported


def check(remote, module, model, shape):
    rng = np.random.default_rng(0)
    x, v = rng.normal(size=(2, *shape)).astype(np.float32)
    with sdpa_kernel(SDPBackend.MATH):  # the others have no second derivative
        out = module(given := torch.tensor(x, dtype=torch.float64, requires_grad=True))
    weights = rng.normal(size=out.shape).astype(np.float32)
    (slope,) = torch.autograd.grad(out, given, torch.tensor(weights).double(), create_graph=True)
    (product,) = torch.autograd.grad(slope, given, torch.tensor(v).double())

    def derivatives(x, v):
        gradient = gradwire.grad(lambda x: xp.sum(model(x) * weights))
        return model(x), *gradwire.jvp(gradient, (x,), (v,))

    with gradwire.default_device(remote):
        found = gradwire.jit(derivatives)(x, v)
    for ours, theirs in zip(found, (out, slope, product), strict=True):
        theirs = theirs.detach().numpy().astype(np.float32)
        assert abs(theirs).max() > 0
        assert_allclose(ours.numpy(), theirs, 0, 2e-5 * abs(theirs).max(), strict=True)


@pytest.mark.parametrize(
    ("name", "dynamo", "opset"),
    [
        *((name, False, 11) for name in ("mlp", "convolutional", "upsampling")),
        ("encoder", False, 14),  # the first opset in which PyTorch exports it
        *((name, True, None) for name in ("mlp", "convolutional", "encoder")),
    ],
)
def test_an_export_agrees_with_pytorch(remote, export, name, dynamo, opset):
    check(remote, *export(name, dynamo, opset), MODELS[name][2])


@pytest.mark.every_backend
def test_convolutions_on_every_backend(server_on, backend, export):
    with gradwire.Client(server_on(backend).url) as remote:
        check(remote, *export("convolutional", False, 20), MODELS["convolutional"][2])


def test_minilm_agrees_with_onnx_runtime(remote, rng):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, session = gradwire.jit(gradwire.onnx.load(path)), onnxruntime.InferenceSession(path)
    for shape in ((1, 7), (3, 40)):
        inputs = {
            "input_ids": rng.integers(30522, size=shape),
            "attention_mask": 1 * (np.arange(shape[1]) < rng.integers(3, 40, size=(shape[0], 1))),
            "token_type_ids": rng.integers(2, size=shape),
        }
        with gradwire.default_device(remote):
            found = model(**inputs).numpy()
        assert_allclose(found, session.run(None, inputs)[0], 0, 2e-5, strict=True)
