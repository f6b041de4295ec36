"""The bar of a long transfer."""

import asyncio
import io
import sys

import numpy as np
import pytest

import gradwire
from gradwire._http import progress
from support.forked import serve

X = np.ones(400_000)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Cell(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def shown(monkeypatch):
    """What an action writes to a stream that stands for standard error."""

    def shown(stream, action, delay=0):
        with monkeypatch.context() as patch:
            patch.setattr(progress, "_DELAY_SECONDS", delay)
            patch.setattr(sys, "stderr", stream)
            action()
        return stream and stream.getvalue()

    return shown


@pytest.mark.parametrize("stream", [Terminal, Cell])
def test_a_bar_shows_in_each_direction_and_is_cleared(remote, shown, stream):
    text = shown(stream(), lambda: remote.negative(X))
    assert "sending" in text
    assert "receiving" in text
    assert "/3.20M" in text
    assert text.endswith(" \r")


def test_an_async_client_shows_one_too(server, shown):
    async def main():
        async with gradwire.AsyncClient(server.url) as remote:
            await remote.negative(X)

    assert "sending" in shown(Terminal(), lambda: asyncio.run(main()))


def test_nothing_shows_in_a_log_or_before_the_delay(remote, shown):
    assert not shown(io.StringIO(), lambda: remote.negative(X))
    assert not shown(None, lambda: remote.negative(X))
    assert not shown(Terminal(), lambda: remote.negative(X), delay=600)


def test_the_pieces_of_an_array_share_one_bar(shown):
    with (
        serve("--max-body-bytes=1MiB", "--max-result-bytes=1MiB") as server,
        gradwire.Client(server.url) as remote,
    ):
        x = remote.put(X)
        for action in x.numpy, lambda: remote.put(X):
            text = shown(Terminal(), action)
            assert "/3.20M" in text
            assert "/524k" not in text
