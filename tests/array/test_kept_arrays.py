"""Arrays from `put`, a client's methods on them, and their `id`, `lod`, `numpy` and `delete`."""

import asyncio
import pickle

import httpx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire import LoDTensor
from support.callers import request, watch_requests
from support.servers import wait_for

LARGE = np.arange(2000.0)
LOD = [[0, 1, 3]]
either_size = pytest.mark.parametrize("values", [LARGE[:2], LARGE], ids=["small", "large"])


def kept(remote):
    return {each.id for each in remote.tensors()}


def test_the_four_names_are_gone():
    names = [(gradwire, "RemoteTensor"), (gradwire, "ops")]
    names += [(gradwire.Client, "function"), (gradwire.Client, "value_and_grad")]
    assert not any(hasattr(*each) for each in names)


def test_put_gives_an_array_and_methods_record_steps(remote, runs):
    x = remote.put(LARGE)
    assert {type(each) for each in (x, *remote.tensors())} == {gradwire.Array}
    results = [remote.exp(x * 0), np.mean(x) / 999.5, remote.cumprod(x * 0 + 1, axis=0)]
    assert not runs
    assert [float(each.mean()) for each in results] == [1, 1, 1]
    assert max(runs) < 1000
    assert (remote.put(np.int16(2)) + 1).numpy().dtype == np.int16
    with pytest.raises(TypeError, match="unhashable"):
        hash(x)


def test_a_method_reads_lists_and_specs_as_its_route_does(remote, runs):
    x = remote.put(np.float32([2, 3]))
    assert_array_equal(remote.cumprod_grad(x=x, out_grad=[1, 1]), np.float32([4, 2]), strict=True)
    assert_array_equal(remote.sum_grad(x=x, out_grad=2), np.float32([2, 2]), strict=True)
    assert remote.jvp("cumsum", x=x, x_tangent=[1, 2]).tolist() == [1, 3]
    assert remote.take(x, [1.0, 0]).tolist() == [3, 2]
    assert remote.add(remote.put(np.int8(1)), [1]).dtype == np.float64
    for matrix in gradwire.TensorSpec("float32", (2, 900)), np.ones((2, 900), "float32"):
        assert remote.diag_grad(x=matrix, out_grad=x)[:, :2].tolist() == [[2, 0], [0, 3]]
    assert max(runs) < 1000


@pytest.mark.parametrize(
    ("op", "x", "lists"),
    [
        ("logical_and", np.array([True, True]), {"y": [True, False]}),
        ("cumprod_grad", np.complex64([1 + 2j, 3 + 4j]), {"out_grad": [1j, 1]}),
        ("cumprod_grad", np.complex64([1 + 2j, 3 + 4j]), {"out_grad": [1, 1]}),
        ("exp_grad", np.zeros(100_001, "float32"), {"out_grad": [0.5] * 100_001}),
        ("take", np.arange(3.0), {"indices": [2] * 100_001}),
    ],
    ids=["bools", "complex", "real for complex", "long", "long indices"],
)
def test_any_list_that_a_route_takes_may_stand_beside_an_array(remote, op, x, lists):
    recorded = remote.call(op, x=remote.put(x), **lists)
    assert_array_equal(recorded.numpy(), remote.call(op, x=x, **lists), strict=True)


def test_an_error_about_values_comes_when_it_is_computed_and_names_the_users_line(remote):
    wrong = remote.take(remote.put([1, 2]), [7])
    with pytest.raises(IndexError, match=r"test_kept_arrays\.py, line \d+: indices contains 7"):
        wrong.numpy()


@pytest.mark.parametrize(
    ("wrong", "field"),
    [
        (lambda remote, x: remote.sum(x, axes=0), "axes"),
        (lambda remote, x: remote.sum(x, keepdim=True, keepdims=False), "keepdim"),
        (lambda remote, x: remote.call("add", x=x), "y"),
        (lambda remote, x: remote.call("reshape", x=x), "shape"),
        (lambda remote, x: remote.take(x, [0.5]), "indices"),
        (lambda remote, x: remote.add(x, gradwire.TensorSpec("float64", (2,))), "y"),
        (lambda remote, x: remote.cumprod_(x, dtype="float32"), "x"),
        (lambda remote, x: remote.cumprod_(x[None]), "x"),
        (lambda remote, x: remote.sum(x, by_sequence=True), "x"),
        (lambda remote, x: x + LoDTensor([1, 2], [[0, 7]]), "x"),
    ],
)
def test_a_methods_mistake_raises_at_once(remote, wrong, field):
    with pytest.raises(gradwire.CallError) as caught:
        wrong(remote, xp.ones(2))
    assert caught.value.field == field


def test_map_computes_arrays_and_leaves_them_on_the_server(remote, runs):
    results = remote.map("negative", [remote.put(LARGE), remote.put(LARGE + 1)])
    assert len(runs) == 2
    assert {each.id for each in results} <= kept(remote)
    assert [each.numpy()[1] for each in results] == [-1, -2]


@either_size
def test_id_computes_and_keeps(remote, http, values):
    for x in remote.put(values) * 2, xp.asarray(values * 2), remote.put(xp.asarray(values) * 2):
        assert x.id == x.id
        assert http.get(f"/v1/tensors/{x.id}").json()["data"] == (values * 2).tolist()
    old = x.id
    x += 1
    assert x.id != old


@either_size
@pytest.mark.parametrize(
    "make",
    [lambda remote, x: remote.put(x), lambda _, x: xp.asarray(x), lambda r, x: r.put(x) * 1],
    ids=["put", "local", "lazy"],
)
def test_a_deleted_array_raises_and_its_results_do_not(remote, make, values):
    a = make(remote, values)
    b = a + 1
    a.delete()
    assert_array_equal(b.numpy(), values + 1)
    for use in a.numpy, a.copy, lambda: a + 1, lambda: a.id, lambda: remote.exp(a):
        with pytest.raises(gradwire.UnknownTensorError, match="deleted"):
            use()
    a.delete()
    assert repr(a) == f"Array(shape={values.shape}, dtype=float64)"


def test_delete_frees_at_once_whatever_was_made_from_it(remote):
    a, c = remote.put(LARGE), xp.zeros((2, LARGE.size))
    id, total, scaled = a.id, a.sum(), gradwire.jit(lambda by: a * by)
    c[0][...] = a * 2
    doubled = scaled(2.0)
    a.delete()
    assert id not in kept(remote)
    assert float(total) * 2 == float(c.sum()) == float(doubled.sum()) == 2 * LARGE.sum()
    with pytest.raises(gradwire.UnknownTensorError):
        scaled(2.0)


@pytest.mark.parametrize(
    "share", [lambda a: a.copy(), lambda a: a[1:], lambda a: a + xp.zeros((500, 1))]
)
def test_a_deleted_tensor_stays_while_a_copy_a_view_or_a_larger_result_needs_it(remote, share):
    a = remote.put(LARGE)
    id, other = a.id, share(a)
    a.delete()
    assert float(other.max()) == LARGE[-1]
    del other
    wait_for(lambda: id not in kept(remote))


def test_deleting_one_of_two_equal_results_leaves_the_other(remote):
    first, second = gradwire.jit(lambda x: (y := x + 1, y.copy()))(LARGE)
    first.delete()
    assert_array_equal(second.numpy(), LARGE + 1)


def test_deleting_an_array_leaves_its_form_on_another_client(server, remote):
    with gradwire.Client(server.url) as other:
        moved = (a := remote.put(LARGE)).to_device(other)
        a.delete()
        assert_array_equal(moved.numpy(), LARGE)


def test_deleting_an_array_with_no_device_leaves_its_form_on_one(remote):
    a = gradwire.compute(xp.asarray(LARGE) * 2)
    placed = a.to_device(remote)
    a.delete()
    assert placed.id in kept(remote)


def test_deleting_an_array_leaves_those_that_it_was_assigned_to(remote):
    a, b, c = (remote.put(each) for each in (LARGE, LARGE * 0, LARGE * 0))
    b[:][...] = c[:][...] = a
    del c
    a.delete()
    assert_array_equal(b.numpy(), LARGE)


def test_transpose_takes_numpys_integers(remote):
    x = remote.put(np.ones((2, 3)))
    assert np.transpose(x, np.array([1, 0])).shape == np.transpose(x).shape == (3, 2)
    assert x[0].transpose(np.int64(0)).shape == (3,)


def test_a_number_that_no_integer_holds_is_refused_by_name(remote):
    with pytest.raises(gradwire.InvalidDTypeError, match="nan cannot be int64"):
        remote.put(np.arange(3))[0] = float("nan")


class DropsDeletions(httpx.HTTPTransport):
    def handle_request(self, request):
        request.headers.pop("x-delete-tensors", None)
        return super().handle_request(request)


@pytest.mark.parametrize("transport", [httpx.HTTPTransport, DropsDeletions])
def test_a_run_deletes_dropped_results_unless_a_gateway_drops_that_header(server, transport):
    with gradwire.Client(server.url, transport=transport()) as remote:
        f = gradwire.jit(lambda x: x + 1)
        id = (x := f(remote.put(LARGE))).id
        with remote._sender._freeing:  # so that the background thread deletes nothing
            x = f(x)
            x = f(x)
            reply = request(server, "GET", f"/v1/tensors/{id}")
            assert reply.status_code == (200 if transport is DropsDeletions else 404)
        wait_for(lambda: request(server, "GET", f"/v1/tensors/{id}").status_code == 404)


def test_a_small_result_does_not_keep_a_large_reply_alive(remote):
    x = remote.put(np.arange(10_000.0))
    mean = x.mean()
    assert (x - mean).numpy().base is not None  # which is not copied
    assert mean._value.data.base is None
    found = remote.call("sum_value_and_grad", x=x.numpy())
    assert (found["out"].base is None, found["x_grad"].base is None) == (True, False)


def test_deleting_does_not_keep_many_results_in_place_of_one_tensor(remote):
    a = remote.put(np.zeros(100_000))
    results, before = [a + k for k in range(5)], kept(remote)
    a.delete()
    assert kept(remote) <= before
    assert [float(each.max()) for each in results] == [0, 1, 2, 3, 4]


def test_a_result_that_fails_survives_the_deletion_of_both_its_sources(remote):
    x, indices = remote.put([1.0]), remote.put(np.array([5]))
    wrong = x[indices]
    x.delete(), indices.delete()
    with pytest.raises(IndexError):
        wrong.numpy()


def test_a_listed_array_frees_its_tensor_only_when_it_is_deleted(remote):
    x = remote.put([1, 2])
    (listed,) = (each for each in remote.tensors() if each.id == x.id)
    assert x.numpy().tolist() == listed.numpy().tolist() == [1, 2]
    listed.delete()
    with pytest.raises(gradwire.UnknownTensorError):
        x.numpy()


def test_a_result_is_addressed_by_the_session_of_its_inputs(server, remote):
    sent, x = [], remote.put(LARGE + 1)
    with gradwire.Client(server.url) as other:
        own, between = other.put([1]), x * 2
        with watch_requests(other, sent.append):
            result = other.digamma(between)
            id = result.id
            assert (result.device, result.numpy().shape) == (other, LARGE.shape)
            del result
            wait_for(lambda: id not in kept(remote))
        assert [each.method for each in sent] == ["POST", "GET", "DELETE"]
        assert {each.headers["x-session-id"] for each in sent} == {remote.session}
        assert own.id in kept(remote)
    assert between.numpy()[0] == 2


def test_with_an_async_client(server):
    async def main():
        async with gradwire.AsyncClient(server.url) as remote:
            x = await remote.put([1, 2])
            y = remote.cumprod(x + 1)
            with pytest.raises(gradwire.InvalidArgumentError, match=r"remote\.put"):
                _ = y.id
            assert (await remote.put(y)).id in {each.id for each in await remote.tensors()}
            assert_array_equal(await remote.multiply_grad(x=x, y=y, out_grad=x), [[2, 12], [1, 4]])
            (negated,) = await remote.map("negative", [x])
            id, z = x.id, x * 3
            await x.delete()
            assert id not in {each.id for each in await remote.tensors()}
            with pytest.raises(gradwire.UnknownTensorError):
                await x.numpy()
            sequences = gradwire.jit(xp.exp)(await remote.put(LoDTensor(np.zeros(3), LOD)))
            assert (await remote.sum(sequences, by_sequence=True)).tolist() == [1, 2]
            results = await asyncio.gather(y.numpy(), negated.numpy(), z.numpy())
            return [each.tolist() for each in results]

    assert asyncio.run(main()) == [[2, 6], [-1, -2], [3, 6]]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("digamma", {}),
        ("cumprod", {"dim": 0}),
        ("logsumexp", {"axis": 0}),
        ("logsumexp", {"axis": 1}),
        ("logsumexp", {"by_sequence": True}),
        ("transpose", {}),
    ],
    ids=str,
)
@pytest.mark.parametrize("columns", [2, 1000])
def test_a_lod_goes_through_an_op_as_through_its_route(remote, op, attributes, columns):
    x = LoDTensor(np.ones((3, columns)), [[0, 2], *LOD])
    expected = getattr(remote.call(op, x=x, **attributes), "lod", [])
    for array in remote.put(x), xp.asarray(x, device=remote):
        out = remote.call(op, x=array, **attributes)
        assert out.lod == getattr(out.numpy(), "lod", []) == expected
    assert pickle.loads(pickle.dumps(out)).lod == expected


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool", "complex128"])
@pytest.mark.parametrize("key", [1, slice(1, None), ..., [0, 2], [False, True, True]], ids=str)
def test_an_assignment_keeps_the_lod(remote, key, dtype):
    def clear(x):
        x[key] = 0

    def through_a_view(x):
        clear(x.reshape(3, 1))

    expected = LoDTensor(np.array([1, 2, 3], dtype), LOD)
    arrays = [remote.put(expected) for _ in range(3)]
    clear(expected)
    for assign, x in zip((clear, through_a_view, gradwire.jit(clear)), arrays, strict=True):
        assign(x)
        assert (x.tolist(), x.dtype, x.lod, x.numpy().lod) == (expected.tolist(), dtype, LOD, LOD)


def test_by_sequence_and_its_gradient_after_an_assignment(remote):
    def loss(x):
        x[1] = -0.0
        return xp.sum(remote.sum(x, by_sequence=True) ** 2), xp.signbit(x)

    gradient, signs = gradwire.grad(loss, has_aux=True)(remote.put(LoDTensor([1, np.nan, 3], LOD)))
    assert (gradient.tolist(), signs.tolist()) == ([2, 0, 6], [False, True, False])


def test_by_sequence_under_jit_and_grad(remote):
    def loss(x):
        return xp.sum(remote.logsumexp(x * 2, by_sequence=True))

    def per_sequence(x):
        return remote.sum(gradwire.grad(loss)(x), by_sequence=True), gradwire.jvp(loss, [x], [x])[1]

    jitted = gradwire.jit(gradwire.grad(loss))
    for lod, gradient in (LOD, [2, 1, 1]), ([[0, 2, 3]], [1, 1, 2]):
        x = remote.put(LoDTensor(np.zeros(3), lod))
        for found in jitted(x), gradwire.grad(loss)(x):
            assert (found.tolist(), found.lod) == (gradient, lod)
    assert [each.tolist() for each in gradwire.jit(per_sequence)(x)] == [[2, 2], 0]


def test_a_derivative_has_the_lod_of_its_own_array_and_no_other(remote):
    data, other = remote.put(LoDTensor([1, 2, 3], LOD)), LoDTensor(np.zeros(3), [[0, 2, 3]])
    gradient = gradwire.grad(lambda w: xp.sum(data * w))(np.ones(3))
    assert gradient.lod == []
    assert remote.sum(gradient + other, by_sequence=True).tolist() == [3, 3]
    tangent = gradwire.jvp(xp.exp, [data], [np.ones(3)])[1]
    assert_allclose(remote.sum(tangent, by_sequence=True), [np.e, np.e**2 + np.e**3])


def test_a_loop_or_a_checkpoint_reads_a_lod_and_gives_none(remote):
    x = remote.put(LoDTensor([1, 2, 3], LOD))
    sums = gradwire.checkpoint(lambda x: remote.cumsum(x, by_sequence=True))(x)
    last, _ = gradwire.scan(lambda c, _: (remote.cumsum(x + c, by_sequence=True), None), x, None, 1)
    assert (sums.lod, sums.tolist(), last.lod, last.tolist()) == ([], [1, 2, 5], [], [2, 4, 10])
