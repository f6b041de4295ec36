"""NVIDIA's libraries, from the wheels whose major version is that of the bindings.

CUDA 12's and 13's wheels can both be installed, as they are beside PyTorch. The search that CuPy
and the bindings use then takes the newest, unless a library of that name is loaded already.
"""

import ctypes
import sys
from pathlib import Path

from cuda import bindings

_MAJOR = int(bindings.__version__.partition(".")[0])
# Each wheel has a folder of its own in CUDA 12. Later ones share one.
_CUDA_12_FOLDERS = {
    "nvrtc-builtins": "cuda_nvrtc",
    "nvrtc": "cuda_nvrtc",
    "cublasLt": "cublas",
    "cublas": "cublas",
    "nvJitLink": "nvjitlink",
    "cusparse": "cusparse",
    "cusolver": "cusolver",
    "cufft": "cufft",
}


def load(name: str) -> ctypes.CDLL | None:
    """The library, or None if no such wheel is installed. Load what it depends on first."""
    wheel = _CUDA_12_FOLDERS[name] if _MAJOR == 12 else f"cu{_MAJOR}"
    for packages in sys.path:
        if found := list(Path(packages, "nvidia", wheel, "lib").glob(f"lib{name}.so.*")):
            return ctypes.CDLL(str(max(found)))  # CUDA 11's may be in the same folder
    return None
