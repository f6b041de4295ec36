"""`gradwire data` and `gradwire usage`."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
from gradwire._cli import main
from gradwire._cli.terminal import print_table
from support.forked import serve
from support.servers import wait_for

X = np.float32([[1, 2], [3, 4]])


@pytest.fixture
def server(tmp_path):
    (tmp_path / "keys.txt").write_text("alice:alice-key\nbob:bob-key\nops:ops-key admin\n")
    flags = f"--data-dir={tmp_path / 'data'}", f"--api-keys-file={tmp_path / 'keys.txt'}"
    with serve(*flags, "--max-body-bytes=1MiB", "--max-result-bytes=1MiB") as server:
        yield server


@pytest.fixture
def run(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADWIRE_URL", server.url)
    np.save("x.npy", X)

    def run(caller, command, status=0):
        monkeypatch.setenv("GRADWIRE_API_KEY", f"{caller}-key")
        assert main(command.split()) == status
        return capsys.readouterr()[status]

    return run


def rows(table):
    return [re.split(r"  +", line) for line in table.splitlines()[1:]]


def test_upload_list_download_and_remove(run, server):
    large = np.arange(400_000.0)
    np.savez("both.npz", large=large, other=X)
    Path("table.csv").write_text("city,size\nOslo,7\nBern,1\n")
    run("alice", "data upload x x.npy")
    run("alice", "data upload shared/large both.npz")
    run("alice", f"data upload sizes table.csv:size --url {server.url}")
    assert [[*row[:3], row[4]] for row in rows(run("alice", "data"))] == [
        ["shared/large", "float64", "(400000,)", "alice"],
        ["sizes", "float64", "(2,)", "alice"],
        ["x", "float32", "(2, 2)", "alice"],
    ]
    assert json.loads(run("alice", "data download sizes"))["data"] == [7, 1]
    run("alice", "data download x -o out.npz")
    assert_array_equal(np.load("out.npz")["x"], X, strict=True)
    run("bob", "data download shared/large -o out.npy")
    assert_array_equal(np.load("out.npy"), large)

    assert "nothing is saved as 'x'" in run("bob", "data download x", 1)
    assert "maker" in run("bob", "data remove shared/large", 1)
    assert "'..'" in run("alice", "data remove x ..", 1)
    Path("shape.json").write_text('{"dtype": "int8", "shape": [2]}')
    assert "no data" in run("alice", "data upload x shape.json", 1)
    run("alice", "data remove x shared/large")
    assert [row[0] for row in rows(run("alice", "data list"))] == ["sizes"]


def test_an_admin_manages_another_callers_data(run):
    np.save("large.npy", np.zeros(200_000))
    run("alice", "data upload x x.npy")
    run("ops", "data upload large large.npy --caller alice")
    assert [row[0] for row in rows(run("ops", "data --caller alice list"))] == ["large", "x"]
    assert json.loads(run("ops", "data download x --caller alice"))["shape"] == [2, 2]
    for command in "list --caller alice", "remove x --caller alice", "hand-over alice bob":
        assert "admin" in run("bob", f"data {command}", 1)
    run("ops", "data remove large --caller alice")
    assert run("ops", "data hand-over alice bob") == "x\n"
    assert (len(rows(run("alice", "data"))), len(rows(run("bob", "data")))) == (0, 1)


def test_a_listing_shows_damage_and_escapes_names(run):
    run("alice", "data upload shared/a\x9b2J\u202eb x.npy")
    Path("data/shared/cut.npy").write_bytes(b"\x93NUMPY")
    listing = run("bob", "data")
    assert r"shared/a\x9b2J\u202eb" in listing
    assert "shared/cut cannot be used" in listing
    assert listing.isascii()


def test_no_cell_of_a_table_controls_the_terminal(capsys):
    print_table(["A", "B"], [["\x1b[2J\r\n", "größe"]])
    assert rows(capsys.readouterr().out) == [[r"\x1b[2J\r\n", "größe"]]


def test_usage_stops_a_call_and_frees_tensors(run, server):
    with ThreadPoolExecutor(1) as thread, gradwire.Client(server.url, api_key="alice-key") as alice:
        kept = alice.put(np.ones(100_000))
        endless = gradwire.while_loop(lambda x: x > 0, lambda x: x * 1, kept[0])
        call = thread.submit(float, endless)
        request = wait_for(lambda: re.search(r"^(\S+) +alice +run", run("ops", "usage"), re.M))[1]
        try:
            name, size, saved, _, running = rows(run("alice", "usage show"))[0]
            assert (name, size[-3:], saved, running) == ("alice", "KiB", "0 B", "1")
            assert [row[0] for row in rows(run("bob", "usage"))] == ["bob"]
            assert request in run("bob", f"usage stop {request}", 1)
            assert "admin" in run("bob", "usage free alice", 1)
            assert "not the id" in run("ops", "usage stop ..", 1)
        finally:
            run("ops", f"usage stop {request}")
        assert isinstance(call.exception(60), gradwire.CallCancelledError)
        run("ops", "usage free alice")
        with pytest.raises(gradwire.UnknownTensorError, match="admin"):
            kept.numpy()
