"""The five ops inside PyTorch and JAX, to second order."""

import subprocess
import sys

import httpx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import gradwire

jax.config.update("jax_enable_x64", True)

ZEROS = [[2, 0, 3], [0, 0, -1.5]]
MATRIX = [[0.3, -1.2, 2], [1.1, 0.4, -0.6]]
CASES = [
    ("digamma", [0.6, 3.5, -0.45, -2.6], {}),
    ("erfinv", [-0.8, 0, 0.45], {}),
    ("logsumexp", MATRIX, {"axis": 1}),
    ("logsumexp", MATRIX, {"axis": [0, 1], "keepdim": True}),
    ("diag", MATRIX, {"offset": 1}),
    ("diag", MATRIX[0], {"offset": -1, "padding_value": 2}),
    ("cumprod", MATRIX, {}),
    ("cumprod", ZEROS, {"dim": 1}),
    ("cumprod", ZEROS, {"dim": 1, "exclusive": True}),
    ("cumprod", ZEROS, {"dim": -1, "reverse": True}),
    ("cumprod", ZEROS, {"exclusive": True, "reverse": True}),
]
every_case = pytest.mark.parametrize(("name", "x", "attributes"), CASES, ids=lambda v: str(v)[:24])
# PyTorch's forward mode loads parts of itself that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")


def bound(bridge, remote, name, attributes):
    return lambda x: getattr(bridge.bind(remote), name)(x, **attributes)


@pytest.mark.every_backend
@every_case
def test_torch_gradchecks(remote, name, x, attributes):
    f, x = (
        bound(gradwire.torch, remote, name, attributes),
        torch.tensor(x, dtype=torch.float64, requires_grad=True),
    )
    assert torch.autograd.gradcheck(f, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, x, check_fwd_over_rev=True)


@every_case
def test_jax_check_grads(remote, name, x, attributes):
    f = bound(gradwire.jax, remote, name, attributes)
    check_grads(f, (jnp.array(x, float),), order=2, modes=("fwd", "rev"))


def model(m, x):
    return m.logsumexp(m.cumprod(m.digamma(x), 0) + m.diag(m.diag(m.erfinv(x / 4))), 0)


def test_transforms_agree_with_each_frameworks_own_ops(remote):
    batch = np.array([[0.5, 1.2, 3], [2, 0.7, 1.9]])
    ours, func = gradwire.torch.bind(remote), torch.func
    hessians = func.vmap(func.hessian(lambda x: model(torch, x)))(torch.tensor(batch))
    gradients = func.vmap(func.grad(lambda x: model(torch, x)))(torch.tensor(batch))
    assert_allclose(func.vmap(func.grad(lambda x: model(ours, x)))(torch.tensor(batch)), gradients)
    assert_allclose(
        func.vmap(func.hessian(lambda x: model(ours, x)))(torch.tensor(batch)), hessians
    )

    def f(x):
        return model(gradwire.jax.bind(remote), x)

    assert_allclose(jax.jit(jax.vmap(jax.grad(f), 1))(batch.T), gradients)
    assert_allclose(jax.jit(jax.vmap(jax.hessian(f)))(batch), hessians)


def test_complex_gradients_follow_each_frameworks_convention(remote):
    z, weights = np.array([1 + 2j, 0, 3 - 1j]), np.array([1j, 2, 1 - 1j])
    leaf = torch.tensor(z, requires_grad=True)
    assert torch.autograd.gradcheck(
        gradwire.torch.bind(remote).cumprod, leaf, check_forward_ad=True
    )
    ours, theirs = gradwire.jax.bind(remote).cumprod, jnp.cumprod
    assert_allclose(jax.vjp(ours, z)[1](weights), jax.vjp(theirs, z)[1](weights))
    assert_allclose(jax.jvp(ours, (z,), (weights,)), jax.jvp(theirs, (z,), (weights,)))


def test_dtypes_are_kept(remote):
    x = torch.tensor([2, 3], dtype=torch.bfloat16, requires_grad=True)
    out = gradwire.torch.bind(remote).cumprod(x)
    out.sum().backward()
    assert (out.dtype, out.tolist(), x.grad.tolist()) == (torch.bfloat16, [2, 6], [4, 2])
    assert jax.jit(gradwire.jax.bind(remote).digamma)(jnp.float32(1)).dtype == jnp.float32


def test_a_hessian_vector_product_on_a_long_line_with_a_zero(remote):
    x = np.ones(200_000)
    x[1] = 0
    ops = gradwire.jax.bind(remote)
    _, product = jax.jvp(jax.grad(lambda x: ops.cumprod(x).sum()), (x,), (1 - x,))
    assert_allclose(product, [x.size - 1, 0, *range(x.size - 2, 0, -1)])


def test_a_server_error_in_a_backward_pass_reaches_the_user(server):
    class Sabotage(httpx.HTTPTransport):
        def handle_request(self, request):
            request.url = request.url.copy_with(
                path=request.url.path.replace("digamma/grad", "nope/grad")
            )
            return super().handle_request(request)

    with gradwire.Client(server.url, transport=Sabotage()) as remote:
        out = gradwire.torch.bind(remote).digamma(torch.tensor(1.0, requires_grad=True))
        with pytest.raises(gradwire.UnknownOpError, match="unknown op 'nope'"):
            out.backward()
        gradient = jax.grad(gradwire.jax.bind(remote).digamma)
        with pytest.raises(gradwire.UnknownOpError, match="unknown op 'nope'"):
            gradient(1.0)
        with pytest.raises(jax.errors.JaxRuntimeError, match="unknown op 'nope'"):
            jax.jit(gradient)(1.0).block_until_ready()


def test_third_derivatives_are_refused(remote):
    with pytest.raises(gradwire.InvalidArgumentError, match="second order only"):
        jax.grad(jax.grad(jax.grad(gradwire.jax.bind(remote).digamma)))(1.0)


def test_importing_gradwire_imports_no_framework():
    script = "import sys, gradwire; assert not {'torch', 'jax', 'llvmlite'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
