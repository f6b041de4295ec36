"""A client whose server restarts at the same address."""

import traceback
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
import gradwire.array_api as xp
from support.forked import serve

X = np.arange(2000.0)


@pytest.fixture
def restarting(tmp_path):
    """A client, and a function that ends its server by `terminate` or `kill` and starts another."""
    with ExitStack() as stack:
        servers = [stack.enter_context(serve(f"--data-dir={tmp_path}"))]

        def restart(ending):
            getattr(servers[-1].process, ending)()
            servers[-1].process.wait(60)
            port = httpx.URL(servers[-1].url).port
            servers.append(stack.enter_context(serve(f"--data-dir={tmp_path}", f"--port={port}")))

        with gradwire.Client(servers[0].url) as remote:
            yield remote, restart


@gradwire.jit
def step(w, x):
    return w + x


def test_after_a_stop_every_array_is_found_again(restarting):
    remote, restart = restarting
    remote.save("x", X)
    x, loaded, small = remote.put(X), remote.load("x"), remote.put(3.0)
    w, lazy = step(x, x), x * small
    remote.remove("x")
    restart("terminate")
    assert_array_equal(step(w, loaded).numpy(), 3 * X)
    assert_array_equal(lazy.numpy(), 3 * X)
    id = x.id
    x.delete()
    assert id not in {each.id for each in remote.tensors()}


def test_after_a_kill_an_unsaved_array_gets_one_short_error(restarting):
    remote, restart = restarting
    x = remote.put(X)
    remote.save("x", x)
    with gradwire.default_device(remote):
        sent, made = xp.asarray(X), xp.arange(2000.0) * 2
        assert sent.id != made.id
    step(x, x)
    restart("kill")
    uses = x.numpy, (x + sent).numpy, lambda: repr(x), lambda: step(x, x)
    for use in (*uses, lambda: remote.save("y", x)):
        with pytest.raises(gradwire.UnknownTensorError, match="killed") as caught:
            use()
        assert len(str(caught.value)) < 150
        assert "".join(traceback.format_exception(caught.value)).count("Traceback") == 1
        assert len(caught.traceback) <= 7
    # What this process can send or describe again is not lost.
    assert_array_equal(made.numpy(), 2 * X)
    assert_array_equal(step(remote.load("x"), sent).numpy(), 2 * X)
    x.delete()
