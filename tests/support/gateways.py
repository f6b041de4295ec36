"""The shipped configurations: HAProxy and Ray Serve over two CPU replicas, and nginx over one.

Ray probes cloud metadata addresses and reports usage, whatever its settings. So it starts only in
a command that `isolated` has wrapped.
"""

import importlib.util
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import trustme

from support.servers import ROOT, environment, needs, serve, wait_for

KEY = "a-key"
HAPROXY = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")
NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
HAS_RAY = importlib.util.find_spec("ray") is not None
RAY_URL = "http://127.0.0.1:8000"

IS_RERUN = "ISOLATED_RERUN" in os.environ  # by `rerun_isolated`
IP = shutil.which("ip") or "/usr/sbin/ip"
# These are only Ray's bookkeeping. One CPU leaves room for one replica on each node.
GPUS = 2
_NODES = f"""
import signal
from ray.cluster_utils import Cluster

cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, num_gpus={GPUS}, include_dashboard=False)
print(f"address={{cluster.address}}", flush=True)
signal.pause()
"""


@dataclass
class Gateway:
    url: str
    log: Callable[[], str]
    replicas: Callable[[], list[psutil.Process]]
    serve_run: Callable | None = None  # Ray's command, on this cluster
    restart: Callable[[int], None] | None = None  # one of HAProxy's replicas, until it is up again


def isolated(*command):
    """With no network but its own loopback, and with no process outliving it."""
    namespaces = ["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    # The shell stays as process 1, to collect orphans.
    return ["unshare", *namespaces, "sh", "-c", '"$0" link set lo up && "$@"; exit', IP, *command]


def can_isolate():
    command = isolated("true")
    return shutil.which("unshare") and not subprocess.run(command, capture_output=True).returncode


def rerun_isolated(file, seconds):
    """Run a file's tests again inside `isolated`, where IS_RERUN is true."""
    needs(can_isolate(), "unshare, ip and user namespaces, for a network of loopback alone")
    command = isolated(sys.executable, "-m", "pytest", file)
    variables = {**os.environ, "ISOLATED_RERUN": "1", "PYTEST_ADDOPTS": ""}
    assert subprocess.run(command, env=variables, timeout=seconds).returncode == 0


def answering(url):
    """The replicas that answer a few probes."""
    with suppress(httpx.TransportError), httpx.Client(trust_env=False) as http:
        replies = [http.get(f"{url}/readyz") for _ in range(16)]
        return {reply.headers.get("x-replica") for reply in replies if reply.is_success} - {None}
    return set()


@contextmanager
def _running(command, variables):
    """Gives a function that reads the command's output, and fails if the command has ended."""
    with tempfile.NamedTemporaryFile() as file:
        process = psutil.Popen(command, env=variables, stdout=file, stderr=file)

        def log():
            text = Path(file.name).read_text()
            assert process.poll() is None, text
            return text

        try:
            yield process, log
        except BaseException:
            print(Path(file.name).read_text()[-8000:], file=sys.stderr)
            raise
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
            process.wait()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@contextmanager
def haproxy_before(*replicas, bind_options="", flags=(), **variables):
    """HAProxy alone, in front of each host:port. Gives its own, and its log."""
    address = free_address()
    variables |= {f"REPLICA_{number}": each for number, each in enumerate(replicas)}
    command = [HAPROXY, *flags, "-db", "-f", ROOT / "deploy/haproxy.cfg"]
    with _running(command, {"BIND": f"{address} {bind_options}".strip(), **variables}) as (_, log):
        wait_for(lambda: log() is not None and _listens(address))
        yield address, log


def _listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0


@contextmanager
def haproxy(*flags):
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        variables = {"GRADWIRE_API_KEYS": KEY, "GRADWIRE_DATA_DIR": folder}

        def start(port=0):
            return stack.enter_context(serve(*flags, f"--port={port}", **variables))

        def restart(number):
            old, logged = servers[number], len(log())
            old.process.terminate()
            assert old.process.wait(60) == 0, old.log
            servers[number] = start(httpx.URL(old.url).port)
            wait_for(lambda: f"by_session/replica-{number} is UP" in log()[logged:])

        servers = [start(), start()]
        replicas = [each.url.removeprefix("http://") for each in servers]
        address, log = stack.enter_context(haproxy_before(*replicas))
        url = f"http://{address}"
        wait_for(lambda: log() is not None and len(answering(url)) == 2)
        yield Gateway(
            url,
            log,
            lambda: [psutil.Process(each.process.pid) for each in servers],
            restart=restart,
        )


_NGINX_MAIN = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    upstream gradwire {{ server {upstream}; keepalive 16; }}
    server {{
        listen {address} ssl;
        ssl_certificate site.pem;
        ssl_certificate_key site.pem;
        include "{location}";
    }}
}}
"""


@contextmanager
def nginx(keys=KEY):
    """A server whose `url` is nginx's: HTTPS, with a prefix. Also its authority."""
    needs(NGINX, "nginx")
    flags = "--root-path=/gradwire", "--forwarded-allow-ips=127.0.0.1"
    with tempfile.TemporaryDirectory() as name, serve(*flags, GRADWIRE_API_KEYS=keys) as server:
        folder, authority, address = Path(name), trustme.CA(), free_address()
        authority.cert_pem.write_to_path(ca_file := folder / "ca.pem")
        site = authority.issue_cert("127.0.0.1")
        site.private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")
        upstream, location = server.url.removeprefix("http://"), ROOT / "deploy/nginx.conf"
        main = _NGINX_MAIN.format(upstream=upstream, address=address, location=location)
        (folder / "main.conf").write_text(main)
        server.url = f"https://{address}/gradwire"
        trust = ssl.create_default_context(cafile=ca_file)

        def ready():
            with suppress(httpx.ConnectError):
                return httpx.get(f"{server.url}/readyz", verify=trust, trust_env=False).is_success

        with _running([NGINX, "-p", folder, "-c", "main.conf", "-e", "stderr"], {}) as (_, log):
            wait_for(lambda: log() is not None and ready())
            yield server, ca_file


@contextmanager
def ray():
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], f"Ray must have only loopback, not {interfaces}"
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        # With this file, Ray does not ask the metadata addresses which cloud it is on.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        inherited = environment(
            GRADWIRE_API_KEYS=KEY, GRADWIRE_DEVICE="cpu", GRADWIRE_WARM_UP="false"
        )
        variables = {k: v for k, v in inherited.items() if not k.startswith("RAY_")} | {
            "GRADWIRE_STALL_SECONDS": "600",  # so that stalled uploads can keep a replica full
            "GRADWIRE_DATA_DIR": f"{home}/data",
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(16).hex(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # bind to loopback
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_SERVE_WORKER_PROXY_HTTP_PORT": "8001",  # the two nodes share an address
        }
        nodes, output = stack.enter_context(_running([sys.executable, "-c", _NODES], variables))
        wait_for(lambda: "address=" in output(), 120)
        address = output().partition("address=")[2].split()[0]

        def serve_run(*arguments):
            command = [Path(sys.executable).with_name("serve"), "run", "--address", address]
            return stack.enter_context(_running([*command, *arguments], variables))[1]

        def replicas():
            found = []
            for each in nodes.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if "".join(each.cmdline()).startswith("ray::ServeReplica"):
                        found.append(each)
            return found

        log = serve_run(ROOT / "deploy/ray.yaml")
        wait_for(lambda: log() is not None and len(answering(RAY_URL)) == 2, 120)
        yield Gateway(RAY_URL, log, replicas, serve_run)
