"""Keys from a file: its format, names, rotation, and a file that goes bad."""

import hashlib

import numpy as np
import pytest

import gradwire
from gradwire_service.api import keys
from support.callers import bearer, logged, records, request
from support.servers import run_gradwire, serve, wait_for

CLEAN = "team a:k1\nk2#=\nscraper:k3 metrics\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN * 2,
        "# name:key\n\n  team a : k1  # old\n\tk2#=\xa0\n#k4\nscraper:\tk3\tMetrics #\n\n",
    ],
)
def test_ways_of_writing_the_same_keys(text):
    callers = keys.parse(text.encode())
    assert list(callers) == [hashlib.sha256(key).digest() for key in (b"k1", b"k2#=", b"k3")]
    found = [(each.name, each.metrics_only) for each in callers.values()]
    assert found == [("team a", False), ("", False), ("scraper", True)]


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
        ("a:secret admin", "only the word metrics"),
        ("secret,other", "commas"),
        ('a:"secret"', "quotes"),
        ("a:secrét", "ASCII"),
        ("a:secret\0", "ASCII"),
        ("b:first", "earlier line"),
        ("a:first metrics", "earlier line"),
    ],
)
def test_a_bad_line_is_refused_by_number_and_not_quoted(line, words):
    with pytest.raises(keys.BadKeysFile, match=f"^line 3: .*{words}") as caught:
        keys.parse(f"a:first\n\n{line}\n".encode())
    assert "secr" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "words"), [(b"", "no keys"), (b"# a:b\n", "no keys"), ("a".encode("utf-16"), "UTF")]
)
def test_a_file_without_readable_keys_is_refused(content, words):
    with pytest.raises(keys.BadKeysFile, match=words):
        keys.parse(content)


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

    def test_a_file_that_goes_bad_keeps_the_last_good_keys(self, server, path):
        def warnings():
            return [each["message"] for each in records(server) if each["level"] == "warning"]

        def stale():
            text = request(server, "GET", "/metrics", headers=bearer("key-scraper")).text
            return float(text.partition("\ngradwire_keys_file_stale ")[2].split()[0])

        good = path.read_text()
        faults = {
            "no keys": lambda: path.write_text(""),
            "line 2": lambda: path.write_text("key-added\nhalf:\n"),
            "past the limit": lambda: path.write_text("key-added\n" + "#" * 2**20),
            "No such file": path.unlink,
        }
        for count, (words, spoil) in enumerate(faults.items(), 1):
            spoil()
            wait_for(lambda count=count: len(warnings()) == count, 20)
            assert words in warnings()[-1]
            statuses = [self.status(server, key) for key in ("key-other", "key-added", None)]
            assert (statuses, stale()) == ([200, 401, 401], 1)
        path.write_text(good)
        wait_for(lambda: stale() == 0, 20)


@pytest.mark.slow
def test_a_server_does_not_start_on_a_bad_file(tmp_path):
    (path := tmp_path / "keys.txt").write_text("# none yet\n")
    refused = run_gradwire("serve", "--port=0", f"--api-keys-file={path}")
    message = f"gradwire serve: cannot use the keys in {path}: it has no keys\n"
    assert (refused.returncode, refused.stderr) == (1, message)


@pytest.mark.slow
def test_a_private_server_ignores_the_settings_of_a_shared_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADWIRE_API_KEYS_FILE", str(tmp_path / "missing"))
    with gradwire.local(device="cpu") as remote:
        assert remote.digamma(1.0) == pytest.approx(-np.euler_gamma)
