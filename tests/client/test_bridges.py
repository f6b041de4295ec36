"""The five ops, and whole functions, inside PyTorch and JAX."""

import collections
import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import gradwire
import gradwire.array_api as xp
from support.callers import watch_requests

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


def test_a_server_error_in_a_backward_pass_reaches_the_user(remote):
    def step(x, _):  # only the server sees that this loop has no reverse mode
        return gradwire.while_loop(lambda x: x.sum() < 1, lambda x: x + 1, x), None

    def f(x):
        return gradwire.scan(step, x, length=1)[0].sum()

    out = gradwire.torch.bind(remote).function(f)(torch.zeros(2, 2, requires_grad=True))
    with pytest.raises(gradwire.InvalidArgumentError, match="scan"):
        out.backward()
    gradient = jax.grad(gradwire.jax.bind(remote).function(f))
    with pytest.raises(gradwire.InvalidArgumentError, match="scan"):
        gradient(jnp.zeros((2, 2)))
    with pytest.raises(jax.errors.JaxRuntimeError, match="scan"):
        jax.jit(gradient)(jnp.zeros((2, 2))).block_until_ready()


def test_third_derivatives(remote):
    third = jax.grad(jax.grad(jax.grad(gradwire.jax.bind(remote).digamma)))
    assert third(1.0) == pytest.approx(np.pi**4 / 15)


@pytest.fixture
def sent(remote):
    """The size of each request from here on."""
    sizes = []

    def note(request):
        if request.method == "POST" and "delete" not in request.url.path:
            sizes.append(int(request.headers["content-length"]))

    with watch_requests(remote, note):
        yield sizes


def layer(m, weights, x, rows, *, scale=1):
    """It has nested arguments and results, integers among both, and an argument that is static."""
    hidden = m.tanh(x[rows] @ weights["w"] + weights["b"]) * scale
    return {"hidden": hidden, "loss": m.sum(hidden**2)}, m.argmax(hidden)


def layer_arguments(convert, rows=3):
    rng = np.random.default_rng(0)
    w, b, x = (convert(rng.normal(size=shape)) for shape in [(4, 2), 2, (rows, 4)])
    return {"w": w, "b": b}, x, convert(np.arange(rows)[::-1].copy())


def test_a_function_in_torch(remote):
    op = gradwire.torch.bind(remote).function(functools.partial(layer, xp))
    weights, x, rows = layer_arguments(torch.tensor)
    torch.testing.assert_close(
        op(weights, x, rows, scale=2), layer(torch, weights, x, rows, scale=2)
    )

    def f(w, x):
        return tuple(op({**weights, "w": w}, x, rows)[0].values())

    moving = weights["w"].requires_grad_(), x.requires_grad_()
    assert torch.autograd.gradcheck(f, moving, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, moving, check_fwd_over_rev=True)


def test_a_function_in_jax(remote):
    op = gradwire.jax.bind(remote).function(functools.partial(layer, xp))
    weights, x, rows = layer_arguments(jnp.array)
    jax.tree.map(assert_allclose, jax.jit(op)(weights, x, rows), layer(jnp, weights, x, rows))
    check_grads(lambda *a: op(*a, rows, scale=2)[0], (weights, x), 2, ("fwd", "rev"))
    (twice,) = jax.linear_transpose(gradwire.jax.bind(remote).function(lambda x: 2 * x), x)(x)
    assert_allclose(twice, 2 * x)


def test_one_round_trip_each_way_however_large_the_results(remote, sent):
    weights, x, rows = layer_arguments(torch.tensor, 2000)
    weights["w"].requires_grad_()
    op = gradwire.torch.bind(remote).function(functools.partial(layer, xp))
    op(weights, x, rows)[0]["hidden"].sum().backward()
    assert len(sent) == 2
    weights, x, rows = layer_arguments(jnp.array, 2000)
    op = gradwire.jax.bind(remote).function(functools.partial(layer, xp))
    jax.grad(lambda x: op(weights, x, rows)[0]["hidden"].sum())(x)
    assert len(sent) == 4


def test_data_on_the_server_is_not_sent_again(remote, sent):
    data = xp.asarray(np.ones((10_000, 2)), device=remote)
    op = gradwire.torch.bind(remote).function(lambda w, more: xp.sum((data + more) @ w))
    w = torch.ones(2, dtype=torch.float64, requires_grad=True)
    op(w, data).backward()
    assert w.grad.tolist() == [20_000] * 2
    assert max(sent[1:]) < 2000


def test_vmap_is_one_call(remote, sent):
    x = np.random.default_rng(0).normal(size=(5, 40, 3))
    expected = torch.logsumexp(torch.tensor(x), 2).T
    ours = gradwire.torch.bind(remote).logsumexp
    assert_allclose(torch.vmap(torch.vmap(ours), 1)(torch.tensor(x)), expected)
    assert_allclose(jax.vmap(jax.vmap(gradwire.jax.bind(remote).logsumexp), 1)(x), expected)
    assert len(sent) == 2
    scaled = gradwire.torch.bind(remote).function(lambda a, b: a * b)
    found = torch.vmap(scaled, (None, 0))(torch.tensor(2.0), torch.arange(3.0))
    assert found.tolist() == [0, 2, 4]


def test_pytorchs_own_spellings(remote):
    ops, x = gradwire.torch.bind(remote), torch.tensor([2.0, 3.0])
    wide = {"dim": 0, "dtype": torch.float64}
    torch.testing.assert_close(ops.cumprod(x, **wide), torch.cumprod(x, **wide))
    torch.testing.assert_close(ops.diag(x, diagonal=1), torch.diag(x, diagonal=1))


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_torch_compile_makes_one_graph(remote, compiler):
    ops = gradwire.torch.bind(remote)
    norm = ops.function(lambda x: xp.linalg.vector_norm(x))

    def f(m, norm, x):
        return norm(m.cumprod(x * 2, 0, dtype=torch.float64)) + model(m, x)

    compiled = torch.compile(lambda x: f(ops, norm, x), fullgraph=True, backend=compiler)
    for values in ([0.5, 1.2, 3], [2, 0.7, 1.9], [1.5, 0.9]):
        x = torch.tensor(values, requires_grad=True)
        found, right = (
            (out, *torch.autograd.grad(out, x)) for out in (compiled(x), f(torch, torch.norm, x))
        )
        torch.testing.assert_close(found, right, rtol=1e-5, atol=1e-5)


def test_importing_gradwire_imports_no_framework():
    script = "import sys, gradwire; assert not {'torch', 'jax', 'llvmlite'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("bridge", "tensor"), [("torch", torch.tensor), ("jax", jnp.array)])
def test_a_function_keeps_dicts_in_order_and_tells_fixed_values_apart(remote, bridge, tensor):
    def f(tree, zero):
        first, second = tree.values()
        return type(tree)(z=first - second, a=first / zero[0])

    bridged = getattr(gradwire, bridge).bind(remote).function(f)
    w, b = tensor(3.0), tensor(1.0)
    for tree, zero, expected in [
        ({"w": w, "b": b}, 0.0, [2, np.inf]),
        ({"w": w, "b": b}, -0.0, [2, -np.inf]),
        (collections.OrderedDict(b=b, w=w), 0.0, [-2, np.inf]),
    ]:
        found = bridged(tree, (zero,))
        assert (type(found), [float(x) for x in found.values()]) == (type(tree), expected)


def test_a_function_follows_an_array_that_it_closes_over(remote):
    scale, x = xp.asarray([2.0], device=remote), torch.ones(1, requires_grad=True)
    f = gradwire.torch.bind(remote).function(lambda x: xp.sum(x * x * scale))
    compiled = torch.compile(f, backend="aot_eager")
    before, _ = f(x), compiled(x)
    scale += 10
    after = f(x)
    slopes = [torch.autograd.grad(each, x)[0].item() for each in (before, after)]
    assert (before.item(), after.item(), slopes) == (2, 12, [4, 24])
    with pytest.raises(gradwire.TracingError, match="has changed"):
        compiled(x)
