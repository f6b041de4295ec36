"""On Windows, what needs a server says that none runs there, and does not advise an install."""

import sys

import pytest

import gradwire
from gradwire._cli import main


def test_serve_and_local_point_to_wsl(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(SystemExit, match=r"Windows.*WSL"):
            main(["serve", "--help"])
        with pytest.raises(gradwire.UnavailableError, match=r"Windows.*WSL"), gradwire.local():
            pass
