"""The threads of NumPy's BLAS, which by default are one for each core, whatever the CPU quota."""

import threading

from threadpoolctl import ThreadpoolController

_thread = threading.local()


def limit_threads(count: int) -> None:
    """Hold BLAS to `count` threads, or to fewer if it has been given fewer already.

    The OpenBLAS in NumPy's wheels has one limit for the process. One built on OpenMP has a limit
    for each calling thread, so each may call this, at no cost after its first time.
    """
    if getattr(_thread, "limit", None) != count:
        for library in ThreadpoolController().select(user_api="blas").lib_controllers:
            library.set_num_threads(min(count, library.num_threads))
        _thread.limit = count
