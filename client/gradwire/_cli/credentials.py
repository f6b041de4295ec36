"""`gradwire init`, which writes named API keys and a certificate for a server that a team shares.

Only the owner can enter the folder or read the files. Under Compose, a container's user must read
those that are mounted, so there the folder alone shuts out the host's other users.
"""

import argparse
import ipaddress
import os
import re
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

_KEYS, _CERTIFICATE = "keys/keys.txt", "tls/server.crt"
_PRIVATE_KEY = f"{_CERTIFICATE}.key"  # where HAProxy looks for it
_COMPOSE_FILE = "server.yaml"
_MOUNTS = "/etc/gradwire"
_KEYS_SETTING = "GRADWIRE_API_KEYS_FILE"
_TLS_SETTINGS = {
    "GRADWIRE_SSL_CERTFILE": f"{_MOUNTS}/{_CERTIFICATE}",
    "GRADWIRE_SSL_KEYFILE": f"{_MOUNTS}/{_PRIVATE_KEY}",
    "GATEWAY_PEM": Path(_CERTIFICATE).name,
}
_DAYS = 825  # the longest that macOS accepts
# It is no authority, so a caller who trusts it trusts no other site on its word.
_OPENSSL_CONFIG = """
[req]
prompt = no
distinguished_name = subject
x509_extensions = extensions
[subject]
CN = gradwire {label}
[extensions]
basicConstraints = critical, CA:FALSE
extendedKeyUsage = serverAuth
subjectKeyIdentifier = hash
subjectAltName = {names}
"""


class _Refusal(Exception):
    """Raised before anything is written."""


def _caller_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w .@'-]{0,63}", text.strip()):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a name of up to 64 letters, digits, spaces and _.@'-"
        )
    return text.strip()


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return "%" not in host


def _host(text: str) -> str:
    host = text.strip().strip("[]").rstrip(".").lower()
    if not (_is_address(host) or re.fullmatch(r"[\w-]+(\.[\w-]+)*", host, re.ASCII)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not one host name in ASCII or one IP address, with no scheme or port"
        )
    return host


def _openssl(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["openssl", *arguments], capture_output=True, text=True)


def _new_certificate(hosts: Sequence[str]) -> dict[str, str]:
    """The text of a private key and of its self-signed certificate, by their paths."""
    hosts = list(dict.fromkeys([*hosts, "localhost", "127.0.0.1", "::1"]))
    names = ", ".join(f"IP:{each}" if _is_address(each) else f"DNS:{each}" for each in hosts)
    with tempfile.TemporaryDirectory() as folder:
        config, key = Path(folder, "config"), Path(folder, "key")
        # OpenSSL finds a trusted certificate by its subject, so no two may share one.
        config.write_text(_OPENSSL_CONFIG.format(label=secrets.token_hex(4), names=names))
        request = f"req -x509 -newkey rsa:2048 -sha256 -nodes -days {_DAYS}".split()
        made = _openssl(*request, "-config", config, "-keyout", key)
        if made.returncode:
            raise _Refusal(f"openssl made no certificate: {made.stderr.strip()}")
        return {_PRIVATE_KEY: key.read_text(), _CERTIFICATE: made.stdout}


def _check_certificate(folder: Path, hosts: Sequence[str]) -> None:
    certificate, key = folder / _CERTIFICATE, folder / _PRIVATE_KEY
    advice = f"For a new certificate, delete {certificate} and {key}, and run this again"
    if not (certificate.exists() and key.exists()):
        raise _Refusal(f"only one of a certificate and its key is there. {advice}")
    if _openssl("x509", "-in", certificate, "-noout", "-checkend", "0").returncode:
        raise _Refusal(f"the certificate has expired, or cannot be read. {advice}")
    for host in hosts:
        flag = "-checkip" if _is_address(host) else "-checkhost"
        if "does match" not in _openssl("x509", "-in", certificate, "-noout", flag, host).stdout:
            raise _Refusal(f"the certificate is not for {host}. {advice}")


def _lines(path: Path) -> list[str]:
    """Without their comments."""
    text = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
    return [re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines()]


def _read_settings(path: Path) -> dict[str, str]:
    found = (re.fullmatch(r"(?:export\s+)?(\w+)\s*[=:]\s*(.*)", line) for line in _lines(path))
    return {each[1]: each[2].strip("\"'") for each in found if each}


def _append(path: Path, lines: Sequence[str], mode: int) -> None:
    """Add to a file, which keeps its content and its mode. Only a new one gets `mode`."""
    if not lines:
        return
    if not path.exists():
        path.touch(0o600, exist_ok=False)
        path.chmod(mode)  # whatever the umask
    unfinished = path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("a", encoding="utf-8", newline="\n") as file:
        file.write(("\n" if unfinished else "") + "".join(f"{line}\n" for line in lines))


def _make_private(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    if os.name == "posix" and folder.stat().st_mode & 0o077:
        raise _Refusal(f"the file system of {folder} cannot keep it from other users")
    for mounted in (folder / _KEYS).parent, (folder / _CERTIFICATE).parent:
        mounted.mkdir(exist_ok=True)
        if not mounted.is_symlink() and mounted.stat().st_mode & 0o055 != 0o055:
            mounted.chmod(0o755)


def _new_keys(path: Path, names: Sequence[str], admins: Sequence[str]) -> dict[str, str]:
    """For each name that has no key, what follows its colon in the file."""
    present = [line.split(":", 1) for line in _lines(path) if ":" in line]
    named = {name.strip() for name, _ in present}
    are_admins = {name.strip() for name, rest in present if rest.lower().split()[1:] == ["admin"]}
    if ordinary := sorted(named.intersection(admins) - are_admins):
        raise _Refusal(
            f"{ordinary[0]} has a key already. For an admin's, write admin after it in {path}"
        )
    return {
        name: secrets.token_hex(32) + (" admin" if name in admins else "")
        for name in names
        if name not in named
    }


def _write(folder: Path, names: Sequence[str], admins: Sequence[str], hosts: Sequence[str]) -> None:
    for_compose = (folder / _COMPOSE_FILE).exists()
    if not for_compose and {each.name for each in folder.glob("*")} - {"keys", "tls"}:
        raise _Refusal(f"{folder} has other files. Give --folder a new one, or a clone's deploy/")

    present = _read_settings(folder / ".env")
    settings = {_KEYS_SETTING: f"{_MOUNTS}/{_KEYS}"}
    if present.get(_KEYS_SETTING) not in (None, "", settings[_KEYS_SETTING]):
        raise _Refusal(
            f"{folder / '.env'} names another keys file. Add keys to that one, or move it to "
            f"{folder / _KEYS} and delete the line with {_KEYS_SETTING}"
        )
    has_own_certificate = any(
        present.get(name) not in (None, "", value) for name, value in _TLS_SETTINGS.items()
    )
    files = {}
    if not has_own_certificate:
        settings |= _TLS_SETTINGS
        if (folder / _CERTIFICATE).exists() or (folder / _PRIVATE_KEY).exists():
            _check_certificate(folder, hosts)
        else:
            hosts = hosts or [_host(socket.gethostname())]
            files = _new_certificate(hosts)
    keys = _new_keys(folder / _KEYS, names, admins)

    _make_private(folder)
    mode = 0o644 if for_compose else 0o600
    for path, text in files.items():
        _append(folder / path, text.splitlines(), mode)
    _append(folder / _KEYS, [f"{name}:{key}" for name, key in keys.items()], mode)
    if for_compose:
        lines = [f"{name}={value}" for name, value in settings.items() if not present.get(name)]
        if "GRADWIRE_API_KEYS" not in present:  # the compose files ask for it, if only empty
            lines.append("GRADWIRE_API_KEYS=")
        _append(folder / ".env", lines, 0o600)

    for name in dict.fromkeys(names):
        key = "admin key" if name in admins else "key"
        outcome = f"a new {key}" if name in keys else "has a key already"
        print(f"{name}: {outcome} in {folder / _KEYS}")
    if has_own_certificate:
        print(f"Keeping the certificate that {folder / '.env'} names.")
        return
    if files:
        print(f"A new certificate for {', '.join(hosts)} and loopback lasts {_DAYS} days.")
    print(f"Give each caller their key, and {folder / _CERTIFICATE} for GRADWIRE_CA_FILE.")


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "gradwire init",
        description="Write an API key for each name and a self-signed certificate, in a folder "
        "that only you can enter. In a clone's deploy/, also set Compose up to use them. Whatever "
        "is there already is kept, so run it again to add a caller. It needs openssl.",
        allow_abbrev=False,
    )
    parser.add_argument("names", nargs="*", type=_caller_name, metavar="NAME", help="a caller")
    parser.add_argument(
        "--admin",
        action="append",
        default=[],
        type=_caller_name,
        metavar="NAME",
        help="a caller who may see and stop the others, and manage their data; repeatable",
    )
    parser.add_argument(
        "--host",
        action="append",
        default=[],
        type=_host,
        help="a name or an address by which callers reach the server; repeat it for several "
        "(default: this machine's name)",
    )
    parser.add_argument("--folder", type=Path, default=Path("deploy"), help="(default: deploy)")
    options = parser.parse_intermixed_args(arguments)
    if not (names := [*options.names, *options.admin]):
        parser.error("give a NAME, or --admin NAME")
    try:
        _write(options.folder, names, options.admin, options.host)
    except (_Refusal, argparse.ArgumentTypeError) as refusal:
        parser.exit(1, f"gradwire init: {refusal}\n")
    return 0
