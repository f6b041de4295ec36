"""A change to the operator's files takes effect with no restart and no failed call."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

import gradwire
from support import servers
from support.callers import metric, request
from support.forked import serve
from support.servers import KERNELS, ROOT, wait_for

HEAD = "import sys, time\nfrom pathlib import Path\nimport gradwire, numpy as np\n"
HEAD += "import gradwire.array_api as xp\nHERE = Path(__file__).parent\n"
WEIGHTS = 20_000


def write(file, body, before="", name=None):
    decorator = "@gradwire.op(example={'x': 1.0})"
    text = f"{HEAD}{before}\n{decorator}\ndef {name or file.stem}(x):\n    return {body}\n"
    file.write_text(text)


def write_model(file, before=""):
    """It multiplies by the number that fills its weights."""
    loading = f"W = np.load(HERE / '{file.stem}.npy')\n{before}"
    write(file, "xp.mean(x * W)", loading)


def save(file, number):
    np.save(file, np.full(WEIGHTS, float(number)))


@contextmanager
def serving(ops):
    with serve(f"--ops={ops}", program=(str(ROOT / "tests/support/quick_reloads.py"),)) as server:
        yield server


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with serving(folder := tmp_path_factory.mktemp("ops")) as server:
        yield server, folder


@pytest.fixture
def server(shared):
    return shared[0]


@pytest.fixture
def folder(shared):
    server, folder = shared
    yield folder
    for file in folder.glob("*.*"):
        file.unlink()
    wait_for(lambda: not any(x["version"] for x in request(server, "GET", "/v1/ops").json()["ops"]))
    wait_for(lambda: metric(server, "weights_bytes") == metric(server, "ops_stale") == 0)


def call(server, name, route="forward", **fields):
    """The result at x = 1, and its version."""
    reply = request(server, "POST", f"/v1/ops/{name}/{route}", json={"x": 1, **fields})
    value = reply.json().popitem()[1]["data"][0] if reply.is_success else reply.status_code
    return value, reply.headers.get("x-op-version")


def until(server, name, value):
    """The version that first gives it."""
    return wait_for(lambda: (found := call(server, name))[0] == value and found, 20)[1]


def test_a_file_comes_changes_and_goes(server, folder):
    def shown():
        index = request(server, "POST", "/v2/repository/index", json={}).text
        pages = index, *(request(server, "GET", x).text for x in ("/v1/ops", "/openapi.json"))
        return {"magnified" in each for each in pages}

    assert shown() == {False}
    write(folder / "magnified.py", "2 * x")
    write(folder / "other.py", "x")
    first, other = until(server, "magnified", 2), until(server, "other", 1)
    assert shown() == {True}
    steps = [{"op": "magnified", "inputs": {"x": "x"}, "out": "y"}]
    program = {"inputs": {"x": 1}, "steps": steps, "fetch": ["y"], "store": True}
    stored = request(server, "POST", "/v1/run", json=program).json()["program"]
    with gradwire.Client(server.url) as remote:
        assert remote.call("magnified", x=np.ones(2)).tolist() == [2, 2]
        write(folder / "magnified.py", "3 * x")
        second = until(server, "magnified", 3)
        assert remote.call("magnified", x=np.ones(2)).tolist() == [3, 3]
    assert len({first, second, other}) == 3
    assert call(server, "other") == (1, other)
    assert call(server, "magnified", "grad", out_grad=1) == (3, second)
    assert call(server, "magnified", "forward", y=1) == (422, second)
    assert request(server, "GET", "/v1/ops/magnified").json()["version"] == second
    again = {"program": stored, "inputs": {"x": 1}}
    reply = request(server, "POST", "/v1/run", json=again)
    assert (reply.json()["outputs"]["y"]["data"][0], reply.headers["x-op-version"]) == (3, second)
    tensor = {"name": "x", "datatype": "FP64", "shape": [1], "data": [1]}
    reply = request(server, "POST", "/v2/models/magnified/infer", json={"inputs": [tensor]})
    assert (reply.json()["outputs"][0]["data"], reply.headers["x-op-version"]) == ([3], second)
    (folder / "magnified.py").unlink()
    assert until(server, "magnified", 404) is None
    assert shown() == {False}
    assert request(server, "POST", "/v1/run", json=again).status_code == 404


def test_helpers_and_weights_are_watched_and_old_weights_freed(server, folder):
    (helper := folder / "_helper.py").write_text("SCALE = 2")
    save(folder / "w.npy", 1)
    before = "from _helper import SCALE\nW = np.load(HERE / 'w.npy', mmap_mode='r')\n"
    write(folder / "f.py", "SCALE * xp.mean(x * W)", before + "(HERE / 'log.txt').write_text('a')")
    first, then = until(server, "f", 2), helper.stat()
    helper.write_text("SCALE = 3")
    os.utime(helper, ns=(then.st_atime_ns, then.st_mtime_ns))  # as a .pyc file would miss
    until(server, "f", 3)
    save(folder / "w.npy", 5)
    until(server, "f", 15)
    wait_for(lambda: metric(server, "weights_bytes") == 8 * WEIGHTS)
    helper.write_text("SCALE = 2")
    save(folder / "w.npy", 1)
    assert until(server, "f", 2) == first


def test_a_broken_version_leaves_the_last_in_service(server, folder):
    write(file := folder / "f.py", "2 * x")
    version = until(server, "f", 2)
    for spoil, words in [
        (lambda: write(file, "x +"), "SyntaxError"),
        (lambda: write(file, "x[5]"), "cannot serve f"),
        (lambda: write(file, "x", "raise SystemExit"), "SystemExit"),
        (lambda: file.write_text(""), "now defines no op"),
        (lambda: write(file, "x", name="exp"), "exp is taken"),
        (lambda: write(file, "x * _late.N", "import _late"), "No module named '_late'"),
    ]:
        spoil()
        wait_for(lambda words=words: words in server.log, 20)
        assert (call(server, "f"), metric(server, "ops_stale")) == ((2, version), 1)
    write(folder / "g.py", "4 * x")
    until(server, "g", 4)
    (folder / "_late.py").write_text("N = 7")
    until(server, "f", 7)
    assert metric(server, "ops_stale") == 0


def test_a_name_stays_with_its_file_until_that_goes(server, folder):
    write(folder / "second.py", "2 * x", name="named")
    until(server, "named", 2)
    write(folder / "first.py", "3 * x", name="named")
    wait_for(lambda: "named is taken" in server.log, 20)
    assert call(server, "named")[0] == 2
    (folder / "second.py").unlink()
    assert wait_for(lambda: (value := call(server, "named")[0]) != 2 and value, 20) == 3


def test_a_load_during_which_a_file_changed_is_discarded(server, folder):
    pause = "if W[0] == 2:\n    (HERE / 'paused.txt').touch()\n"
    pause += "    while (HERE / 'paused.txt').exists(): time.sleep(0.01)"
    save(weights := folder / "f.npy", 1)
    write_model(folder / "f.py", pause)
    until(server, "f", 1)
    save(weights, 2)
    wait_for((folder / "paused.txt").exists)
    assert call(server, "f")[0] == 1
    save(weights, 3)
    (folder / "paused.txt").unlink()
    assert wait_for(lambda: (value := call(server, "f")[0]) != 1 and value, 20) == 3
    assert "discarded" in server.log


def test_a_call_in_flight_finishes_on_its_version(server, folder):
    save(folder / "f.npy", 1)
    telling = "import weakref\nweakref.finalize(W, print, 'freed', W[0], file=sys.stderr)"
    write_model(folder / "f.py", telling)
    first = until(server, "f", 1)

    def slowly():
        yield b'{"x": '
        wait_for(lambda: metric(server, "calls_in_flight") == 2)  # with the scrape
        save(folder / "f.npy", 2)
        until(server, "f", 2)
        assert "freed 1.0" not in server.log
        yield b"[1]}"

    reply = request(server, "POST", "/v1/ops/f/forward", content=slowly())
    assert (reply.json()["out"]["data"][0], reply.headers["x-op-version"]) == (1, first)
    wait_for(lambda: "freed 1.0" in server.log, 20)
    wait_for(lambda: metric(server, "weights_bytes") == 8 * WEIGHTS)


def test_sighup_loads_what_no_watched_file_shows(server, folder):
    write(folder / "f.py", "N * x", "N = 1 + len(list(HERE.glob('*.mark')))")
    until(server, "f", 1)
    (folder / "a.mark").touch()
    os.kill(server.process.pid, signal.SIGHUP)
    until(server, "f", 2)


@pytest.mark.slow
def test_links_that_are_swapped_as_in_a_config_map(tmp_path):
    def publish(number):
        (real := tmp_path / f"..{number}").mkdir()
        write(real / "f.py", "N * x", "from _numbers import N")
        (real / "_numbers.py").write_text(f"N = {number}")
        (tmp_path / "..new").symlink_to(real.name)
        (tmp_path / "..new").replace(tmp_path / "..data")

    publish(2)
    for name in "f.py", "_numbers.py":
        (tmp_path / name).symlink_to(f"..data/{name}")
    with serving(tmp_path) as server:
        assert call(server, "f")[0] == 2
        publish(3)
        until(server, "f", 3)


@pytest.mark.slow
def test_a_module_of_a_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (package := tmp_path / "models").mkdir()
    (package / "__init__.py").write_text("N = 2")
    write(package / "f.py", "N * x", "from . import N")
    with serving("models.f") as server:
        assert call(server, "f")[0] == 2
        (package / "__init__.py").write_text("N = 3")
        until(server, "f", 3)


@pytest.mark.slow
def test_an_onnx_file_and_its_external_weights(server, folder):
    import onnx  # which the quick suite does without

    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.DOUBLE, []) for n in "xy")
    weight = onnx.numpy_helper.from_array(np.array(2.0), "w")
    node = onnx.helper.make_node("Mul", ["x", "w"], ["y"])
    model = onnx.helper.make_model(onnx.helper.make_graph([node], "g", [x], [y], [weight]))
    apart = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(model, folder / "net-v1.0.onnx", **apart)
    until(server, "net-v1.0", 2)
    np.array(5.0).tofile(folder / "w.bin")
    version = until(server, "net-v1.0", 5)
    assert call(server, "net-v1.0", "grad", out_grad=1) == (5, version)


@pytest.mark.slow
def test_a_local_server_waits_for_two_seconds_of_stillness(tmp_path):
    write(file := tmp_path / "f.py", "x")
    with gradwire.local(ops=file, cache_dir=KERNELS, device="cpu") as remote:
        for number in range(2, 9):
            write(file, f"{number} * x")
            written = time.monotonic()
            time.sleep(0.4)
        assert wait_for(lambda: (value := remote.call("f", x=1)) != 1 and value, 20) == 8
        assert time.monotonic() - written > 1.9


@pytest.mark.slow
def test_a_card_gets_the_new_weights_and_frees_the_old(tmp_path):
    save(tmp_path / "f.npy", 1)
    write_model(tmp_path / "f.py")
    with servers.serve_on("emulated", f"--ops={tmp_path}") as server:
        assert call(server, "f")[0] == 1
        save(tmp_path / "f.npy", 2)
        until(server, "f", 2)
        wait_for(lambda: metric(server, "weights_bytes") == 8 * WEIGHTS)
        wait_for(lambda: metric(server, "device_reserved_bytes") == 8 * WEIGHTS)


@pytest.mark.slow
def test_twenty_reloads_under_load(server, folder):
    save(folder / "f.npy", 0)
    write_model(folder / "f.py")
    numbers, done = {until(server, "f", 0): 0}, threading.Event()

    def keep_calling(route, fields):
        answers = set()
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
            while not done.is_set():
                reply = http.post(route, json=fields).raise_for_status()
                (result,) = reply.json().get("outputs", reply.json()).values()
                answers.add((reply.headers["x-op-version"], result["data"][0]))
        return answers

    steps = [{"op": "f", "inputs": {"x": "x"}, "out": "y"}]
    calls = [("/v1/ops/f/forward", {"x": 1})] * 4 + [
        ("/v1/ops/f/grad", {"x": 1, "out_grad": 1}),
        ("/v1/run", {"inputs": {"x": 1}, "steps": steps, "fetch": ["y"]}),
    ]
    with ThreadPoolExecutor(len(calls)) as threads:
        callers = [threads.submit(keep_calling, *each) for each in calls]
        try:
            for number in range(1, 21):
                save(folder / "f.npy", number)
                numbers[until(server, "f", number)] = number
        finally:
            done.set()
    answers = set().union(*(each.result() for each in callers))
    assert len({version for version, _ in answers}) >= 20
    assert all(value == pytest.approx(numbers[version]) for version, value in answers)
    wait_for(lambda: metric(server, "weights_bytes") == 8 * WEIGHTS)
