"""Interrupts a client's calls, as a script, since a KeyboardInterrupt would end pytest itself.

Arguments: the name of a function here, and a server's URL. It fails if an interrupt is lost, if the
next call gets a stale reply, or if a tensor is left behind.
"""

import gc
import inspect
import itertools
import random
import signal
import sys

import numpy as np

import gradwire

SMALL, POOLED = np.ones(2), np.ones(40_000)


def calls(remote, x):
    return {
        "small": lambda: remote.negative(SMALL),
        "pooled": lambda: remote.negative(POOLED),
        "kept": lambda: (-remote.put(POOLED)).id,
        "in place": lambda: remote.cumprod_(x).id,
        "traced": lambda: gradwire.jit(lambda y: x[0] * y + POOLED)(POOLED),
        "loop": lambda: gradwire.scan(lambda carry, _: (x, None), x, length=1),
        "deleted": lambda: remote.put(SMALL).delete(),
    }


def check(remote, x, number):
    assert remote.add(x, number).numpy().tolist() == [number + 1] * 2


def interrupt_at(place, call, within=lambda frame: True):
    """Whether `call` has that many places where Python may raise a KeyboardInterrupt.

    Those are the start of a function, and the return of a built-in one.
    """
    passed, where = itertools.count(), []

    def hook(frame, event, _):
        # Python also reports a "call" when it closes a generator, but handles no signal there.
        starts = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if (starts or event == "c_return") and within(frame) and next(passed) == place:
            where.append(frame.f_code)
            raise KeyboardInterrupt

    try:
        sys.setprofile(hook)
        call()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    assert not where, f"the interrupt was lost in {where[0]}"
    return False


def ours(frame):
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("gradwire", "weakref")


def everywhere(remote, x):
    for name, call in calls(remote, x).items():
        call()
        # Every call passes through httpx in the same way, so one kind is enough there.
        for place in itertools.count():
            if not interrupt_at(
                place, call, lambda frame, name=name: name == "small" or ours(frame)
            ):
                break
            check(remote, x, place)
        assert place > 100


def while_resetting(remote, x):
    """While httpx's own transport readies a connection for the next call."""

    def resetting(frame):
        return "start_next_cycle" in (frame.f_code.co_name, frame.f_back.f_code.co_name)

    for place in itertools.count():
        if not interrupt_at(place, lambda: remote.negative(SMALL), resetting):
            break
        check(remote, x, place)
    assert place > 1


def by_signal(remote, x):
    def handler(*arguments):
        raised.append(True)
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, handler)
    delays, choices = random.Random(0), itertools.cycle(calls(remote, x).values())
    for number, call in zip(range(400), choices, strict=False):
        raised = []
        try:
            signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-5, 3e-3))
            while not raised:
                call()
        except KeyboardInterrupt:
            check(remote, x, number)
        else:
            raise AssertionError(f"interrupt {number} was lost")


if __name__ == "__main__":
    with gradwire.Client(sys.argv[2], timeout=60) as remote:
        before = {each.id for each in remote.tensors()}
        x = remote.put(SMALL)
        globals()[sys.argv[1]](remote, x)
        gc.collect()  # an interrupted frame may be in a cycle, with the arrays that it holds
        assert {x.id} == {each.id for each in remote.tensors()} - before
