"""Keys from a file: its format, names, rotation, and a file that goes bad."""

import asyncio
import hashlib
import os
import re
from pathlib import Path

import httpx
import numpy as np
import pytest

import gradwire
from gradwire_service.api.access import keys_file
from gradwire_service.api.access.keys import ApiKeys
from gradwire_service.settings import Settings
from support.callers import bearer, logged, records, request
from support.forked import run_gradwire, serve
from support.servers import wait_for

CLEAN = "team a:k1\nk2#=\nscraper:k3 metrics\n"


def warnings(server):
    return [each["message"] for each in records(server) if each["level"] == "warning"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"\ufeff{CLEAN}".encode("utf-16-be"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-8-sig") * 2,
        f"# José's team\n{CLEAN}".encode("latin-1"),
        f"# removed:\u2028k4\x0ck5\n{CLEAN}".encode(),
        b"# name:key\n\n  team a : k1  # old\n\tk2#=\xc2\xa0\n#k4\nscraper:\tk3\tMetrics #\n\n",
    ],
)
def test_ways_of_writing_the_same_keys(content):
    callers, fault = keys_file.parse(content)
    assert list(callers) == [hashlib.sha256(key).digest() for key in (b"k1", b"k2#=", b"k3")]
    unnamed = "key:" + hashlib.sha256(hashlib.sha256(b"k2#=").digest()).hexdigest()[:12]
    found = list(callers.values())
    assert (found, fault) == ([("team a", ""), (unnamed, ""), ("scraper", "metrics")], None)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("secret:", "key is missing"),
        ("secret: metrics", "key is missing"),
        ("secret:metrics", "key is missing"),
        (":secret", "after a name"),
        ("a:secret:metrics", "one colon"),
        ("a" * 65 + ":secret", "up to 64"),
        ("a secret", "name:key"),
        ("a:secret root", "only the word admin or metrics"),
        ("a:secret admin metrics", "only the word admin or metrics"),
        ("secret: admin", "key is missing"),
        ("secret,other", "commas"),
        ('a:"secret"', "quotes"),
        ("a:secrét", "ASCII"),
        ("a:secret\0", "UTF-8"),
        ("Jos\udce9:secret", "UTF-8"),
        ("=======", "a letter or a digit"),
        ("b:first", "earlier line"),
        ("a:first metrics", "earlier line"),
    ],
)
def test_a_bad_line_is_skipped_by_number_and_not_quoted(line, words):
    content = f"a:first\n\n{line}\nz:last".encode(errors="surrogateescape")
    callers, fault = keys_file.parse(content)
    assert list(callers.values()) == [("a", ""), ("z", "")]
    assert re.match(f"skipped line 3: .*{words}", fault)
    assert "secr" not in fault


def test_many_bad_lines_make_a_short_warning():
    _, fault = keys_file.parse(b"a:\n" * 1000)
    assert fault.startswith("it has no keys; skipped line 1: ")
    assert fault.endswith("line 5: the key is missing; skipped 995 more")


@pytest.mark.parametrize(
    ("reads", "working"),
    [
        # Caught empty, and then halfway through a key, while it is written.
        (["", "old", "ol", "old"], ["old", "old", "old", "old"]),
        (["new", "new"], ["old", "new"]),
        # No two reads are the same, but they agree on these keys.
        (["new\nx1", "new\nx2", "x3", "x4"], ["old", "new", "new", ""]),
    ],
)
def test_a_key_changes_once_two_reads_agree_on_it(tmp_path, monkeypatch, reads, working):
    (path := tmp_path / "keys.txt").write_text("old")
    keys, seen, edits = ApiKeys(Settings(api_keys_file=path)), [], iter(reads)

    async def between_reads(seconds):
        assert seconds == 1
        seen.append(" ".join(key for key in ("old", "ol", "new") if keys.find(key.encode())))
        if (text := next(edits, None)) is None:
            raise EOFError
        path.write_text(text)

    monkeypatch.setattr(asyncio, "sleep", between_reads)
    with pytest.raises(EOFError):
        asyncio.run(keys.watch())
    assert seen == ["old", *working]


@pytest.mark.slow
class TestServing:
    FIRST = "training:key-old\nother:key-other\nscraper:key-scraper metrics\nkey-bare\n"

    @pytest.fixture(scope="class")
    @classmethod
    def path(cls, tmp_path_factory):
        return tmp_path_factory.mktemp("keys") / "keys.txt"

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, path):
        path.write_text(cls.FIRST)
        with serve(f"--api-keys-file={path}", GRADWIRE_API_KEYS="key-fixed") as server:
            yield server
            assert "key-" not in server.log
            assert "Traceback" not in server.log

    @staticmethod
    def status(server, key, path="/v1/info"):
        return request(server, "GET", path, headers=bearer(key) if key else {}).status_code

    def test_a_name_is_the_caller_in_the_log(self, server):
        for key, name in ("key-other", "other"), ("key-bare", None), ("key-fixed", None):
            reply = request(server, "GET", "/v1/info", headers=bearer(key))
            (record,) = logged(server, reply.headers["x-request-id"])
            assert (record["status"], record.get("caller")) == (200, name)
        assert self.status(server, "other") == self.status(server, "other:key-other") == 401

    def test_a_key_for_metrics_opens_nothing_else(self, server):
        assert self.status(server, "key-scraper", "/metrics") == 200
        for path in "/v1/info", "/v1/tensors", "/v2", "/metrics/":
            assert self.status(server, "key-scraper", path) == 401
        remote = gradwire.Client(server.url, api_key="key-scraper")
        with remote, pytest.raises(gradwire.UnauthorizedError, match="/metrics alone"):
            remote.digamma(1)

    def test_a_rotation_keeps_the_names_tensors(self, server, path):
        kept = request(server, "POST", "/v1/tensors", json=[1, 2], headers=bearer("key-old"))
        place = f"/v1/tensors/{kept.json()['id']}"
        # Kubernetes updates a Secret by swapping a symbolic link.
        path.with_name("next").write_text(self.FIRST.replace("key-old", "key-new"))
        path.with_name("link").symlink_to("next")
        path.with_name("link").replace(path)
        wait_for(lambda: self.status(server, "key-old") == 401, 20)
        assert request(server, "GET", place, headers=bearer("key-new")).json()["data"] == [1, 2]
        for key in "key-other", "key-bare", "key-fixed":
            assert self.status(server, key, place) == 404


def replace_with_pipe(path):
    path.unlink()
    os.mkfifo(path)


# Each removes key-removed. They come with the warning's words, and the status that key-kept gets.
EDITS = {
    "skipped line 2": (lambda path: path.write_text("key-kept\nkey-half:\n"), 200),
    "no keys": (lambda path: path.write_text(""), 401),
    "UTF-8": (lambda path: path.write_bytes(b"key-kept\nJos\xe9:key-other\n"), 200),
    "No such file": (Path.unlink, 401),
    "past the limit": (lambda path: path.write_text("key-kept\n" + "#" * 2**20), 401),
    "a pipe": (replace_with_pipe, 401),
}


@pytest.mark.slow
class TestRemoving:
    GOOD = "key-kept\nkey-removed\n"

    @pytest.fixture(scope="class")
    @classmethod
    def served(cls, tmp_path_factory):
        path = tmp_path_factory.mktemp("keys") / "keys.txt"
        path.write_text(cls.GOOD)
        with serve(f"--api-keys-file={path}") as server:
            yield server, path
            assert "key-" not in server.log
            assert "Traceback" not in server.log

    @pytest.mark.parametrize("words", EDITS)
    def test_a_removed_key_stops_working_whatever_else_the_edit_did(self, served, words):
        (server, path), (edit, kept_status) = served, EDITS[words]
        with httpx.Client(base_url=server.url, trust_env=False) as kept_alive:

            def get(key, route="/v1/info"):
                return kept_alive.get(route, headers=bearer(key) if key else {})

            path.unlink(missing_ok=True)
            path.write_text(self.GOOD)
            wait_for(lambda: "keys_file_stale 0" in get("key-removed", "/metrics").text, 20)
            edit(path)
            wait_for(lambda: get("key-removed").status_code == 401, 20)
            assert (get("key-kept").status_code, get(None).status_code) == (kept_status, 401)
            if kept_status == 200:
                assert "keys_file_stale 1" in get("key-kept", "/metrics").text
        wait_for(lambda: any(words in each for each in warnings(server)), 20)


@pytest.mark.slow
def test_a_server_starts_on_the_good_lines(tmp_path):
    (path := tmp_path / "keys.txt").write_text("key-half:\nkey-good\n")
    with serve(f"--api-keys-file={path}") as server:
        assert request(server, "GET", "/v1/info", headers=bearer("key-good")).status_code == 200
        assert "skipped line 1" in warnings(server)[-1]


@pytest.mark.slow
def test_a_server_does_not_start_on_a_file_without_keys(tmp_path):
    (path := tmp_path / "keys.txt").write_text("# none yet\n")
    refused = run_gradwire("serve", "--port=0", f"--api-keys-file={path}")
    message = f"gradwire serve: cannot use the keys in {path}: it has no keys\n"
    assert (refused.returncode, refused.stderr) == (1, message)


@pytest.mark.slow
def test_a_private_server_ignores_the_settings_of_a_shared_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADWIRE_API_KEYS_FILE", str(tmp_path / "missing"))
    with gradwire.local(device="cpu") as remote:
        assert remote.digamma(1.0) == pytest.approx(-np.euler_gamma)
