"""Each library's way to a model's value and gradient, or for the MLP to some steps of training.

A contender takes a problem in one dtype, and gives a call that returns NumPy arrays.
"""

from types import SimpleNamespace

import numpy as np
import torch

import gradwire
import gradwire.array_api as xp
from benchmarks.models.zoo import TRAINING_STEPS, adam


def library(arrays, special, **others):
    shared = "sum", "mean", "exp", "log", "sqrt", "where", "linalg"
    names = {name: getattr(arrays, name) for name in shared}
    names |= {"logsumexp": special.logsumexp, "sigmoid": special.expit, "lgamma": special.gammaln}
    return SimpleNamespace(xp=arrays, special=special, **names | others)


def _python_scan(step, carry, xs):
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, None if ys[0] is None else torch.stack(ys)


def _torch_segment_logsumexp(x, ids, count):
    peaks = x.new_full((count,), -np.inf).scatter_reduce_(0, ids, x.detach(), "amax")
    terms = torch.exp(x - peaks.index_select(0, ids))
    return peaks + x.new_zeros(count).scatter_add_(0, ids, terms).log()


GRADWIRE = library(
    xp,
    xp.special,
    softplus=xp.special.softplus,
    relu=lambda x: xp.maximum(x, 0),
    cumprod=xp.cumulative_prod,
    scan=gradwire.scan,
    softmax=xp.special.softmax,
    segment_logsumexp=xp.segment_logsumexp,
)
TORCH = library(
    torch,
    torch.special,
    logsumexp=lambda x, axis: torch.logsumexp(x, axis),
    softplus=torch.nn.functional.softplus,
    relu=torch.relu,
    cumprod=lambda x, axis: torch.cumprod(x, axis),
    scan=_python_scan,
    softmax=lambda x, axis: torch.softmax(x, axis),
    segment_logsumexp=_torch_segment_logsumexp,
)


def functional(transforms, L, place, wait, model, parameters, data):
    both, data = transforms.value_and_grad(lambda *args: model(L, *args)), [place(x) for x in data]
    if model not in TRAINING_STEPS:
        compiled = transforms.jit(both)

        def call():
            value, grads = compiled(parameters, *data)
            each = [grads[name] for name in parameters] if isinstance(grads, dict) else [grads]
            return list(map(np.asarray, (value, *each)))

        return call

    @transforms.jit
    def train(state, *data):
        def update(state, _):
            value, gradients = both(state[0], *data)
            return adam(L, *state, gradients), value

        if TRAINING_STEPS[model] == 1:
            return update(state, None)
        return L.scan(update, state, length=TRAINING_STEPS[model])

    state = [[place(w * keep) for w in parameters] for keep in (1, 0, 0)]
    state.append(place(np.zeros((), parameters[0].dtype)))

    def step():
        state[:], value = wait(train(tuple(state), *data))
        return [np.asarray(value)]

    return step


def with_gradwire(remote, *problem):
    return functional(
        gradwire, GRADWIRE, lambda x: xp.asarray(x, device=remote), lambda x: x, *problem
    )


def with_torch(model, parameters, data, compiled=False, device="cpu"):
    def loss(*args):
        return model(TORCH, *args)

    torch.compiler.reset()
    loss = torch.compile(loss, dynamic=False) if compiled else loss
    data = [torch.from_numpy(x).to(device) for x in data]
    if model not in TRAINING_STEPS:
        leaf = torch.tensor(parameters, requires_grad=True, device=device)

        def call():
            value = loss(leaf, *data)
            return [t.numpy(force=True) for t in (value, *torch.autograd.grad(value, leaf))]

        return call
    leaves = [torch.tensor(w, requires_grad=True, device=device) for w in parameters]
    optimiser = torch.optim.Adam(leaves, fused=True)

    def step():
        values = []
        for _ in range(TRAINING_STEPS[model]):
            optimiser.zero_grad()
            value = loss(leaves, *data)
            value.backward()
            optimiser.step()
            values.append(value.item())
        return [np.array(values)]

    return step
