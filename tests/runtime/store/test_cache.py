"""Memory is a cache of kept tensors, and a restart loses none of them."""

import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from support.callers import MIB, bearer, request
from support.servers import serve_on, wait_for
from support.team import Member, array_of, members, serve_team

MEMORY = "--memory-budget-bytes=32MiB"


def gauge(server, name):
    text = request(server, "GET", "/metrics", headers=bearer("s")).text
    return float(text.partition(f"\ngradwire_{name} ")[2].split()[0])


def on_disk(folder, caller="*"):
    return {each.stem for each in folder.glob(f"data/kept/{caller}/*.npy")}


def filled(number, size=2 * MIB):
    return np.full(size // 8, float(number))


@pytest.mark.every_backend
def test_a_caller_works_through_four_times_the_memory(tmp_path, backend):
    start = partial(serve_on, backend)
    with serve_team(tmp_path, MEMORY, "--device-budget-bytes=16MiB", start=start) as server:

        def work(first):
            with Member(server, "a") as ann:
                kept = {k: ann.keep(filled(k)) for k in range(first, 64, 4)}
                for k in [*kept, *reversed(kept)]:
                    pair = {"x": kept[k], "y": kept[first]}
                    reply = ann.call("POST", "/v1/ops/add/forward", pair)
                    assert (array_of(reply.get("out", reply)) == k + first).all()
                    assert gauge(server, "memory_reserved_bytes") <= 32 * MIB
                    assert gauge(server, "device_reserved_bytes") <= 16 * MIB
                return ",".join(each["id"] for each in kept.values())

        with ThreadPoolExecutor(4) as pool, Member(server, "a") as ann:
            ids = list(pool.map(work, range(4)))
            assert ann.usage()["ann"]["kept_bytes"] == 128 * MIB
            ann.call("DELETE", f"/v1/tensors/{','.join(ids)}")
        wait_for(lambda: not on_disk(tmp_path) and not gauge(server, "kept_bytes"))
        assert gauge(server, "disk_reserved_bytes") == gauge(server, "device_reserved_bytes") == 0


def test_the_tensors_of_whoever_holds_most_go_first(tmp_path):
    with serve_team(tmp_path, MEMORY) as server, members(server, "ab") as (ann, bob):
        oldest, kept = bob.keep(filled(1)), [ann.keep(filled(k)) for k in range(6)]
        ann.total(kept[0])
        kept += [ann.keep(filled(k)) for k in range(2)]
        assert on_disk(tmp_path) == {kept[1]["id"], kept[2]["id"]}
        assert bob.fetch(oldest).all()


def test_kept_tensors_move_out_for_a_call_that_needs_their_memory(tmp_path):
    with serve_team(tmp_path, MEMORY) as server, members(server, "ab") as (ann, bob):
        kept = [ann.keep(filled(k)) for k in range(7)]
        square = bob.call("POST", "/v1/ops/diag/forward", {"x": np.ones(1900)})["out"]
        assert square["shape"] == [1900, 1900]
        assert [ann.fetch(each)[0] for each in kept] == list(range(7))


def test_a_tensor_that_takes_most_of_the_memory_stays_while_it_is_used(tmp_path):
    step = {"op": "broadcast_to", "inputs": {"x": 2}, "attrs": {"shape": 3_000_000}, "out": "x"}
    with serve_team(tmp_path, MEMORY) as server, Member(server, "a") as ann:
        large = ann.call("POST", "/v1/run", {"steps": [step], "keep": ["x"]})["outputs"]["x"]
        assert (ann.total(large), on_disk(tmp_path)) == (6e6, set())
        small = ann.keep(filled(1))
        assert (ann.total(large), ann.total(small)) == (6e6, MIB // 4)


def test_a_full_disk_refuses_a_new_tensor_and_loses_no_old_one(tmp_path):
    with serve_team(tmp_path, MEMORY) as server, Member(server, "a") as ann:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
        kept = [ann.keep(filled(k)) for k in range(7)]
        assert "disk is full" in ann.call("POST", "/v1/tensors", filled(7))["detail"]
        assert [ann.fetch(each)[0] for each in kept] == list(range(7))
        assert len(ann.call("GET", "/v1/tensors")["tensors"]) == 7


def test_a_damaged_file_loses_only_its_own_tensor(tmp_path):
    with serve_team(tmp_path, MEMORY) as server, Member(server, "a") as ann:
        kept = [ann.keep(filled(k)) for k in range(9)]
        with (tmp_path / f"data/kept/ann/{kept[0]['id']}.npy").open("r+b") as file:
            file.seek(MIB)
            file.write(b"\1")
        assert "checksum" in ann.call("GET", f"/v1/tensors/{kept[0]['id']}")["detail"]
        assert [ann.fetch(each)[0] for each in kept[1:]] == list(range(1, 9))


@pytest.mark.every_backend
def test_a_replica_finds_every_tensor_once_a_server_is_not_ready(tmp_path, backend):
    ragged, start = {"data": [1, 2, 3], "lod": [[0, 1, 3]]}, partial(serve_on, backend)
    with (
        serve_team(tmp_path, "--drain-seconds=20", start=start) as first,
        serve_team(tmp_path) as second,
        members(first, "a") as (before,),
        members(second, "ab") as (after, bob),
    ):
        kept = [before.keep(each) for each in (filled(1, 40 * MIB), np.zeros((0, 2)), ragged)]
        first.process.send_signal(signal.SIGTERM)
        wait_for(lambda: request(first, "GET", "/readyz").status_code == 503)
        assert on_disk(tmp_path, "ann") == {each["id"] for each in kept}
        kept += [before.keep(filled(2)), gone := before.keep(filled(3))]
        before.call("DELETE", f"/v1/tensors/{gone['id']}")
        first.process.kill()
        assert bob.call("GET", f"/v1/tensors/{kept[0]['id']}")["code"] == "unknown_tensor"
        bob.call("DELETE", f"/v1/tensors/{kept[0]['id']}")
        assert [after.total(each) for each in kept[:-1]] == [5 * MIB, 0, 6, MIB // 2]
        assert after.call("GET", f"/v1/tensors/{kept[2]['id']}")["lod"] == [[0, 1, 3]]
        listed = {each["id"] for each in after.call("GET", "/v1/tensors")["tensors"]}
        assert listed == on_disk(tmp_path) == {each["id"] for each in kept[:-1]}
        after.call("DELETE", f"/v1/tensors/{','.join(listed)}")
        assert not on_disk(tmp_path)


def test_after_a_restart_tensors_expire_as_before(tmp_path):
    with serve_team(tmp_path, "--tensor-idle-seconds=3") as server, Member(server, "a") as ann:
        used, unused, made = ann.keep(filled(1)), ann.keep(filled(2)), time.monotonic()
    with serve_team(tmp_path, "--tensor-idle-seconds=3") as server, Member(server, "a") as ann:
        wait_for(lambda: ann.total(used) and unused["id"] not in on_disk(tmp_path))
        assert time.monotonic() - made > 3
        assert "expired" in ann.call("GET", f"/v1/tensors/{unused['id']}")["detail"]
    with serve_team(tmp_path, "--tensor-idle-seconds=3") as server, Member(server, "a") as ann:
        assert ann.fetch(used).all()


def test_after_a_kill_an_unsaved_tensor_gets_a_short_reason(tmp_path):
    with serve_team(tmp_path) as server, Member(server, "a") as ann:
        ann.save("x", kept := ann.keep(filled(1)))
        server.process.kill()
    with serve_team(tmp_path) as server, Member(server, "a") as ann:
        detail = ann.call("GET", f"/v1/tensors/{kept['id']}")["detail"]
        assert ("was killed" in detail, len(detail) < 200) == (True, True)
        assert ann.load("x").all()
