"""The server's settings. Each is a flag of `gradwire serve` and a GRADWIRE_* variable."""

import os
from pathlib import Path
from typing import Annotated, Literal

import platformdirs
from pydantic import BeforeValidator, ByteSize, Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from gradwire._wire.msgpack_format import MAX_BIN_BYTES

Bytes = Annotated[ByteSize, Field(gt=0)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Settings(BaseSettings):
    """Run a server. A flag such as --max-body-bytes is also a variable, GRADWIRE_MAX_BODY_BYTES.

    Sizes may have a unit, as in 512MiB.
    """

    model_config = SettingsConfigDict(
        env_prefix="GRADWIRE_",
        env_ignore_empty=True,
        use_attribute_docstrings=True,
        frozen=True,
        cli_prog_name="gradwire serve",
        cli_kebab_case=True,
        cli_implicit_flags=True,
        cli_hide_none_type=True,
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8000, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$")
    """auto, cpu, cuda or cuda:N. Only auto falls back to the CPU."""
    device_budget_bytes: Bytes | None = None
    """The most GPU memory to use; by default 80 percent of the card's."""
    threads: int = Field(default_factory=_usable_cores, ge=1)
    """Threads for the CPU kernels; by default one for each core."""
    cache_dir: Path = platformdirs.user_cache_path("gradwire")
    """Where compiled kernels are kept. It is safe to delete."""
    warm_up: bool = True
    """Compile the float32 and float64 kernels before reporting ready."""
    log_level: LogLevel = "info"
    """The least severe messages to log."""
    max_body_bytes: Bytes = ByteSize(1 << 30)
    """The largest request body."""
    max_envelope_bytes: Bytes = ByteSize(4 << 20)
    """The most bytes of a msgpack body that may lie outside bins."""
    max_json_bytes: Bytes = ByteSize(64 << 20)
    """The largest JSON request body."""
    max_json_values: int = Field(1_000_000, gt=0)
    """The most values and lists in a JSON body, and values in a JSON result."""
    max_result_bytes: Bytes = Field(ByteSize(2 << 30), le=MAX_BIN_BYTES)
    """The largest result."""

    def limits(self) -> dict[str, int]:
        return {name: int(value) for name, value in self if name.startswith("max_")}
