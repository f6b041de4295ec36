"""Saved data: its files, its names, who may touch it, and what a bad file or a kill does."""

import io
import os
import random
import resource
import shutil
import stat
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import ml_dtypes
import numpy as np
import pytest

import gradwire
from gradwire._core import DTYPES
from support.callers import MIB
from support.forked import serve
from support.team import Member, array_of, members, serve_team

X = np.arange(6.0).reshape(3, 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("team")


@pytest.fixture(scope="module")
def server(folder):
    with serve_team(folder, "--disk-budget-bytes=16MiB") as server:
        yield server


@pytest.fixture
def team(server, folder):
    with members(server, "abo") as team:
        yield team
    for each in ("shared", "callers"):
        shutil.rmtree(folder / "data" / each, ignore_errors=True)
    (folder / "data/shared").mkdir(0o700)
    with Member(server, "o") as admin:
        admin.call("DELETE", "/v1/tensors", caller="ann")
        assert not any(each["saved_bytes"] for each in admin.usage().values())


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 2)])
def test_every_dtype_comes_back_and_numpy_opens_its_file(team, folder, shape):
    for name, dtype in DTYPES.items():
        x = np.resize(X, shape).astype(dtype)
        entry = team[0].save(name, x)
        assert (entry["name"], entry["dtype"], entry["shape"]) == (name, name, list(shape))
        np.testing.assert_array_equal(team[0].load(name), x, strict=True)
        opened = np.load(folder / f"data/callers/ann/{name}.npy")
        opened = opened.view(ml_dtypes.bfloat16) if name == "bfloat16" else opened
        np.testing.assert_array_equal(opened, x, strict=True)


def test_a_name_stands_wherever_an_id_may(team):
    ann = team[0]
    ann.save("ragged", ann.keep({"data": [1, 2, 3], "lod": [[0, 1, 3]]}))
    sums = ann.call("POST", "/v1/ops/sum/forward", {"x": {"name": "ragged"}, "by_sequence": True})
    assert array_of(sums["out"]).tolist() == [1, 5]
    entry = ann.save("copy", {"name": ["ragged"]})  # as R writes a string
    assert entry["lod"] == [[0, 1, 3]]
    ran = ann.call("POST", "/v1/run", {"inputs": {"a": entry}, "fetch": ["a"]})
    assert array_of(ran["outputs"]["a"]).tolist() == [1, 2, 3]
    assert ann.call("POST", "/v1/ops/diag/shape", {"x": {"name": "copy"}})["out"]["shape"] == [3, 3]
    many = {"inputs": {f"v{k}": {"name": "copy" if k % 2 else "ragged"} for k in range(600)}}
    assert ann.call("POST", "/v1/run", many) == {"outputs": {}}


def test_what_was_loaded_keeps_its_values(team, folder):
    ann = team[0]
    entry, loaded = ann.save("shared/x", X), ann.keep({"name": "shared/x"})
    ann.save("shared/x", X + 1)
    assert ann.total({"name": "shared/x"}) == 21
    assert ann.call("POST", "/v1/tensors", entry)["code"] == "unknown_tensor"
    np.save(folder / "data/shared/x.npy", X + 2)
    assert ann.total({"name": "shared/x"}) == 27
    (folder / "data/shared/x.npy").unlink()
    assert ann.call("GET", "/v1/data/shared/x")["code"] == "unknown_tensor"
    np.testing.assert_array_equal(ann.fetch(loaded), X)
    ann.call("DELETE", f"/v1/tensors/{loaded['id']}")


@pytest.mark.parametrize(
    "name",
    [
        "a b",
        "données/2026",
        "50%",
        "a%2Fb",
        "x.npy",
        "Shared/x",
        "shared",
        "-rf",
        "<b>?#",
        "é" * 120,
    ],
)
def test_a_name_stays_text(team, name):
    ann, bob, _ = team
    assert ann.save(quote(name), X)["name"] == name
    assert (ann.names(), bob.names()) == ([name], [])
    assert ann.total({"name": name}) == 15
    assert ann.call("DELETE", f"/v1/data/{quote(name)}") == {}
    assert ann.names() == []


@pytest.mark.parametrize(
    "name",
    ["", "..", "../bob/x", "shared/../callers/bob/x", "/etc/x", "shared/", "a//b", "a\\b", "a\n",
     "a\0", "x" * 241, "a.npy/b", "a/" * 8 + "a"],
)  # fmt: skip
def test_no_name_leaves_its_folder(team, folder, name):
    ann, bob, _ = team
    bob.save("x", X)
    before = sorted(folder.rglob("*"))
    path = quote(name, safe="").replace(".", "%2E")
    for method in ("PUT", "GET", "DELETE"):
        assert ann.call(method, f"/v1/data/{path}", X)["code"] in ("invalid_argument", "not_found")
    assert ann.call("POST", "/v1/tensors", {"name": name})["code"] == "invalid_argument"
    assert sorted(folder.rglob("*")) == before


def test_another_key_learns_nothing_of_a_private_name(team):
    ann, bob, _ = team

    def tries():
        calls = ("GET", "/v1/data/x"), ("DELETE", "/v1/data/x"), ("GET", "/v1/data")
        found = [bob.call(*each, **query) for each in calls for query in ({}, {"caller": "ann"})]
        return *found, bob.call("POST", "/v1/tensors", {"name": "x"}), bob.usage().keys()

    before = tries()
    ann.save("x", X)
    assert tries() == before
    assert bob.save("x", X + 1, caller="ann")["code"] == "forbidden"
    assert bob.call("PATCH", "/v1/data", caller="ann", to="bob")["code"] == "forbidden"
    bob.save("x", X + 1)
    assert (ann.total({"name": "x"}), bob.total({"name": "x"})) == (15, 21)


def test_only_its_maker_or_an_admin_changes_a_shared_name(team):
    ann, bob, admin = team
    ann.save("shared/x", X)
    assert bob.save("shared/x", X + 1)["code"] == "forbidden"
    assert bob.call("DELETE", "/v1/data/shared/x")["code"] == "forbidden"
    assert (bob.names(), bob.total({"name": "shared/x"})) == (["shared/x"], 15)
    assert ann.save("shared/x", X + 1)["maker"] == "ann"
    assert admin.call("DELETE", "/v1/data/shared/x") == {}
    assert bob.save("shared/x", X)["maker"] == "bob"


@pytest.mark.parametrize("caller", ["", "..", "../shared", "ann/.."])
def test_an_admin_cannot_name_a_folder_as_a_caller(server, team, folder, caller):
    ann, _, admin = team
    ann.save("shared/old", X)
    os.utime(folder / "data/shared/old.npy", (0, 0))  # as a kept tensor, it would have expired
    (folder / "data/kept").mkdir(0o700, exist_ok=True)
    assert admin.call("DELETE", "/v1/tensors", caller=caller).get("code") == "invalid_argument"
    assert admin.save("x", X, caller=caller).get("code") == "invalid_argument"
    assert ann.names() == ["shared/old"]


def test_an_admin_hands_over_what_an_unnamed_key_has_saved(server, team):
    ann, bob, admin = team
    with Member(server, "u") as unnamed:
        old = unnamed.save("shared/s", X)["maker"]
        unnamed.save("runs/1", X + 1)
    assert admin.usage()[old]["saved_bytes"] == 2 * X.nbytes
    assert admin.names(caller=old) == ["runs/1", "shared/s"]
    bob.save("runs/1", X)
    assert "runs/1" in admin.call("PATCH", "/v1/data", caller=old, to="bob")["detail"]
    assert admin.call("PATCH", "/v1/data", caller=old, to="nobody")["code"] == "invalid_argument"
    assert admin.call("PATCH", "/v1/data", caller=old, to="ann") == {
        "names": ["runs/1", "shared/s"]
    }
    assert (ann.total({"name": "runs/1"}), ann.total({"name": "shared/s"})) == (21, 15)
    assert ann.call("DELETE", "/v1/data/shared/s") == {}
    assert admin.call("DELETE", "/v1/data/runs/1", caller="ann") == {}
    assert ann.names() == admin.names(caller=old) == []


def as_file(x, **options):
    np.save(file := io.BytesIO(), x, **options)
    return file.getvalue()


@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">i4"), X.astype(">c16"), X > 2])
def test_a_file_of_the_operators_is_shared_and_belongs_to_the_admins(team, folder, x):
    ann, _, admin = team
    path = folder / "data/shared/census 2026.npy"
    path.write_bytes(as_file(x)[:-1])
    assert "incomplete" in ann.call("GET", "/v1/data/shared/census 2026")["detail"]
    path.write_bytes(as_file(x))
    assert ann.load("shared/census 2026").tolist() == x.tolist()
    assert ann.save("shared/census 2026", X)["code"] == "forbidden"
    assert admin.call("DELETE", "/v1/data/shared/census 2026") == {}


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda good: flipped(good, 130), "checksum"),
        (lambda good: good.replace(b"<f8", b"<i8"), "disagree"),
        (lambda good: good.replace(b"(3, 2)", b"(2, 3)"), "checksum"),
        (lambda good: good[:-5], "description"),
        (lambda good: good[:150], "incomplete"),
        (lambda good: good[:20], "not a whole .npy"),
        (lambda good: good.replace(b'"version": 1', b'"version": 2'), "newer gradwire"),
        (lambda good: b"", "not a whole .npy"),
        (lambda good: b"a,b\n1,2\n", "not a whole .npy"),
        (lambda good: as_file(X) * 2, "other data"),
        (lambda good: as_file(np.array([print]), allow_pickle=True), "of numbers"),
        (lambda good: as_file(np.array(["text"])), "dtype"),
    ],
)
def test_a_bad_file_is_refused_and_harms_nothing_else(team, folder, damage, words):
    ann = team[0]
    ann.save("good", X)
    path = folder / "data/callers/ann/good.npy"
    path.with_stem("bad").write_bytes(damage(path.read_bytes()))
    problem = ann.call("GET", "/v1/data/bad")
    assert (problem["code"], words in problem["detail"]) == ("damaged_data", True), problem
    assert str(folder) not in problem["detail"]
    assert (ann.names(), ann.total({"name": "good"})) == (["bad", "good"], 15)
    assert ann.call("DELETE", "/v1/data/bad") == {}


def test_a_pipe_in_the_folder_stalls_nothing(team, folder):
    os.mkfifo(folder / "data/shared/pipe.npy")
    assert "regular file" in team[0].call("GET", "/v1/data")["data"][0]["error"]


def test_files_are_for_the_servers_user_alone(team, folder):
    team[0].save("a/b", X)
    team[0].save("shared/a/b", X)
    paths = [folder / "data", *(folder / "data").rglob("*")]
    assert {stat.S_IMODE(each.stat().st_mode) for each in paths} == {0o600, 0o700}


def test_a_caller_takes_at_most_half_of_what_the_others_leave(team):
    ann, bob, _ = team
    piece = np.zeros(MIB - 4096, np.uint8)
    codes = [ann.save(str(k), piece).get("code") for k in range(9)]
    assert codes == [None] * 8 + ["store_full"]
    assert "half of what" in ann.call("POST", "/v1/tensors", piece)["detail"]
    assert ann.save("0", piece + 1)["name"] == "0"  # which takes no more room
    assert ann.total({"name": "0"}) == piece.size
    assert [bob.save(str(k), piece).get("code") for k in range(5)] == [None] * 4 + ["store_full"]


def test_a_full_disk_is_a_clear_error_and_leaves_the_old_value(tmp_path):
    with serve_team(tmp_path) as server, Member(server, "a") as ann:
        ann.save("x", X)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
        problem = ann.save("x", np.zeros(MIB))
        assert (problem["status"], "disk is full" in problem["detail"]) == (507, True)
        assert ann.total({"name": "x"}) == 15
        assert [each.name for each in (tmp_path / "data/tmp").glob("*/*")] == ["lock"]


def test_a_server_with_no_disk_says_so_and_keeps_tensors_in_memory(tmp_path):
    (tmp_path / "data").touch()
    with serve_team(tmp_path) as server, Member(server, "a") as ann:
        assert "nothing can be saved" in server.log
        assert "cannot write" in ann.save("x", X)["detail"]
        assert (ann.total(ann.keep(X)), ann.names()) == (15, [])


def test_replicas_see_each_others_changes(server, team, folder):
    with serve_team(folder) as other, Member(other, "a") as there:
        for x in (X, X + 1):
            team[0].save("x", x)
            assert there.total({"name": "x"}) == x.sum()
        there.call("DELETE", "/v1/data/x")
        assert team[0].names() == []


def test_local_and_a_server_without_keys_are_one_caller(tmp_path):
    with gradwire.local(data_dir=tmp_path, memory_budget_bytes="32MiB") as remote:
        kept = [remote.put(np.ones(MIB // 2)) for _ in range(6)]
        assert list(tmp_path.rglob("*.npy"))
        remote.save("x", kept[0])
    assert [each.name for each in tmp_path.rglob("*.npy")] == ["x.npy"]
    with serve(f"--data-dir={tmp_path}") as server, Member(server) as caller:
        assert caller.total({"name": "x"}) == MIB // 2


def test_a_folder_that_format_1_wrote_opens_whole(tmp_path):
    shutil.copytree(Path(__file__).parent / "folders/format_1", tmp_path / "data")
    (kept,) = (tmp_path / "data/kept/ann").iterdir()
    os.utime(kept, (time.time() + 600,) * 2)  # git does not keep the time at which it expires
    with serve_team(tmp_path) as server, members(server, "abu") as (ann, bob, unnamed):
        listed = ann.call("GET", "/v1/data")["data"]
        assert [(each["name"], each["dtype"], each["maker"]) for each in listed] == [
            ("prices", "float64", "ann"),
            ("runs/été", "bfloat16", "ann"),
            ("shared/census", "int32", "role:admin"),
            ("shared/ragged", "complex64", "bob"),
        ]
        assert listed[-1]["lod"] == [[0, 1, 3]]
        for name in ("prices", "runs/été", "shared/census", "shared/ragged"):
            assert ann.load(name).tolist() == X.tolist()
        assert ann.fetch({"id": kept.stem}).tolist() == unnamed.load("mine").tolist() == X.tolist()
        assert bob.call("DELETE", "/v1/data/shared/ragged") == {}


@pytest.mark.slow
def test_after_a_kill_during_saves_each_name_holds_its_old_value_or_its_new(tmp_path):
    names, pick = ["a", "b", "shared/c"], random.Random(0)
    done, sent, interrupted = dict.fromkeys(names, 0), dict.fromkeys(names, 0), 0

    def keep_saving(server, name):
        with Member(server, "a") as ann, suppress(httpx.TransportError):
            while True:
                sent[name] += 1
                assert ann.save(name, np.full(1 << 17, sent[name]))["name"] == name
                done[name] = sent[name]

    with serve_team(tmp_path) as server, Member(server, "a") as ann:
        for name in names:
            ann.save(name, np.full(1 << 17, 0))
    for kill in range(int(os.getenv("KILLS", "40")) + 1):
        with serve_team(tmp_path) as server:
            assert len(list((tmp_path / "data/tmp").iterdir())) == 1
            with Member(server, "a") as ann:
                for name in names:
                    (value,) = set(ann.load(name).tolist())
                    assert value in (done[name], sent[name]), f"kill {kill}"
                    done[name] = value
            savers = [threading.Thread(target=keep_saving, args=(server, each)) for each in names]
            for each in savers:
                each.start()
            time.sleep(pick.uniform(0.02, 0.12))
            server.process.kill()
            for each in savers:
                each.join()
            server.process.wait()
            interrupted += len(list((tmp_path / "data/tmp").glob("*/*"))) > 1
    assert interrupted, "no kill came while a file was being written"
    print(f"{interrupted} kills came while a file was being written")
