"""The five ops on PyTorch tensors, differentiable to second order in both modes."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._client.derivatives import Derivative
from ._client.methods import MainMethods
from ._client.sync_client import Client
from ._client.tracing import OpCall
from ._core.dtypes import BFLOAT16

__all__ = ["bind"]


def _to_array(tensor: torch.Tensor) -> NDArray[Any]:
    if tensor.dtype == torch.bfloat16:
        return _to_array(tensor.detach().view(torch.int16)).view(BFLOAT16)
    return tensor.numpy(force=True)


def _to_tensor(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class _Remote(torch.autograd.Function):
    @staticmethod
    def forward(derivative: Derivative, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = derivative([_to_array(each) for each in tensors])
        return tuple(_to_tensor(each).to(tensors[0].device) for each in results)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.derivative, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return None, *_run(ctx.derivative.then("vjp"), *ctx.saved_tensors, *gradients)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        return _run(ctx.derivative.then("jvp"), *ctx.saved_tensors, *tangents[1:])

    @staticmethod
    def vmap(info: Any, in_dims: Any, derivative: Derivative, *tensors: torch.Tensor) -> Any:
        batches = (
            [each] * info.batch_size if dim is None else each.unbind(dim)
            for each, dim in zip(tensors, in_dims[1:], strict=True)
        )
        rows = [_run(derivative, *row) for row in zip(*batches, strict=True)]
        results = tuple(map(torch.stack, zip(*rows, strict=True)))
        return results, (0,) * len(results)


_run: Any = _Remote.apply


class _Ops(MainMethods[torch.Tensor]):
    def __init__(self, remote: Client) -> None:
        self._remote = remote

    def _apply(self, op_call: OpCall) -> torch.Tensor:
        x = torch.as_tensor(op_call.tensors["x"])
        out: torch.Tensor = _run(Derivative.of(self._remote, op_call), x)[0]
        return out


def bind(remote: Client) -> MainMethods[torch.Tensor]:
    """digamma, erfinv, logsumexp, diag and cumprod, computed by `remote`.

    Results have their input's device, and work with autograd and torch.func.
    """
    return _Ops(remote)
