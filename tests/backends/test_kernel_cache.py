"""Whatever has happened to the cache of kernels, the server starts and its values are right."""

import ctypes
import gc
import shutil
import weakref

import pytest
from llvmlite import binding as llvm

import gradwire
from gradwire_service.backends.llvm import jit
from gradwire_service.backends.llvm.builder import Builder
from support import forked, servers
from support.callers import assert_digamma, records, values

X = values(4000)


def compute_with(folder, serve=forked.serve):
    """The warnings of a server that has used the folder for a kernel and some routines."""
    with serve(f"--cache-dir={folder}") as server, gradwire.Client(server.url, retries=0) as remote:
        for x in (X, X.astype("float64")):
            assert_digamma(remote.digamma(x), x)
        server.process.terminate()
        assert server.process.wait(30) == 0
        return [each["message"] for each in records(server) if each["level"] != "info"]


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in files(folder)}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A new process fills it, so the forked servers that read it have another hash seed."""
    folder = tmp_path_factory.mktemp("kernels")
    assert not compute_with(folder, servers.serve)
    assert len(files(folder)) >= 3
    return folder


@pytest.fixture
def folder(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "kernels")


def one_bit_changed(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


DAMAGES = {
    "empty": lambda contents: [b""] * len(contents),
    "truncated": lambda contents: [each[: len(each) // 2] for each in contents],
    "altered": lambda contents: list(map(one_bit_changed, contents)),
    "swapped": lambda contents: [*contents[1:], contents[0]],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_files_are_compiled_again_and_replaced(folder, damage):
    paths = files(folder)
    damaged = DAMAGES[damage]([path.read_bytes() for path in paths])
    for path, content in zip(paths, damaged, strict=True):
        path.write_bytes(content)
    assert not compute_with(folder)
    assert all(path.read_bytes() != content for path, content in zip(paths, damaged, strict=True))


def test_sound_files_are_used_as_they_are(folder):
    before = stamps(folder)
    assert not compute_with(folder)
    assert stamps(folder) == before


def test_folders_in_the_files_places_are_one_warning(folder):
    for path in files(folder):
        path.unlink()
        path.mkdir()
    before = set(folder.rglob("*"))
    (warning,) = compute_with(folder)
    assert str(folder) in warning
    assert set(folder.rglob("*")) == before  # no draft is left behind


def test_a_folder_that_cannot_be_made_is_one_warning(tmp_path):
    (tmp_path / "file").touch()
    (warning,) = compute_with(tmp_path / "file/kernels")
    assert str(tmp_path / "file/kernels") in warning


def storing(number):
    builder = Builder(1)
    builder.store(builder.register(number), builder.arguments[0])
    return builder


def test_dropped_kernels_leave_their_linkers_and_kept_ones_still_run(monkeypatch):
    """LLVM keeps a record of each kernel for as long as the linker that loaded it lives."""
    link, linkers, kept = llvm.JITLibraryBuilder.link, [], {}

    def watched(self, linker, name):
        linkers.append(weakref.ref(linker))
        return link(self, linker, name)

    monkeypatch.setattr(llvm.JITLibraryBuilder, "link", watched)
    for number in range(200):
        call = jit.load_uncached(storing(number)).call
        if number in (0, 100):
            kept[number] = call
        if number % 50 == 48:
            gc.collect()
    assert sum(linker() is not None for linker in linkers) <= 80
    for number, call in kept.items():
        stored = ctypes.c_int64(-1)
        call(ctypes.byref(stored))
        assert stored.value == number
