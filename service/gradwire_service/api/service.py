"""What the routes share for the life of the process."""

import logging
import sys
from collections.abc import Callable
from typing import Any

from ..buffers import BufferPool
from ..compiler.cache import CACHE, MOST_BYTES, Cache
from ..runtime import devices
from ..runtime.engine import Engine
from ..runtime.own_ops import OwnOps
from ..runtime.reading.weights import WEIGHTS
from ..runtime.scheduling.admission import Admission, Share
from ..runtime.store.cache import TensorCache
from ..runtime.store.folder import DataFolder
from ..runtime.store.quota import Quota
from ..runtime.store.saved import SavedData
from ..runtime.store.tensors import Store
from ..settings import Settings
from .access.keys import ApiKeys
from .health import Health
from .telemetry.metrics import Metrics

_REPEATS_BYTES = 4 << 20
_MEMORY = "GRADWIRE_MEMORY_BUDGET_BYTES"

logger = logging.getLogger("gradwire")


def _disk_quota(
    settings: Settings, folder: DataFolder, admission: Admission, is_shared: Callable[[], bool]
) -> Quota:
    if folder.is_usable:
        limit = settings.disk_budget_bytes or folder.room() // 2
        source = "GRADWIRE_DISK_BUDGET_BYTES"
    else:
        limit = admission.device // 2 or admission.host // 4
        source = "the memory that serves in place of GRADWIRE_DATA_DIR"
    return Quota(limit, "kept and saved tensors", source, is_shared)


class Service:
    def __init__(self, settings: Settings, is_private: bool = False) -> None:
        """A private server is that of `gradwire.local()`. Its kept tensors end with it."""
        self._is_private = is_private
        self.requests: dict[str, Any] = {}  # the context of each that is being served, by its id
        self.settings = settings
        self.health = health = Health(settings)
        self.api_keys = keys = ApiKeys(settings, is_private)

        def is_shared() -> bool:
            return len(keys.names) > 1

        self.buffers = BufferPool(settings.memory_budget_bytes)
        CACHE.reset(min(MOST_BYTES, settings.memory_budget_bytes // 16))
        self.programs = Cache(CACHE.most_bytes // 2)  # that callers have stored
        self.repeats = Cache(_REPEATS_BYTES)  # for v1/repeats.py
        self.last_connection = 0  # the id() of the one whose call was the last to compute
        backend = devices.open_backend(settings, self.buffers)
        # A card's weights are on the host too, for later traces to be compared with.
        WEIGHTS.budget, WEIGHTS.setting = min(
            (settings.memory_budget_bytes, _MEMORY),
            (backend.memory_limit or sys.maxsize, "GRADWIRE_DEVICE_BUDGET_BYTES"),
        )
        self.own_ops = own_ops = OwnOps(settings.op_sources, backend)
        self.engine = engine = Engine(
            backend, settings.threads, settings.queue_seconds, settings.run_seconds
        )
        self.admission = admission = Admission(
            settings.memory_budget_bytes,
            backend.memory_limit,
            settings.max_queue,
            settings.queue_seconds,
            self.buffers,
            is_shared,
        )
        self.count_weights()
        self.folder = folder = DataFolder(settings.data_dir, is_private)
        disk = _disk_quota(settings, folder, admission, is_shared)
        entries = "kept tensors of up to 16 KiB, and the entries of all,"
        memory = Quota(admission.host // 4, entries, f"a quarter of {_MEMORY}", is_shared)
        cache = TensorCache(backend, admission, self.buffers, folder, settings.tensor_idle_seconds)
        self.store = store = Store(cache, folder, disk, memory, settings.tensor_idle_seconds)
        self.saved = SavedData(folder, disk)
        # The CPU takes calls while it compiles, but a GPU must first pass its check.
        if backend.on_host:
            health.takes_calls.set()
        self.metrics = Metrics(
            {
                "calls_in_flight": ("Requests being served.", lambda: health.in_flight),
                "queue_length": (
                    "Calls waiting for memory or a turn.",
                    lambda: admission.queued + engine.turns.paused + engine.lines.queued,
                ),
                "memory_budget_bytes": ("The host's budget.", lambda: admission.host),
                "memory_reserved_bytes": ("Host memory in use.", lambda: admission.used.host),
                "memory_idle_bytes": ("Buffers kept for reuse.", self.buffers.idle_bytes),
                "plan_cache_bytes": ("Memory that kept plans take.", lambda: CACHE.size_bytes),
                "weights_bytes": ("The arrays of the operator's ops.", lambda: WEIGHTS.size_bytes),
                "kept_tensors": ("Tensors that callers keep.", lambda: len(store)),
                "kept_bytes": ("Memory that they take.", lambda: cache.size_bytes),
                "disk_budget_bytes": ("The budget for kept and saved tensors.", lambda: disk.limit),
                "disk_reserved_bytes": ("What they take of it.", disk.used.total),
                "device_budget_bytes": ("The GPU's budget.", lambda: admission.device),
                "device_reserved_bytes": ("GPU memory in use.", lambda: admission.used.device),
                "ops_stale": ("Sources of ops that fail to load.", lambda: len(own_ops.faults)),
                "keys_file_stale": ("1 while the keys file has a fault.", lambda: bool(keys.fault)),
            }
        )

    def count_weights(self) -> None:
        """Bring the budget up to date. Weights come and go on other threads."""
        size = WEIGHTS.size_bytes
        share = Share(size, device=0 if self.engine.backend.on_host else size)
        if share != (ticket := self.admission.weights).held:
            self.admission.settle(ticket, share.plus(-ticket.held))

    async def hand_over(self) -> None:
        """Write the kept tensors out, for the next server or another replica to find."""
        if self._is_private or not self.folder.is_usable:
            return
        try:
            await self.store.hand_over()
        except Exception as error:
            logger.error("some kept tensors could not be written out, and will be lost: %s", error)
