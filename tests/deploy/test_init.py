"""`gradwire init`, and what the compose files make of it."""

import json
import os
import re
import shlex
import shutil
import ssl
import stat
import subprocess
from pathlib import Path

import httpx
import pytest

import gradwire
from gradwire._cli import main
from support import gateways
from support.forked import serve
from support.servers import ROOT, environment, needs

COMPOSE_FILES = sorted(each.name for each in ROOT.glob("deploy/compose.*.yaml"))


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    """The deploy/ of a fresh clone, which is the working folder."""
    needs(shutil.which("openssl"), "openssl")
    for name in ("keys", "tls", "ops"):
        (tmp_path / "deploy" / name).mkdir(parents=True)
    for each in [*ROOT.glob("deploy/*.yaml"), ROOT / "deploy/haproxy.cfg"]:
        shutil.copy(each, tmp_path / "deploy")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "deploy"


def keys(folder):
    return dict(line.split(":") for line in (folder / "keys/keys.txt").read_text().splitlines())


def snapshot(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as caught:
        main(["init", *arguments])
    assert caught.value.code
    return capsys.readouterr().err


@pytest.mark.parametrize("umask", [0, 0o077])
def test_the_hosts_users_are_shut_out_but_not_the_containers(deploy, tmp_path, umask):
    previous = os.umask(umask)
    try:
        assert main(["init", "alice", f"--folder={tmp_path / 'new'}"]) == 0
        assert main(["init", "alice"]) == 0
    finally:
        os.umask(previous)
    assert mode(tmp_path / "new") == mode(deploy) == 0o700
    assert [mode(each) for each in tmp_path.glob("new/*/*")] == [0o600] * 3
    assert all(mode(deploy / each) & 0o055 == 0o055 for each in ("keys", "tls"))
    assert [mode(each) for each in deploy.glob("*/*")] == [0o644] * 3


def test_a_second_run_only_adds_the_new_names(deploy, capsys):
    main(["init", "alice", "Zoë O'Neil", "alice", "--host=gpu-host"])
    before, first = snapshot(deploy), keys(deploy)
    main(["init", "Zoë O'Neil", "bob", "--host=GPU-Host"])
    after = snapshot(deploy)
    assert [each.name for each in after if after[each] != before[each]] == ["keys.txt"]
    assert list(keys(deploy)) == ["alice", "Zoë O'Neil", "bob"]
    assert first.items() < keys(deploy).items()
    assert len(set(keys(deploy).values())) == 3
    assert first["alice"] not in capsys.readouterr().out
    assert (mode(deploy), mode(deploy / ".env")) == (0o700, 0o600)


def test_what_was_written_by_hand_is_kept(deploy):
    settings = b"GRADWIRE_API_KEYS=old\nexport GRADWIRE_SSL_CERTFILE='/etc/gradwire/tls/cert.pem'"
    listed = b"\xef\xbb\xbfalice : first\r\n# bob:removed\r\nnameless"
    (deploy / ".env").write_bytes(settings)
    (deploy / "keys/keys.txt").write_bytes(listed)
    main(["init", "alice", "bob"])
    added = b"\nGRADWIRE_API_KEYS_FILE=/etc/gradwire/keys/keys.txt\n"
    assert (deploy / ".env").read_bytes() == settings + added
    assert re.fullmatch(
        re.escape(listed) + rb"\nbob:\w{64}\n", (deploy / "keys/keys.txt").read_bytes()
    )
    assert not list(deploy.glob("tls/*"))


def test_a_refusal_names_its_cause_and_changes_nothing(deploy, capsys):
    main(["init", "alice", "--host=gpu-host"])
    before = snapshot(deploy)
    for arguments, cause in [
        (["bob:key"], "is not a name"),
        (["bob\neve"], "is not a name"),
        (["bob", "--host=https://gpu-host:8000"], "no scheme or port"),
        (["bob", "--host=a,IP:10.0.0.1"], "not one host name"),
        (["bob", "--host=other"], "not for other"),
        (["bob", "--host=10.0.0.1"], "not for 10.0.0.1"),
        (["bob", "--folder=."], "has other files"),
    ]:
        assert cause in refusal(capsys, *arguments)
    assert snapshot(deploy) == before
    (deploy / "tls/server.crt").unlink()
    assert "only one of" in refusal(capsys, "bob")
    (deploy / ".env").write_text("GRADWIRE_API_KEYS_FILE=/etc/gradwire/keys/team.txt\n")
    assert "another keys file" in refusal(capsys, "bob")
    assert list(keys(deploy)) == ["alice"]


def services(deploy, file, **variables):
    """As Compose itself resolves them. `make lint-deploy` installs it where Docker has none."""
    alone = shutil.which("docker-compose", path=f"{ROOT}/build/compose/bin:{os.environ['PATH']}")
    command = [alone] if alone else ["docker", "compose"]
    needs(alone or not subprocess.call("docker compose version", shell=True), "Docker Compose")
    command += ["--file", deploy / file, "config", "--format=json"]
    return json.loads(subprocess.check_output(command, env=environment(**variables)))["services"]


def published(found):
    return [port["host_ip"] for each in found.values() for port in each.get("ports", [])]


def on_host(service, text):
    """`text`, with the container's paths replaced by those that are mounted there."""
    for volume in service["volumes"]:
        text = text.replace(volume["target"], volume["source"])
    return text


def serve_as(service):
    wanted = "GRADWIRE_API_KEYS", "GRADWIRE_SSL_"
    variables = service["environment"].items()
    return serve(**{k: on_host(service, v) for k, v in variables if k.startswith(wanted)})


def run_quick_start():
    page = (ROOT / "docs/deployment.md").read_text()
    assert main(shlex.split(re.search(r"^gradwire (init .*)", page, re.M)[1], comments=True)) == 0


def assert_serves_the_team(url, deploy):
    trust = deploy / "tls/server.crt"
    for key in keys(deploy).values():
        with gradwire.Client(url, api_key=key, ca_file=trust) as remote:
            assert remote.put([1.0, 2.0]).numpy().tolist() == [1, 2]
    with gradwire.Client(url, ca_file=trust) as remote, pytest.raises(gradwire.UnauthorizedError):
        remote.info()
    with pytest.raises(gradwire.AccessError, match="not trusted"), gradwire.Client(url) as remote:
        remote.info()
    strict = ssl.create_default_context(cafile=trust)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13
    assert strict.cert_store_stats()["x509_ca"] == 0
    with httpx.Client(verify=strict, headers={"connection": "close"}, trust_env=False) as http:
        assert http.get(f"{url}/healthz", extensions={"sni_hostname": "gpu-host"}).is_success
        with pytest.raises(httpx.ConnectError, match="mismatch"):
            http.get(f"{url}/healthz", extensions={"sni_hostname": "other"})


@pytest.mark.slow
@pytest.mark.parametrize("file", COMPOSE_FILES)
def test_only_https_is_published_beyond_loopback(deploy, file):
    def resolve(**variables):
        return services(deploy, file, GRADWIRE_API_KEYS="a-key", **variables)

    assert published(resolve()) == ["127.0.0.1"]
    assert published(resolve(PUBLISH_ADDRESS="192.0.2.1")) == ["192.0.2.1"]
    own, other = "GRADWIRE_SSL_CERTFILE", "GATEWAY_PEM"
    if "replicas" in file:
        own, other = other, own
    assert published(resolve(**{own: "", other: "site.pem"})) == ["127.0.0.1"]
    found = resolve(**{own: "site.pem"})
    assert published(found) == ["0.0.0.0"]
    (listener,) = (each for each in found.values() if "ports" in each)
    assert any("site.pem" in value for value in listener["environment"].values())


@pytest.mark.slow
def test_the_quick_start_reaches_a_server(deploy):
    run_quick_start()
    found = services(deploy, "compose.gpu.yaml")
    assert published(found) == ["0.0.0.0"]
    with serve_as(found["gradwire"]) as server:
        assert_serves_the_team(server.url, deploy)


@pytest.mark.slow
def test_the_quick_start_reaches_replicas(deploy):
    needs(gateways.HAPROXY, "HAProxy")
    run_quick_start()
    found = services(deploy, "compose.replicas.yaml")
    assert published(found) == ["0.0.0.0"]
    options = on_host(found["gateway"], found["gateway"]["environment"]["BIND"]).split(" ", 1)[1]
    with (
        serve_as(found["replica-0"]) as server,
        gateways.haproxy_before(server.url.removeprefix("http://"), bind_options=options) as ran,
    ):
        assert_serves_the_team(f"https://{ran[0]}", deploy)


@pytest.mark.slow
def test_haproxy_reaches_only_replicas_whose_certificate_it_trusts(deploy):
    needs(gateways.HAPROXY, "HAProxy")
    for folder in "own", "other":
        main(["init", "alice", f"--folder={folder}"])
    flags = "--ssl-certfile=own/tls/server.crt", "--ssl-keyfile=own/tls/server.crt.key"
    with serve(*flags, GRADWIRE_API_KEYS=gateways.KEY) as server:
        replica = server.url.removeprefix("https://")
        for folder, status in ("own", 200), ("other", 503):
            trust = str(Path(folder, "tls/server.crt"))
            with gateways.haproxy_before(replica, REPLICA_CA_FILE=trust) as (address, _):
                for session in {}, {"x-session-id": "a"}:
                    reply = httpx.get(f"http://{address}/healthz", headers=session, trust_env=False)
                    assert reply.status_code == status
