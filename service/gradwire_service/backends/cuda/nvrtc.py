"""Compilation to cubins, which needs no driver.

CuPy's own compiler is not used, because it always flushes float32 subnormals to zero.
"""

from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from ..cache import cached
from . import wheels

wheels.load("nvrtc-builtins")
wheels.load("nvrtc")

# Formulas say where they want a fused multiply-add; elsewhere one would break their exact sums.
_OPTIONS = (
    b"--std=c++17",
    b"--minimal",  # leaves out textures and the device runtime, and so compiles sooner
    b"--ftz=false",
    b"--fmad=false",
    b"--prec-div=true",
    b"--prec-sqrt=true",
)


def _checked(reply: tuple[Any, ...]) -> Any:
    if reply[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"NVRTC failed with {reply[0].name}")
    return reply[-1]


def supported_architectures() -> list[int]:
    return list(_checked(nvrtc.nvrtcGetSupportedArchs()))


def compile_cubin(source: str, name: str, architecture: int, *options: bytes) -> bytes:
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), f"{name}.cu".encode(), 0, [], []))
    try:
        given = [*_OPTIONS, b"--gpu-architecture=sm_%d" % architecture, *options]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(given), given)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"NVRTC failed on {name} for sm_{architecture}:\n{log.decode()}")
        cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cached_cubin(source: str, name: str, architecture: int, folder: Path) -> bytes:
    key = repr((source, architecture, _OPTIONS, nvrtc.nvrtcVersion()[1:]))
    return cached(folder, key, lambda: compile_cubin(source, name, architecture))
