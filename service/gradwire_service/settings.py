"""The server's settings. Each is a flag of `gradwire serve` and a GRADWIRE_* variable."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import platformdirs
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, FilePath, SecretStr
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, SettingsConfigDict

from gradwire._wire import MAX_BIN_BYTES

from . import machine

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Bytes = Annotated[ByteSize, Field(gt=0)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)]
Network: TypeAlias = ipaddress.IPv4Network | ipaddress.IPv6Network


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _ignore_service_address(port: object) -> object:
    """Kubernetes and Docker's links set GRADWIRE_PORT=tcp://… for a service named gradwire."""
    if isinstance(port, str) and "://" in port and port == os.environ.get("GRADWIRE_PORT"):
        raise PydanticUseDefault
    return port


def _split(text: str) -> list[str]:
    """Items between commas or line ends. Several lines are a file's, and may have comments."""
    lines = text.removeprefix("\ufeff").strip().splitlines()
    if len(lines) > 1:
        lines = [re.sub(r"(^|\s)#.*", "", line) for line in lines]
    return [item.strip() for line in lines for item in line.split(",") if item.strip()]


def _normalize_prefix(text: str) -> str:
    if not re.fullmatch(r"/?([\w~-][\w.~-]*(/|$))*", text.strip(), re.ASCII):
        raise ValueError("expected a path such as /ml/gradwire, with no scheme or host")
    return f"/{text.strip().strip('/')}".rstrip("/")


def _networks(text: str) -> list[Network]:
    items = ["0.0.0.0/0", "::/0"] if "*" in _split(text) else _split(text)
    return [ipaddress.ip_network(item, strict=False) for item in items]


def _check_networks(text: str) -> str:
    _networks(text)
    return text


class Settings(BaseSettings):
    """Each field's docstring is its help on the command line."""

    model_config = SettingsConfigDict(
        env_prefix="GRADWIRE_",
        env_ignore_empty=True,
        use_attribute_docstrings=True,
        frozen=True,
    )

    host: str = "127.0.0.1"
    """The address to listen on; 0.0.0.0 is every IPv4 address. Any but loopback needs keys."""
    port: Annotated[int, BeforeValidator(_ignore_service_address)] = Field(8000, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""
    api_keys: SecretStr = SecretStr("")
    """The keys that callers may send, separated by commas. Prefer the variable, since other users
    of this machine can see a flag."""
    api_keys_file: FilePath | None = None
    """A file with a key or name:key on each line, and perhaps admin or metrics after it. It is
    read again when it changes."""
    no_auth: bool = False
    """Even with no keys, listen beyond loopback and answer what a gateway forwards."""
    allowed_origins: str = ""
    """The origins whose browser pages may call, separated by commas, or *."""
    root_path: Annotated[str, AfterValidator(_normalize_prefix)] = ""
    """The path prefix under which a gateway serves this server, such as /gradwire."""
    forwarded_allow_ips: Annotated[str, AfterValidator(_check_networks)] = ""
    """The addresses or networks of the gateways whose X-Forwarded-* headers count, or *."""
    ssl_certfile: FilePath | None = None
    """A PEM certificate chain, to serve HTTPS."""
    ssl_keyfile: FilePath | None = None
    """The certificate's private key, unless that is in the same file."""
    ops: str = ""
    """Files, folders or modules with functions under @gradwire.op, and .onnx files, separated by
    commas. They are loaded again when they change, and on SIGHUP."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$")
    """cpu, cuda, cuda:N, or auto, which takes a GPU if one is usable."""
    device_budget_bytes: Bytes | None = None
    """The most GPU memory to use; by default 80% of the card's."""
    narrow_arithmetic: Literal["auto", "float32", "float64"] = "auto"
    """What digamma, erfinv, logsumexp, diag and cumprod compute float32 and 16-bit tensors in,
    within the same error bounds. auto is float32 on a GPU whose float64 is slow, and float64
    elsewhere."""
    threads: int = Field(default_factory=machine.cores, ge=1)
    """Threads for the CPU kernels; by default one for each core."""
    cache_dir: Path = platformdirs.user_cache_path("gradwire")
    """Where compiled kernels are kept. It is safe to delete."""
    data_dir: Path = platformdirs.user_data_path("gradwire")
    """Where saved data is, and the kept tensors that memory has no room for. Replicas behind one
    gateway must share it."""
    disk_budget_bytes: Bytes | None = None
    """What saved and kept tensors may take there; by default half of the room that they could."""
    warm_up: bool = True
    """Before reporting ready, compile the float32 and float64 kernels of digamma, erfinv,
    logsumexp, diag, cumprod and their gradients. Other kernels compile on first use. On by
    default."""
    log_level: LogLevel = "info"
    """The least severe messages to log."""
    log_format: Literal["auto", "json", "text"] = "auto"
    """The log's format. auto is text on a terminal, and JSON elsewhere."""
    memory_budget_bytes: Bytes = Field(
        default_factory=lambda: ByteSize(machine.memory_bytes() // 2)
    )
    """Host memory for tensors; by default half of the container's or the machine's."""
    max_queue: int = Field(128, ge=0)
    """The most calls that may wait for memory."""
    queue_seconds: Seconds = 30
    """The longest that a call waits for memory, or for a thread."""
    stall_seconds: Seconds = 20
    """The longest that a transfer may stand still, or lag behind --min-bytes-per-second."""
    min_bytes_per_second: Bytes = ByteSize(128 << 10)
    """The least rate of an upload or a download."""
    drain_seconds: float = Field(0, ge=0, allow_inf_nan=False)
    """After SIGTERM and the writing out of kept tensors, how long /readyz answers 503 while new
    calls are still served."""
    shutdown_seconds: Seconds = 50
    """The longest that calls in flight may take after SIGTERM and any drain."""
    run_seconds: Seconds = 120
    """The longest that a call may take to parse, and then to compute."""
    tensor_idle_seconds: Seconds = 3600
    """How long a kept tensor lasts without being used."""
    max_body_bytes: Bytes = ByteSize(1 << 30)
    """The largest request body."""
    max_envelope_bytes: Bytes = ByteSize(4 << 20)
    """The most bytes of a msgpack body that may lie outside its tensors' binary data."""
    max_json_bytes: Bytes = ByteSize(64 << 20)
    """The largest JSON request body."""
    max_json_values: int = Field(1_000_000, gt=0)
    """The most values and lists in a JSON body, and values in a JSON result."""
    max_result_bytes: Bytes = Field(ByteSize(2 << 30), le=MAX_BIN_BYTES)
    """The largest result."""

    @property
    def accepted_keys(self) -> list[str]:
        return _split(self.api_keys.get_secret_value())

    @property
    def op_sources(self) -> list[str]:
        return _split(self.ops)

    def leaves_open(self, host: str) -> bool:
        """Whether listening there would let other machines call with no key, unasked."""
        return not (self.accepted_keys or self.api_keys_file or self.no_auth or is_loopback(host))

    @property
    def gateways(self) -> list[Network]:
        return _networks(self.forwarded_allow_ips)

    @property
    def origins(self) -> list[str]:
        return [origin.rstrip("/").lower() for origin in _split(self.allowed_origins)]
