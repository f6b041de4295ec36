"""`gradwire init --admin`."""

import re
import shutil

import pytest

from gradwire._cli import main
from support.servers import needs


@pytest.fixture
def init(tmp_path):
    """Runs the command, and gives the keys file with each key as KEY."""
    needs(shutil.which("openssl"), "openssl")

    def init(*arguments):
        assert main(["init", *arguments, "--host=localhost", f"--folder={tmp_path}"]) == 0
        return re.sub("[0-9a-f]{64}", "KEY", (tmp_path / "keys/keys.txt").read_text()).splitlines()

    return init


def test_admins_are_added_once(init):
    lines = ["alice:KEY", "bob:KEY admin", "ops:KEY admin"]
    assert init("alice", "--admin", "ops", "bob", "--admin", "bob") == lines
    assert init("ops", "--admin", "bob") == lines
    assert init("--admin", "carol") == [*lines, "carol:KEY admin"]


def test_a_key_that_is_in_use_does_not_become_an_admins(init, capsys):
    init("alice")
    with pytest.raises(SystemExit):
        init("bob", "--admin", "alice")
    assert "write admin after it" in capsys.readouterr().err
    assert init("alice") == ["alice:KEY"]


def test_a_name_is_needed(init, capsys):
    with pytest.raises(SystemExit):
        init()
    assert "give a NAME" in capsys.readouterr().err
