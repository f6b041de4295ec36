"""NVIDIA's libraries, from the wheels whose major version is that of the bindings.

CUDA 12's and 13's wheels can both be installed, as they are beside PyTorch. The search that CuPy
and the bindings use then takes the newest, unless a library of that name is loaded already.
"""

import ctypes
import sys
from pathlib import Path

from cuda import bindings

_MAJOR = int(bindings.__version__.partition(".")[0])
# In CUDA 12 each wheel has a folder, mostly named for its library. Later ones share a folder.
_CUDA_12_FOLDERS = {"nvrtc-builtins": "cuda_nvrtc", "nvrtc": "cuda_nvrtc", "cublasLt": "cublas"}


def load(name: str) -> ctypes.CDLL | None:
    """The library, or None if no such wheel is installed. Load what it depends on first."""
    wheel = _CUDA_12_FOLDERS.get(name, name.lower()) if _MAJOR == 12 else f"cu{_MAJOR}"
    for packages in sys.path:
        if found := list(Path(packages, "nvidia", wheel, "lib").glob(f"lib{name}.so.*")):
            return ctypes.CDLL(str(max(found)))  # CUDA 11's may be in the same folder
    return None
